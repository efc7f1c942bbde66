from typing import Any

from django.conf import settings
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import BearerAuthentication, PasswordAuthentication, caller_of, project_of
from accounts.definitions import ProjectDefinition
from accounts.models import Project, Secret, Token
from accounts.secrets import SecretSpec, set_secret
from accounts.tokens import issue_token, revoke_token
from jcs_common.definitions import by_name
from jcs_common.errors import Invalid
from jcs_common.schema import Name, Reference, Schema
from jcs_common.web.bodies import check_query, read_document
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


class SecretSerializer(serializers.Serializer[Secret]):
    name = serializers.CharField()
    project = serializers.CharField()
    updated_by = serializers.CharField()
    created_at = serializers.DateTimeField()
    updated_at = serializers.DateTimeField()


@extend_schema(parameters=[PROJECT_PARAMETER])
class SecretViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[Secret]
):
    """A value can be set, but never read."""

    queryset = Secret.objects.none()
    serializer_class = SecretSerializer
    lookup_field = "name"

    def get_queryset(self) -> Any:
        return project_of(self.request).secrets.all()

    def get_object(self) -> Any:
        return by_name(self.get_queryset(), self.kwargs["name"])

    @extend_schema(request=SecretSpec, responses={200: SecretSerializer, 201: SecretSerializer})
    def create(self, request: Request) -> Response:
        """Set a secret, new or not."""
        return self._set({})

    @extend_schema(request=SecretSpec, responses={200: SecretSerializer, 201: SecretSerializer})
    def update(self, request: Request, name: str) -> Response:
        return self._set({"name": name})

    def perform_destroy(self, instance: Secret) -> None:
        caller_of(self.request).require_member(instance.project)
        instance.delete()

    def _set(self, in_route: dict[str, str]) -> Response:
        check_query(self.request, "project")
        caller, data = caller_of(self.request), read_document(self.request).data
        named = self.request.query_params.get("project")
        if isinstance(data, dict):
            data = in_route | data
            named = data.pop("project", None) or named
        project = caller.project(named and str(named))
        caller.require_member(project)
        spec = SecretSpec.parse(data, settings.JCS_LIMITS)
        if spec.name != in_route.get("name", spec.name):
            raise Invalid("A name cannot be changed.", attr="name")
        secret, is_new = set_secret(project, spec, caller.user)
        return Response(SecretSerializer(secret).data, status=201 if is_new else 200)
