from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import URLPattern

from clusters.models import Cluster
from console import columns, job_log, job_metrics, searching, timeline, usage_charts
from console.access import Access, Who, of_project
from console.admin.tasks import CANCEL_WARNING
from console.base import Context, ReadOnlyAdmin
from console.members import with_params
from console.operations import ClusterChoice, Operation
from console.templatetags.console import brief, params
from console.widgets import as_yaml
from events.models import Event, subject_of
from jcs_common.db import database
from jcs_common.formats.names import is_number
from jobs import checkpoints
from jobs.models import Attempt, Job, JobInput
from jobs.models.totals import TOTALS
from jobs.services import explain, measured, moving
from jobs.services.operate import is_unheard, write_off
from jobs.services.transfers import Transfers
from jobs.services.waits import Waits
from jobs.states import FINAL, NEEDS_CLUSTER, UNPLACED, UNSUCCESSFUL, JobState, Reason
from jobs.transitions import requests

_ATTEMPTS_SHOWN, _EVENTS_SHOWN = 10, 100
_NAME = columns.name("job")
# What REST shows of an attempt. Its other fields are the engine's own.
_ATTEMPT_FIELDS = [
    *("job", "number", "key", "state", "reason", "message", "exit_code", "cluster_name", "handle", "ran_on", "image"),
    *("is_borrowed", "preempted_by", *TOTALS, "partial_output", "fetch_message", "kept_until"),
    *("placed_at", "staged_at", "submitted_at", "started_at", "finished_at", "returned_at"),
]


class ClusterFilter(admin.SimpleListFilter):
    title = parameter_name = "cluster"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(Cluster.objects.order_by("name").values_list("name", "name"))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Job]) -> QuerySet[Job]:
        return queryset.filter(cluster=self.value()) if self.value() else queryset


def _can_be_written_off(attempt: Attempt) -> bool:
    return attempt.phase in NEEDS_CLUSTER and is_unheard(attempt)


