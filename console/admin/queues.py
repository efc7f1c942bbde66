from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models.functions import Now
from django.http import HttpRequest

from console import columns, dependants
from console.access import SHARED, visible
from console.base import Context
from console.definitions import DefinitionAdmin, deleting, setting_status
from console.spec_forms import Layout
from console.templatetags.console import meters
from jcs_common.formats.quantities import format_duration
from jobs.definitions import QueueDefinition, QueueSpec
from jobs.models import Attempt, Job, Queue, QueueStatus
from jobs.services.waits import Waits
from jobs.states import JobState
from monitoring import utilisation

_WAITING_SHOWN = 20
_RECENT = timedelta(days=1)


def _kind(_: object) -> QueueDefinition:
    return QueueDefinition()


def _allowed(names: list[str] | None) -> str:
    return "all" if names is None else ", ".join(names) or "none"


@admin.register(Queue)
class QueueAdmin(DefinitionAdmin):
    access = SHARED
    kind_for = _kind
    example = "name: research\nclusters: [local]\nquota: {gpu: 8}\n"
    layout = Layout(
        examples={
            "clusters": "all",
            "projects": "all",
            "quota": "gpu: 8\ncpu: 128",
            "user_quota": "gpu: 4",
            "borrow": "gpu: 8",
            "idle_gpu_timeout": "30m",
            "budget": "gpu_hours: 2000\nper: month",
        }
    )
    list_display = [
        "name",
        columns.badge("status"),
        "queued",
        "in_use",
        "borrowed",
        "spent_of_budget",
        columns.pairs("user_quota", "user quota"),
        "weight",
        "on_clusters",
        "for_projects",
    ]
    list_filter = ["status"]
    page_template = "console/queue.html"
    operations = [
        setting_status(_kind, QueueStatus.OPEN, "open", "Open", "play_arrow"),
        setting_status(_kind, QueueStatus.PAUSED, "pause", "Pause", "pause"),
        setting_status(_kind, QueueStatus.CLOSED, "close", "Close", "block"),
        deleting(
            _kind, "Only a queue that has never had a task can be deleted. Close the others.", dependants.of_queue
        ),
    ]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        for queue, each in zip(listing.result_list, utilisation.of_queues(list(listing.result_list)), strict=True):
            queue.utilisation = each
        return listing

    def consequences(self, row: Queue | None, spec: QueueSpec) -> Iterable[str]:
        return dependants.of_limiting(row, spec.clusters) if row and isinstance(spec.clusters, list) else ()

    def queued(self, queue: Any) -> str:
        return f"{queue.utilisation.queued:,}"

    def in_use(self, queue: Any) -> str:
        return meters(queue.utilisation.uses)

    def borrowed(self, queue: Any) -> str:
        return meters(queue.utilisation.borrowed)

    @admin.display(description="spent")
    def spent_of_budget(self, queue: Any) -> str:
        return meters(queue.utilisation.spent)

    @admin.display(description="clusters")
    def on_clusters(self, queue: Queue) -> str:
        return _allowed(queue.clusters)

    @admin.display(description="projects")
    def for_projects(self, queue: Queue) -> str:
        return _allowed(queue.projects)

    def page_context(self, request: HttpRequest, row: Queue) -> Context:
        queued = visible(request, Job.objects.filter(queue=row, state=JobState.QUEUED)).select_related("task__user")
        first, waits = queued.defer("run_spec", "task__document").order_by("-priority", "pk")[:_WAITING_SHOWN], Waits()
        found = {"utilisation": utilisation.of_queues([row])[0], "waiting": [(job, waits.of(job)[1]) for job in first]}
        stopped = Attempt.objects.filter(job__queue=row, preempted_by__isnull=False, finished_at__gt=Now() - _RECENT)
        stopped = (
            visible(request, stopped).select_related("job__task").defer("job__task__document").order_by("-finished_at")
        )
        idle = format_duration(row.idle_gpu_timeout) if row.idle_gpu_timeout else ""
        found["idle_gpu_timeout"] = idle
        return super().page_context(request, row) | found | {"preempted": stopped[:_WAITING_SHOWN]}
