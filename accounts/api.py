from typing import Any

from django.conf import settings
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import BearerAuthentication, PasswordAuthentication, caller_of
from accounts.definitions import ProjectDefinition
from accounts.models import Project, Token
from accounts.tokens import issue_token, revoke_token
from jcs_common.schema import Name, Reference, Schema
from jcs_common.web.bodies import read_document
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet

PROJECT_PARAMETER = OpenApiParameter("project", str, description="Default: the token's project.")


class ProjectSerializer(DefinitionSerializer):
    description = serializers.CharField()
    members = serializers.SerializerMethodField()

    def get_members(self, project: Project) -> dict[str, str]:
        return {membership.user.username: membership.role for membership in project.memberships.all()}


class ProjectViewSet(DefinitionViewSet):
    kind = ProjectDefinition()
    queryset = Project.objects.none()
    serializer_class = ProjectSerializer

    def get_queryset(self) -> Any:
        return caller_of(self.request).projects().prefetch_related("memberships__user")


class TokenSpec(Schema):
    name: Name
    project: Reference | None = None


class TokenSerializer(serializers.Serializer[Token]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    user = serializers.CharField()
    project = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField()
    revoked_at = serializers.DateTimeField(allow_null=True)


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="Shown only this once.")


class TokenViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[Token]
):
    """A user's own tokens; operators see everyone's. A password may stand in for a token here, to get the first."""

    authentication_classes = [BearerAuthentication, PasswordAuthentication]
    queryset = Token.objects.select_related("user", "project")
    serializer_class = TokenSerializer

    def get_queryset(self) -> Any:
        user = caller_of(self.request).user
        return super().get_queryset().filter(**({} if user.is_superuser else {"user": user}))

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        caller = caller_of(request)
        spec = TokenSpec.parse(read_document(request).data, settings.JCS_LIMITS)
        token, secret = issue_token(caller.user, spec.name, caller.project(spec.project) if spec.project else None)
        return Response(TokenSerializer(token).data | {"token": secret}, status=201)

    def perform_destroy(self, instance: Token) -> None:
        revoke_token(instance)
