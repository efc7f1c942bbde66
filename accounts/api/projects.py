from typing import Annotated, Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import permissions, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts import roles
from accounts.authentication import caller_of
from accounts.definitions import ProjectDefinition
from accounts.models import Project, Role
from jcs_common.formats.schema import Schema, keyword
from jcs_common.web.bodies import read_spec
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet

_USER = OpenApiParameter("user", str, "path")
_FOR_ADMINS = ("update", "partial_update", "set_member", "remove_member")


class ProjectSerializer(DefinitionSerializer):
    description = serializers.CharField()
    members = serializers.SerializerMethodField(help_text="The roles that were given by hand.")
    groups = serializers.DictField(child=serializers.CharField())
    members_by_group = serializers.SerializerMethodField(help_text="The roles that `groups` adds or raises.")

    def get_members(self, project: Project) -> dict[str, str]:
        return roles.given_by_hand(project.memberships.all())

    def get_members_by_group(self, project: Project) -> dict[str, str]:
        return {each.user.username: each.role for each in project.memberships.all() if each.group}


class MemberSpec(Schema):
    role: Annotated[Role, keyword(Role)]


class ProjectViewSet(DefinitionViewSet):
    kind = ProjectDefinition()
    queryset = Project.objects.none()
    serializer_class = ProjectSerializer

    def check_permissions(self, request: Request) -> None:
        if self.action in _FOR_ADMINS and permissions.IsAuthenticated().has_permission(request, self):
            self.get_kind().check_may_change(self.kwargs.get("name", ""))
        else:
            super().check_permissions(request)

    def get_kind(self) -> ProjectDefinition:
        return ProjectDefinition(caller_of(self.request))

    def get_queryset(self) -> Any:
        return caller_of(self.request).projects().prefetch_related("memberships__user")

    def reread(self, row: Any) -> Any:
        """Skip the reread, since an admin who has just left the project can no longer see it."""
        return row

    @extend_schema(request=MemberSpec, parameters=[_USER])
    @action(["PUT"], detail=True, url_path="members/(?P<user>[^/]+)")
    def set_member(self, request: Request, name: str, user: str) -> Response:
        """Add one user, or change their role."""
        role, project = read_spec(request, MemberSpec).role, self.get_object()
        self.get_kind().set_role(project, user, role)
        project.refresh_from_db()
        return Response(self.get_serializer(project).data)

    @extend_schema(parameters=[_USER])
    @set_member.mapping.delete
    def remove_member(self, request: Request, name: str, user: str) -> Response:
        self.get_kind().set_role(self.get_object(), user, None)
        return Response(status=204)
