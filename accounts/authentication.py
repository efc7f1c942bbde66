from typing import Any, cast

from django.contrib.auth.models import User
from drf_spectacular.authentication import BasicScheme
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions
from rest_framework.request import Request

from accounts.access import Caller
from accounts.models import Project, Token
from accounts.tokens import find_token


class BearerAuthentication(authentication.BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, Token] | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = find_token(secret.strip())
        if token is None:
            raise exceptions.AuthenticationFailed("The token is unknown or has been revoked.")
        _refuse_acting_as(request)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class PasswordAuthentication(authentication.BasicAuthentication):
    def authenticate_credentials(self, userid: str, password: str, request: Any = None) -> tuple[Any, None]:
        if "\0" in userid:  # PostgreSQL cannot look it up.
            raise exceptions.AuthenticationFailed("Invalid username/password.")
        user, _ = super().authenticate_credentials(userid, password, request)
        _refuse_acting_as(request)
        return user, None


def _refuse_acting_as(request: Request) -> None:
    if "JCS-Act-As" in request.headers:
        raise exceptions.PermissionDenied("JCS-Act-As is not supported by this version of JCS.", "not_supported")


class PasswordScheme(BasicScheme):
    target_class = PasswordAuthentication  # type: ignore[assignment]


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "bearer"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def caller_of(request: Request) -> Caller:
    return Caller(cast(User, request.user), request.auth.project if isinstance(request.auth, Token) else None)


def project_of(request: Request) -> Project:
    return caller_of(request).project(request.query_params.get("project"))
