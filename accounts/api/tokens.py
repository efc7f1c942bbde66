from datetime import datetime, timedelta
from typing import Annotated, Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import Caller
from accounts.authentication import BearerAuthentication, PasswordAuthentication, caller_of
from accounts.models import Scope, Token
from accounts.tokens import check_expiry, issue_token, revoke_token, token_of
from accounts.users import find_user
from jcs_common.db import database
from jcs_common.db.definitions import by_id
from jcs_common.errors import Forbidden, Invalid
from jcs_common.formats.quantities import parse_duration
from jcs_common.formats.schema import Moment, Name, PositiveDuration, Reference, Schema, keyword
from jcs_common.web.bodies import query_flag, read_spec

_CASCADE = OpenApiParameter("cascade", bool, description="Also revoke the tokens made with it, and with those.")


class TokenSpec(Schema):
    name: Name
    project: Reference | None = None
    only_project: bool = Field(
        False, description="It works only in its project, without an operator's rights. So do the tokens that it makes."
    )
    scope: Annotated[Scope, keyword(Scope)] = Field(
        Scope.FULL, description="`read` allows only this API's GETs, and `inference` only the gateway."
    )
    expires_in: PositiveDuration | None = Field(None, description="Like 90d. Default: with the token that makes it.")
    expires_at: Moment | None = Field(None, description="In place of expires_in.")
    user: str | None = Field(None, description="Whose it is. Only operators may name another.")
    portal: bool = Field(False, description="It may act for other users. Only operators may make one.")


class TokenSerializer(serializers.Serializer[Token]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    user = serializers.CharField()
    project = serializers.CharField(allow_null=True)
    only_project = serializers.BooleanField()
    scope = serializers.ChoiceField(Scope.choices)
    made_with = serializers.IntegerField(source="made_with_id", allow_null=True, help_text="The token that made it.")
    portal = serializers.BooleanField(source="is_portal")
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True, help_text="To within a minute.")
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
        caller, tokens = caller_of(self.request), super().get_queryset()
        if caller.only_project:
            tokens = tokens.filter(only_project=True, project=caller.only_project)
        return tokens if caller.user.is_superuser else tokens.filter(user=caller.user)

    def get_object(self) -> Any:
        return by_id(self.get_queryset(), self.kwargs["pk"])

    @extend_schema(request=TokenSpec, responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        caller, maker, spec = caller_of(request), token_of(request), read_spec(request, TokenSpec)
        user = caller.user
        if maker and maker.user != user:
            raise Forbidden("A portal cannot make a token while it acts for a user: that would outlive its own.")
        is_for_another = spec.user not in (None, user.username)
        if (spec.portal or is_for_another) and not user.is_superuser:
            raise Forbidden("Only operators may make a portal's token, or one for another user.")
        owner = Caller(find_user(spec.user, "user")) if spec.user is not None and is_for_another else caller
        is_tied = spec.only_project or bool(caller.only_project)
        token, secret = issue_token(
            owner.user,
            spec.name,
            owner.project(spec.project) if spec.project or is_tied else None,
            expires_at=_expiry(spec, maker.expires_at if maker else None),
            is_portal=spec.portal,
            scope=spec.scope,
            only_project=is_tied,
            made_with=maker,
        )
        return Response(TokenSerializer(token).data | {"token": secret}, status=201)

    @extend_schema(parameters=[_CASCADE])
    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        revoke_token(self.get_object(), cascade=query_flag(request, "cascade"))
        return Response(status=204)


def _expiry(spec: TokenSpec, latest: datetime | None) -> datetime | None:
    if spec.expires_in and spec.expires_at:
        raise Invalid("Give this or expires_in, not both.", attr="expires_at")
    now, attr = database.now(), "expires_in" if spec.expires_in else "expires_at"
    asked = now + timedelta(seconds=parse_duration(spec.expires_in)) if spec.expires_in else spec.expires_at
    check_expiry(asked, attr)
    if asked and latest and asked > latest:
        raise Invalid(
            f"It cannot expire after the token that makes it, which expires {latest:%Y-%m-%d %H:%M} UTC.", attr=attr
        )
    return asked or latest
