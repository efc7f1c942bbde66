from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import PROJECT_PARAMETER, caller_of, project_of
from jcs_common.web.fields import OptionalText
from storage.environments import builds
from storage.models import UNFINISHED_BUILDS, Build, BuildState


class EnvironmentSerializer(serializers.Serializer[Build]):
    id = serializers.IntegerField()
    key = serializers.CharField(help_text="The same wherever the same is asked for.")
    project = serializers.CharField(source="environment.project")
    cluster = serializers.CharField(source="cluster_name")
    description = serializers.CharField(source="environment.source", help_text="As the first job to ask for it wrote.")
    image = OptionalText()
    state = serializers.ChoiceField(BuildState.choices)
    message = OptionalText(help_text="How far its build is, or why that failed.")
    platform = OptionalText(help_text="The processor and C library that it was built on.")
    packages = serializers.DictField(
        child=serializers.CharField(), allow_null=True, help_text="Null until it is built."
    )
    size = serializers.IntegerField(source="copy.size", allow_null=True, help_text="Bytes, shared files included.")
    used_at = serializers.DateTimeField(source="copy.used_at", allow_null=True)
    created_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


class BuildLogQuerySerializer(serializers.Serializer[Any]):
    offset = serializers.IntegerField(min_value=0, max_value=1 << 30, default=0, help_text="Characters.")


class BuildLogSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    next_offset = serializers.IntegerField()
    complete = serializers.BooleanField(help_text="The build has ended.")


@extend_schema(parameters=[PROJECT_PARAMETER])
class EnvironmentViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[Build]
):
    """An environment on one cluster."""

    queryset = Build.objects.none()
    serializer_class = EnvironmentSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> Any:
        rows = builds.current() if self.action in ("list", "destroy") else Build.objects.all()
        rows = rows.filter(environment__project=project_of(self.request)).select_related("environment__project", "copy")
        return rows.defer("log", "environment__recipe")

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """Those that are on a cluster, or are being built. One that failed or was deleted is found only by its id."""
        return super().list(request, *args, **kwargs)

    def perform_destroy(self, instance: Build) -> None:
        caller_of(self.request).require_member(instance.environment.project)
        builds.delete(instance)

    @extend_schema(
        parameters=[BuildLogQuerySerializer, OpenApiParameter("id", int, "path")], responses=BuildLogSerializer
    )
    @action(detail=True)
    def logs(self, request: Request, pk: str) -> Response:
        """What the installer has written."""
        (query := BuildLogQuerySerializer(data=request.query_params)).is_valid(raise_exception=True)
        build, offset = self.get_object(), query.validated_data["offset"]
        text = build.log[offset:]  # Read after the state, so that the log of an ended build is whole.
        return Response(
            {"text": text, "next_offset": offset + len(text), "complete": build.state not in UNFINISHED_BUILDS}
        )
