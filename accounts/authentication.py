from copy import copy
from typing import Any, cast

from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest
from drf_spectacular.authentication import BasicScheme
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import OpenApiParameter
from rest_framework import authentication, exceptions, permissions
from rest_framework.request import Request

from accounts import acting, tokens
from accounts.access import Caller
from accounts.models import Project, Scope, Token

PROJECT_PARAMETER = OpenApiParameter("project", str, description="Default: the token's project.")
LIST_PROJECT_PARAMETER = OpenApiParameter("project", str, description="Default: all that the caller may see.")


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token] | None:
        if (secret := tokens.bearer_of(request.headers)) is None:
            return None
        token = tokens.find_token(secret)
        if token is None:
            raise exceptions.AuthenticationFailed(tokens.UNUSABLE)
        tokens.note_use(token)
        if token.scope != Scope.FULL and not (token.scope == Scope.READ and request.method in permissions.SAFE_METHODS):
            raise tokens.out_of_scope(token.scope)
        return _user_served(request, _owner_of(token), token.is_portal), token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class PasswordAuthentication(authentication.BasicAuthentication):
    def authenticate_credentials(self, userid: str, password: str, request: Any = None) -> tuple[Any, None]:
        user, _ = super().authenticate_credentials(userid, password, request)
        return _user_served(request, user, is_portal=False), None


def _owner_of(token: Token) -> User:
    """The token's user, without operator rights if the token is tied to a project, so later checks can ignore ties."""
    if not token.only_project:
        return token.user
    owner = copy(token.user)
    owner.is_superuser = owner.is_staff = False
    return owner


def _user_served(request: Request, owner: User, is_portal: bool) -> User:
    if (header := request.headers.get(acting.HEADER)) is None:
        return owner
    # WSGI reads a header's bytes as Latin-1.
    name = acting.named_user(header.encode("latin-1", "replace").decode(errors="replace"), is_portal)
    user = None if "\0" in name else User.objects.filter(username=name, is_active=True).first()
    acting.check_user(name, user.is_superuser if user else None, owner.is_superuser)
    return cast(User, user)


class PasswordScheme(BasicScheme):
    target_class = PasswordAuthentication  # type: ignore[assignment]


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "bearer"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        about = f"A portal's token may add the header `{acting.HEADER}: USERNAME`."
        return {"type": "http", "scheme": "bearer", "description": about}


def caller_of(request: Request) -> Caller:
    user, token = cast(User, request.user), tokens.token_of(request)
    project = token.project if token else None
    if token and token.only_project:
        return Caller(user, project, project, is_tied_operator=token.user == user and token.user.is_superuser)
    if token and project and token.user != user and not Caller(user).projects().contains(project):
        project = None  # This user has no access to the portal token's default project.
    return Caller(user, project)


def admin_caller(request: HttpRequest) -> Caller:
    return Caller(cast(User, request.user))


def project_of(request: Request) -> Project:
    return caller_of(request).project(request.query_params.get("project"))


def projects_listed(request: Request) -> Any:
    return [project_of(request)] if request.query_params.get("project") else caller_of(request).projects()


def in_projects_listed(request: Request) -> Q:
    """A filter on the listed projects. Literal ids, unlike a subquery, let PostgreSQL choose an index by them."""
    if request.user.is_superuser and not request.query_params.get("project"):
        return Q()
    return Q(project__in=list(projects_listed(request)))