@admin.register(Job)
class JobAdmin(ReadOnlyAdmin):
    access = of_project()
    linked_by = ["task", "sweep"]
    list_display = [
        "id",
        _NAME,
        columns.badge("state"),
        "own_params",
        columns.name("cluster", "cluster"),
        "attempt_count",
        "about",
        columns.ago("created_at", "submitted"),
    ]
    list_display_links = ["id", _NAME]
    list_filter = ["state", "project", "queue", ClusterFilter]
    search_fields = ["name"]
    search_help_text = "Id, a task's, a sweep's or a job's name, TASK/JOB, KEY=VALUE"
    page_template = "console/job.html"
    operations = [
        Operation(
            "retry",
            "Retry",
            "replay",
            lambda jobs, caller: requests.retry(jobs[0].task, caller.user.username, jobs),
            "Retried",
            applies=lambda job: job.state in UNSUCCESSFUL and not (job.task.owner or job.task.hold_until),
            together=lambda job: job.task_id,  # One may need another.
        ),
        Operation(
            "fetch",
            "Fetch what it wrote",
            "download",
            lambda job, caller: requests.fetch(job, None, caller.user.username),
            "Being fetched",
            applies=lambda job: job.attempts.filter(kept_until__gt=database.now(), is_fetching=False).exists(),
        ),
        Operation(
            "move",
            "Move",
            "move_up",
            lambda job, caller, cluster: moving.move(job, cluster.name, caller.user.username),
            "Being moved",
            "A job that runs is warned and stopped. It goes on from its checkpoint, or from the start if it has none.",
            form=ClusterChoice,
            applies=lambda job: job.state not in (*FINAL, JobState.RETURNING) and not job.task.owner,
        ),
        Operation(
            "cancel",
            "Cancel",
            "cancel",
            lambda job, caller: requests.cancel(job.task, caller.user.username, only=job),
            "Asked to stop",
            CANCEL_WARNING,
            applies=lambda job: job.state not in FINAL and job.reason != Reason.CANCELLED,
        ),
    ]

    @admin.display(description="params")
    def own_params(self, job: Any) -> str:
        return params(job.all_params) or "–"

    @admin.display(description="message")
    def about(self, job: Any) -> str:
        return brief(job.waits.of(job)[1])

    def rows(self) -> QuerySet[Job]:
        return Job.objects.select_related("task").defer("run_spec", "task__document")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing, waits = super().get_changelist_instance(request), Waits()
        for job in with_params(list(listing.result_list)):
            job.waits = waits
        return listing

    def search(self, request: HttpRequest, rows: QuerySet[Job], term: str) -> QuerySet[Job]:
        return searching.jobs(request, rows, term)

    def page_context(self, request: HttpRequest, row: Job) -> Context:
        now, (reason, message), transfers = database.now(), Waits().of(row), Transfers()
        attempts = row.attempts.select_related("cluster", "partial_output__package", "build").order_by("-number")
        attempts = attempts.defer("build__log", "build__packages")
        inputs = row.inputs.filter(cluster__in=["", row.cluster]).select_related(*JobInput.TO_PACKAGE)
        return {
            "params": with_params([row])[0].all_params,
            "reason": reason,
            "message": message or transfers.why_waiting(row),
            "explanation": explain.explain(row) if row.state in (*UNPLACED, JobState.PENDING) else None,
            "wait": timeline.of_wait(row, now),
            "attempts": [
                (each, timeline.of_attempt(each, now), _can_be_written_off(each)) for each in attempts[:_ATTEMPTS_SHOWN]
            ],
            "panels": usage_charts.panels(measured.series_of(row)),
            "metrics": job_metrics.metrics_of(row, request.GET),
            "reused": row.cached_from and self.get_queryset(request).filter(pk=row.cached_from).first(),
            "checkpoint": checkpoints.whereabouts_of(row),
            "transfers": transfers.of(row),
            "inputs": inputs.order_by("name"),
            "events": Event.objects.filter(subject=subject_of(row)).order_by("-pk")[:_EVENTS_SHOWN],
            "run_spec": as_yaml({name: value for name, value in (row.run_spec | row.requirements).items() if value}),
            "ranks": row.get_requirements().nodes,
        }

    def get_urls(self) -> list[URLPattern]:
        return [self.route("<int:object_id>/log/", self.log_view, "log"), *super().get_urls()]

    def log_view(self, request: HttpRequest, object_id: int) -> HttpResponseBase:
        return job_log.answer(request, self.row_to_show(request, str(object_id)))


@admin.register(Attempt)
class AttemptAdmin(ReadOnlyAdmin):
    access = Access(read=Who.VIEWERS, project="job__project")
    linked_by = ["job"]
    list_parent = "job"
    list_display = [
        columns.name("attempt"),
        columns.badge("state"),
        "reason",
        columns.name("cluster", "cluster_name"),
        "exit_code",
        columns.ago("placed_at", "placed"),
    ]
    list_filter = ["phase", "cluster"]
    search_fields = ["key"]
    search_help_text = "Its key on the cluster, or its job's id"
    exclude = ["copies"]
    readonly_fields = ["state"]
    operations = [
        Operation(
            "write_off",
            "Write off",
            "delete_forever",
            lambda attempt, caller: write_off(attempt, caller.user.username),
            "Written off",
            "Do this only if its cluster is gone for good. JCS stops waiting for word of it, and may run the job again"
            " elsewhere while this attempt still runs. Its output and its log are given up.",
            applies=_can_be_written_off,
        )
    ]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if request.user.is_superuser else _ATTEMPT_FIELDS

    def rows(self) -> QuerySet[Attempt]:
        return Attempt.objects.select_related("job__task").defer("job__run_spec", "job__task__document")

    def search(self, request: HttpRequest, rows: QuerySet[Attempt], term: str) -> QuerySet[Attempt]:
        return rows.filter(job=int(term)) if is_number(term) else rows.filter(key=term)
