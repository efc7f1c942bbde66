from typing import Any

from django.contrib.auth.models import User
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts import users
from accounts.authentication import caller_of
from jcs_common.errors import Forbidden
from jcs_common.web.bodies import read_spec
from jcs_common.web.definitions import OperatorsOnly
from jcs_common.web.pagination import OldestFirst

_NAME = OpenApiParameter("name", str, "path")


class UserSerializer(serializers.Serializer[User]):
    id = serializers.IntegerField()
    name = serializers.CharField(source="username")
    email = serializers.CharField()
    operator = serializers.BooleanField(source="is_superuser")
    active = serializers.BooleanField(source="is_active")
    created_at = serializers.DateTimeField(source="date_joined")


class UserViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[User]):
    """For operators. Tasks and usage name their users, so a user is made inactive, not deleted."""

    queryset = User.objects.all()
    serializer_class = UserSerializer
    permission_classes = [OperatorsOnly]
    pagination_class = OldestFirst
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_object(self) -> Any:
        return users.find_user(self.kwargs["name"])

    @extend_schema(request=users.UserSpec, responses={201: UserSerializer})
    def create(self, request: Request) -> Response:
        return Response(UserSerializer(users.create_user(read_spec(request, users.UserSpec))).data, status=201)

    @extend_schema(parameters=[_NAME])
    def retrieve(self, request: Request, name: str) -> Response:
        return Response(UserSerializer(self.get_object()).data)

    @extend_schema(request=users.UserChanges, parameters=[_NAME])
    def partial_update(self, request: Request, name: str) -> Response:
        users.change_user(user := self.get_object(), read_spec(request, users.UserChanges), caller_of(request).user)
        return Response(UserSerializer(user).data)


class MeView(APIView):
    @extend_schema(responses=UserSerializer)
    def get(self, request: Request) -> Response:
        """The caller's own user."""
        return Response(UserSerializer(caller_of(request).user).data)

    @extend_schema(request=users.OwnChanges, responses=UserSerializer)
    def patch(self, request: Request) -> Response:
        """Set the caller's own mail address."""
        caller = caller_of(request)
        if caller.only_project:
            raise Forbidden("This token works only in one project, and the address gets the mail of all.")
        changes = users.UserChanges(email=read_spec(request, users.OwnChanges).email)
        users.change_user(caller.user, changes, caller.user)
        return Response(UserSerializer(caller.user).data)
