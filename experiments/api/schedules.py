from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import permissions, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import PROJECT_PARAMETER, caller_of, project_of
from experiments.api.jobs import TaskSerializer
from experiments.models import Overlap, RunOutcome, Schedule, ScheduleStatus
from experiments.schedules import runs
from experiments.schedules.definitions import ScheduleDefinition
from jcs_common.web.bodies import check_query
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet
from jobs.api.views import IDEMPOTENCY_KEY


class LastTaskSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    state = serializers.CharField()


class ScheduleSerializer(DefinitionSerializer):
    project = serializers.CharField()
    user = serializers.CharField(help_text="Its owner, as whom it submits.")
    cron = serializers.CharField()
    timezone = serializers.CharField()
    overlap = serializers.ChoiceField(Overlap.choices)
    status = serializers.ChoiceField(ScheduleStatus.choices)
    task = serializers.DictField()
    next_run_at = serializers.DateTimeField(source="due_at", allow_null=True, help_text="Null while it is paused.")
    last_run_at = serializers.DateTimeField(allow_null=True)
    last_outcome = serializers.ChoiceField(RunOutcome.choices, allow_blank=True, help_text="Empty before any run.")
    message = serializers.CharField(help_text="Why its last run made no task.")
    last_task = LastTaskSerializer(allow_null=True, help_text="The newest that it has submitted.")


def preloaded() -> QuerySet[Schedule]:
    return Schedule.objects.select_related("project", "user", "last_task").defer("last_task__document")


@extend_schema(parameters=[PROJECT_PARAMETER])
class ScheduleViewSet(DefinitionViewSet):
    kind = ScheduleDefinition()
    queryset = Schedule.objects.none()
    serializer_class = ScheduleSerializer
    permission_classes = [permissions.IsAuthenticated]

    def get_kind(self) -> ScheduleDefinition:
        check_query(self.request, "project")
        return ScheduleDefinition(caller_of(self.request), self.request.query_params.get("project"))

    def get_queryset(self) -> Any:
        return preloaded().filter(project=project_of(self.request))

    def reread(self, row: Any) -> Any:
        return preloaded().filter(pk=row.pk).first() or row

    @extend_schema(request=None, responses={201: TaskSerializer}, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def run(self, request: Request, name: str) -> Response:
        """Submit its task now, as the caller. Its next run stays as it is."""
        check_query(request, "project")
        task = runs.run_now(self.get_object(), caller_of(request), request.headers.get("Idempotency-Key", ""))
        return Response(TaskSerializer(task).data, status=201)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def pause(self, request: Request, name: str) -> Response:
        """The tasks that it has submitted go on."""
        return self._set_status(ScheduleStatus.PAUSED)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, name: str) -> Response:
        """The caller becomes its owner. The times that passed while it was paused are not made up for."""
        return self._set_status(ScheduleStatus.ACTIVE)

    def _set_status(self, status: ScheduleStatus) -> Response:
        self.get_kind().set_status(schedule := self.get_object(), status)
        return Response(self.get_serializer(self.reread(schedule)).data)
