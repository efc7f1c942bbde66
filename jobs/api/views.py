from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import Caller
from accounts.authentication import LIST_PROJECT_PARAMETER, PROJECT_PARAMETER, caller_of, in_projects_listed, project_of
from events.models import Event, subject_of
from events.serializers import EventSerializer
from jcs_common.db.definitions import by_id, by_name
from jcs_common.formats import documents
from jcs_common.web.bodies import check_query, query_flag, read_body, read_document, read_spec
from jcs_common.web.definitions import DefinitionViewSet
from jcs_common.web.pagination import OldestFirst
from jobs.api import serializers as shapes
from jobs.api.filters import JobFilter, TaskFilter
from jobs.api.measured import CurrentUseSerializer, SeriesSerializer
from jobs.api.moves import MoveSpec
from jobs.definitions import QueueDefinition
from jobs.models import Job, Task
from jobs.services import explain, fetching, logs, measured, moving, naming, rerun, submit
from jobs.services.changes import RerunSpec
from jobs.services.rows import CheckedTask
from jobs.spec.schema import PrioritySpec, TaskSpec
from jobs.transitions import requests
from storage.api.packages import version_response
from storage.api.serializers import VersionSerializer

_TASK_ID = OpenApiParameter("id", str, "path", description="A task's id, its name in the project, or NAME@latest.")


class QueueViewSet(DefinitionViewSet):
    kind = QueueDefinition()
    serializer_class = shapes.QueueSerializer


_FORCE = OpenApiParameter(
    "force", bool, description="Also stop output on its way back. It stays on the cluster for a while."
)
_MEMBERS = OpenApiParameter("members", bool, description="False leaves the members of sweeps out of `jobs`.")
_task_action = extend_schema(request=None, parameters=[_TASK_ID, PROJECT_PARAMETER, _MEMBERS])
_NEW_TASK = {201: shapes.TaskSerializer, 200: shapes.DryRunSerializer}
IDEMPOTENCY_KEY = OpenApiParameter("Idempotency-Key", str, "header", description="The same key gives the same task.")
_SUBMITTING = [
    PROJECT_PARAMETER,
    OpenApiParameter("dry_run", bool, description="Store nothing, and say where each job would go."),
    IDEMPOTENCY_KEY,
]


def _dry_run(checked: CheckedTask, caller: Caller) -> Response:
    plan = {"jobs": list(explain.dry_run(checked, caller)), "warnings": checked.warnings}
    return Response(shapes.DryRunSerializer(plan).data)


