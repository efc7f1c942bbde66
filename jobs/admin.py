from collections.abc import Callable

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from accounts.authentication import admin_caller
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin, ReadOnlyInline
from jobs.definitions import QueueDefinition
from jobs.models import Attempt, AttemptLog, Dependency, Installation, Job, JobInput, LineWait, Queue, Sweep, Task
from jobs.services import cancelling
from jobs.services.operate import write_off
from jobs.services.waits import Waits
from jobs.transitions import requests


@admin.register(Queue)
class QueueAdmin(DefinitionAdmin):
    kind = QueueDefinition()
    example = "name: research\nstatus: open\nclusters: [local]\n"
    list_display = [
        "name",
        "status",
        "allowed_clusters",
        "allowed_projects",
        "queue_quota",
        "each_users_quota",
        "weight",
    ]

    @admin.display(description="quota")
    def queue_quota(self, queue: Queue) -> str | None:
        return _limits(queue.quota)

    @admin.display(description="user quota")
    def each_users_quota(self, queue: Queue) -> str | None:
        return _limits(queue.user_quota)

    @admin.display(description="clusters")
    def allowed_clusters(self, queue: Queue) -> str:
        return _allowed(queue.clusters)

    @admin.display(description="projects")
    def allowed_projects(self, queue: Queue) -> str:
        return _allowed(queue.projects)


def _limits(quota: dict[str, str]) -> str | None:
    return ", ".join(f"{amount} {name}" for name, amount in quota.items()) or None


def _allowed(names: list[str] | None) -> str:
    return "all" if names is None else ", ".join(names) or "none"


def _fieldsets(first: list[str], details: list[str]) -> list[tuple[str | None, dict[str, list[str]]]]:
    """What an operator came to see, then the rest folded away."""
    return [(None, {"fields": first}), ("Details", {"fields": details, "classes": ["collapse"]})]


class ShowsWait:
    @admin.display(description="reason")
    def current_reason(self, job: Job) -> str | None:
        return Waits().of(job)[0] or None

    @admin.display(description="message")
    def current_message(self, job: Job) -> str | None:
        return Waits().of(job)[1] or None


class JobInline(ShowsWait, ReadOnlyInline):
    model = Job
    fields = ["link", "state", "cluster", "current_message", "output"]
    readonly_fields = ["link", "current_message"]
    ordering = ["pk"]


@admin.register(Task)
class TaskAdmin(ReadOnlyAdmin):
    list_display = ["id", "name", "state", "project", "queue", "user", "priority", "job_count", "created_at"]
    list_display_links = ["id", "name"]
    list_filter = ["state", "project", "queue"]
    list_select_related = ["project", "queue", "user"]
    search_fields = ["name"]
    fieldsets = _fieldsets(
        ["state", "description", "project", "queue", "user", "created_at", "finished_at"],
        ["name", "priority", "labels", "job_count", "idempotency_key", "document"],
    )
    inlines = [JobInline]
    actions = ["cancel", "retry", "release"]

    @admin.action(description="Cancel", permissions=["operate"])
    def cancel(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        self.act_on_each(request, tasks, lambda task: cancelling.cancel(task, admin_caller(request)), "Asked to stop")

    @admin.action(description="Retry what did not succeed", permissions=["operate"])
    def retry(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        self._ask(request, tasks, requests.retry, "Retried")

    @admin.action(description="Release", permissions=["operate"])
    def release(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        self._ask(request, tasks, requests.release, "Released")

    def _ask(self, request: HttpRequest, tasks: QuerySet[Task], change: Callable[[Task, str], None], done: str) -> None:
        self.act_on_each(request, tasks, lambda task: change(task, request.user.get_username()), done)


class AttemptInline(ReadOnlyInline):
    model = Attempt
    fields = ["link", "phase", "outcome", "cluster_name", "exit_code", "message", "started_at", "finished_at"]
    ordering = ["number"]


@admin.register(Job)
class JobAdmin(ShowsWait, ReadOnlyAdmin):
    list_display = ["id", "__str__", "state", "current_reason", "cluster", "attempt_count", "created_at"]
    list_display_links = ["id", "__str__"]
    list_filter = ["state", "queue"]
    list_select_related = ["task"]
    search_fields = ["name", "task__name"]
    fieldsets = _fieldsets(
        [
            "task",
            "state",
            "current_reason",
            "current_message",
            "params",
            "cluster",
            "output",
            "created_at",
            "queued_at",
            "ended_at",
        ],
        ["recipe", "demand", "queue", "priority", "store", "output_name", "due_at", "retries_used", "faults_used"],
    )
    inlines = [AttemptInline]
    actions = ["cancel"]

    @admin.action(description="Cancel", permissions=["operate"])
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        actor = request.user.get_username()
        self.act_on_each(request, jobs, lambda job: requests.cancel(job.task, actor, only=job), "Asked to stop")


@admin.register(Attempt)
class AttemptAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "phase", "outcome", "reason", "cluster_name", "exit_code", "placed_at"]
    list_filter = ["phase", "outcome", "cluster"]
    list_select_related = ["job__task"]
    search_fields = ["key__exact", "job__task__name"]
    actions = ["write_off"]

    @admin.action(description="Write off (the cluster is gone)", permissions=["operate"])
    def write_off(self, request: HttpRequest, attempts: QuerySet[Attempt]) -> None:
        self.act_on_each(request, attempts, lambda each: write_off(each, request.user.get_username()), "Written off")


@admin.register(AttemptLog)
class AttemptLogAdmin(ReadOnlyAdmin):
    list_display = ["attempt", "rank", "size", "store"]
    list_select_related = ["attempt__job__task", "store"]


@admin.register(Dependency)
class DependencyAdmin(ReadOnlyAdmin):
    list_display = ["job", "needs", "needs_sweep"]
    list_select_related = ["job__task", "needs__task", "needs_sweep__task"]


@admin.register(JobInput)
class JobInputAdmin(ReadOnlyAdmin):
    list_display = ["job", "name", "cluster", "version", "source"]
    list_select_related = ["job__task", "version__package", "source__task"]


@admin.register(Sweep)
class SweepAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "size", "is_complete", "output"]
    list_select_related = ["task", "output__package"]
    search_fields = ["name", "task__name"]
    actions = ["cancel"]

    @admin.action(description="Cancel", permissions=["operate"])
    def cancel(self, request: HttpRequest, sweeps: QuerySet[Sweep]) -> None:
        actor = request.user.get_username()
        self.act_on_each(request, sweeps, lambda sweep: requests.cancel(sweep.task, actor, only=sweep), "Asked to stop")


@admin.register(LineWait)
class LineWaitAdmin(ReadOnlyAdmin):
    list_display = ["shape", "reason", "message"]


@admin.register(Installation)
class InstallationAdmin(ReadOnlyAdmin):
    list_display = ["key", "set_up_at", "job_loop_at"]
