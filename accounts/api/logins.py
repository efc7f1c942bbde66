from typing import Any

from django.urls import reverse
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts import logins
from accounts.api.tokens import NewTokenSerializer, TokenSerializer
from jcs_common.formats.schema import Name, Schema
from jcs_common.web.addresses import public_url
from jcs_common.web.bodies import read_spec


class LoginSpec(Schema):
    name: Name


class LoginSecret(Schema):
    secret: str


class LoginSerializer(serializers.Serializer[Any]):
    code = serializers.CharField(help_text="For the user to enter at `url`.")
    url = serializers.CharField()
    secret = serializers.CharField(help_text="For `logins/token/`. Show it to nobody.")
    expires_at = serializers.DateTimeField()


class _WithoutToken(APIView):
    authentication_classes = []
    permission_classes = []


class LoginView(_WithoutToken):
    @extend_schema(request=LoginSpec, responses={201: LoginSerializer})
    def post(self, request: Request) -> Response:
        """Begin a login that a user confirms in the console. `name` is that of the token."""
        login, secret = logins.begin(read_spec(request, LoginSpec).name, request.META.get("REMOTE_ADDR", ""))
        url = public_url(request, reverse("confirm_code"))
        begun = {"code": login.code, "url": url, "secret": secret, "expires_at": login.expires_at}
        return Response(LoginSerializer(begun).data, status=201)


class LoginTokenView(_WithoutToken):
    @extend_schema(
        request=LoginSecret,
        responses={201: NewTokenSerializer, 204: OpenApiResponse(description="It is not confirmed yet. Ask again.")},
    )
    def post(self, request: Request) -> Response:
        """Collect the token of a confirmed login. It works once."""
        secret = read_spec(request, LoginSecret).secret
        if (user := logins.confirmed_by(secret)) is None:
            return Response(status=204)
        request.user = user  # For the audit trail.
        token, value = logins.collect(secret, user)
        return Response(TokenSerializer(token).data | {"token": value}, status=201)