@extend_schema_view(retrieve=_task_action, cancel=_task_action, retry=_task_action, release=_task_action)
class TaskViewSet(mixins.RetrieveModelMixin, viewsets.GenericViewSet[Task]):
    queryset = naming.with_newest(Task.objects.select_related("project", "queue", "user").defer("document"))
    serializer_class = shapes.TaskSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = TaskFilter
    lookup_value_regex = "[^/]+"
    cancel_task: Callable[..., None]  # A task may stand for a service, so `inference` supplies this.

    def get_serializer_context(self) -> dict[str, Any]:
        return {"members": query_flag(self.request, "members", default=True)} if self.request else {}

    def get_object(self) -> Any:
        reference, tasks = self.kwargs["pk"], self.get_queryset()
        if reference.isdigit():
            return by_id(tasks.filter(project__in=caller_of(self.request).projects()), reference)
        return naming.find_task(tasks, project_of(self.request), reference)

    @extend_schema(parameters=[LIST_PROJECT_PARAMETER], responses=shapes.TaskSummarySerializer(many=True))
    def list(self, request: Request) -> Response:
        tasks = self.filter_queryset(self.get_queryset().filter(in_projects_listed(request)))
        page: Any = self.paginate_queryset(tasks)
        return self.get_paginated_response(shapes.TaskSummarySerializer(page, many=True).data)

    @extend_schema(request=TaskSpec, responses=_NEW_TASK, parameters=_SUBMITTING)
    def create(self, request: Request) -> Response:
        """Submit a task, as JSON or YAML."""
        check_query(request, "project", "dry_run")
        caller, project = caller_of(request), request.query_params.get("project")
        document = read_document(request)
        with document.locating():
            if query_flag(request, "dry_run"):
                return _dry_run(submit.check(caller, document.data, project), caller)
            task = submit.submit(caller, document.data, project, request.headers.get("Idempotency-Key", ""))
        return Response(self.get_serializer_class()(task).data, status=201)

    @extend_schema(request=RerunSpec, responses=_NEW_TASK, parameters=[_TASK_ID, *_SUBMITTING])
    @action(["POST"], detail=True)
    def rerun(self, request: Request, pk: str) -> Response:
        """Submit a new task with the same spec and input versions. The body may be left out."""
        check_query(request, "project", "dry_run")
        original, caller = self.get_object(), caller_of(request)
        body = documents.load_one(read_body(request).strip() or b"{}", settings.JCS_LIMITS)
        with body.locating():
            asked = RerunSpec.parse(body.data, settings.JCS_LIMITS)
        if query_flag(request, "dry_run"):
            return _dry_run(rerun.check(caller, original, asked).task, caller)
        task = rerun.rerun(caller, original, asked, request.headers.get("Idempotency-Key", ""), named=pk)
        return Response(self.get_serializer_class()(task).data, status=201)

    @extend_schema(parameters=[OpenApiParameter("sweep", str, description="Cancel only this sweep's members."), _FORCE])
    @action(["POST"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        check_query(request, "project", "members", "sweep", "force")
        name, force = request.query_params.get("sweep"), query_flag(request, "force")
        if name is None:
            return self._change(lambda task, _: self.cancel_task(task, caller_of(request), force=force))
        return self._change(lambda task, by: requests.cancel(task, by, by_name(task.sweeps.all(), name), force=force))

    @extend_schema(parameters=[OpenApiParameter("sweep", str, description="Retry only this sweep's members.")])
    @action(["POST"], detail=True)
    def retry(self, request: Request, pk: str) -> Response:
        """Run again what did not succeed."""
        if (name := request.query_params.get("sweep")) is None:
            return self._change(requests.retry)
        return self._change(lambda task, by: requests.retry(task, by, by_name(task.sweeps.all(), name)))

    @action(["POST"], detail=True)
    def release(self, request: Request, pk: str) -> Response:
        return self._change(requests.release)

    @extend_schema(request=PrioritySpec, parameters=[_TASK_ID, PROJECT_PARAMETER, _MEMBERS])
    @action(["POST"], detail=True)
    def priority(self, request: Request, pk: str) -> Response:
        """Move its jobs that are not yet placed up or down their queue."""
        check_query(request, "project", "members")
        return self._change(lambda task, by: requests.set_priority(task, by, read_spec(request, PrioritySpec).priority))

    def _change(self, change: Callable[[Task, str], None]) -> Response:
        task, caller = self.get_object(), caller_of(self.request)
        caller.require_member(task.project)
        context = self.get_serializer_context()
        change(task, caller.user.username)
        return Response(self.get_serializer_class()(self.get_queryset().get(pk=task.pk), context=context).data)


@extend_schema_view(list=extend_schema(parameters=[LIST_PROJECT_PARAMETER]))
class JobViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Job]):
    queryset = Job.objects.defer("run_spec")
    serializer_class = shapes.JobSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = JobFilter
    # These do not answer with the job itself, so they need none of its related rows.
    actions_about_job: tuple[str, ...] = ("logs", "events", "explain", "checkpoint", "usage", "top")

    def get_queryset(self) -> QuerySet[Job]:
        jobs = super().get_queryset().filter(in_projects_listed(self.request))
        return jobs if self.action in self.actions_about_job else shapes.JobSerializer.preload(jobs)

    def get_object(self) -> Any:
        return by_id(self.get_queryset(), self.kwargs["pk"])

    @extend_schema(request=None, parameters=[_FORCE])
    @action(["POST"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        check_query(request, "project", "force")
        return self._change(lambda job, by: requests.cancel(job.task, by, job, force=query_flag(request, "force")))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retry(self, request: Request, pk: str) -> Response:
        """Run it again, with the jobs that it had made skipped."""
        check_query(request, "project")
        return self._change(lambda job, by: requests.retry(job.task, by, [job]))

    @extend_schema(request=None, parameters=[shapes.AttemptQuerySerializer])
    @action(["POST"], detail=True)
    def fetch(self, request: Request, pk: str) -> Response:
        """Have what an unsuccessful attempt wrote made into a package. Its `partial_output` shows how far that is."""
        check_query(request, "project", "attempt")
        query = shapes.AttemptQuerySerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        return self._change(lambda job, actor: requests.fetch(job, query.validated_data["attempt"], actor))

    @extend_schema(request=MoveSpec)
    @action(["POST"], detail=True)
    def move(self, request: Request, pk: str) -> Response:
        """Warn and stop it, and resume it from its checkpoint on another cluster."""
        check_query(request, "project")
        return self._change(lambda job, actor: moving.move(job, read_spec(request, MoveSpec).cluster, actor))

    @extend_schema(responses=shapes.SavingSerializer)
    @action(["GET"], detail=True)
    def checkpoint(self, request: Request, pk: str) -> Response:
        """Whether its checkpoint is being saved to the store."""
        return Response(shapes.SavingSerializer(fetching.saving_of(self.get_object())).data)

    @extend_schema(request=None, responses=shapes.SavingSerializer)
    @checkpoint.mapping.post
    def save_checkpoint(self, request: Request, pk: str) -> Response:
        """Have its checkpoint saved to the store now."""
        check_query(request, "project")
        job, caller = self.get_object(), caller_of(request)
        caller.require_member(job.task.project)
        fetching.request_save(job, caller.user.username)
        return Response(shapes.SavingSerializer(fetching.saving_of(job)).data)

    @extend_schema(
        request=None,
        parameters=[OpenApiParameter("previous", bool, description="The one before the newest.")],
        responses={200: VersionSerializer, 201: VersionSerializer},
    )
    @action(["POST"], detail=True, url_path="checkpoint/package")
    def package_checkpoint(self, request: Request, pk: str) -> Response:
        """Make a package of the checkpoint that the store has. The same content again answers 200, not 201."""
        check_query(request, "project", "previous")
        job, caller = self.get_object(), caller_of(request)
        caller.require_member(job.task.project)
        return version_response(*fetching.as_package(job, caller.user, previous=query_flag(request, "previous")))

    def _change(self, change: Callable[[Job, str], None]) -> Response:
        job, caller = self.get_object(), caller_of(self.request)
        caller.require_member(job.task.project)
        change(job, caller.user.username)
        return Response(self.get_serializer_class()(self.get_object()).data)

    @extend_schema(parameters=[shapes.LogQuerySerializer], responses=shapes.LogSerializer)
    @action(["GET"], detail=True)
    def logs(self, request: Request, pk: str) -> Response:
        """Up to 1 MiB of the log. Ask again from `next_offset` until `complete`."""
        query = shapes.LogQuerySerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        asked = query.validated_data
        page = logs.read_log(self.get_object(), asked["offset"], asked["attempt"], asked["rank"])
        return Response(shapes.LogSerializer(page).data)

    @extend_schema(responses=EventSerializer(many=True), filters=False)
    @action(["GET"], detail=True, pagination_class=OldestFirst)
    def events(self, request: Request, pk: str) -> Response:
        """Every change of the job's state, with its cause, and its idle warnings."""
        events: Any = Event.objects.filter(subject=subject_of(self.get_object())).select_related("project")
        page: Any = self.paginate_queryset(events)
        return self.get_paginated_response(EventSerializer(page, many=True).data)

    @extend_schema(parameters=[shapes.AttemptQuerySerializer], responses=SeriesSerializer)
    @action(["GET"], detail=True)
    def usage(self, request: Request, pk: str) -> Response:
        """What an attempt really used, over time."""
        query = shapes.AttemptQuerySerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        return Response(SeriesSerializer(measured.series_of(self.get_object(), query.validated_data["attempt"])).data)

    @extend_schema(parameters=[LIST_PROJECT_PARAMETER], responses=CurrentUseSerializer(many=True))
    @action(["GET"], detail=False)
    def top(self, request: Request) -> Response:
        """What the running jobs really use just now."""
        jobs = self.filter_queryset(self.get_queryset())
        attempts: Any = measured.running().filter(job__in=jobs.values("pk"))
        page: Any = self.paginate_queryset(attempts)
        return self.get_paginated_response(CurrentUseSerializer(measured.current(page), many=True).data)

    @extend_schema(responses=shapes.ExplanationSerializer)
    @action(["GET"], detail=True)
    def explain(self, request: Request, pk: str) -> Response:
        """For each cluster, why or why not."""
        return Response(shapes.ExplanationSerializer(explain.explain(self.get_object())).data)
