"""The front page of anyone who is no operator."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest

from accounts.authentication import admin_caller
from accounts.models import Project
from console.access import Who, projects_of, visible
from jcs_common.db import database
from jcs_common.db.indexes import POSITION, with_position
from jobs import references
from jobs.models import Job, Queue, QueueStatus, Task
from jobs.services import explain
from jobs.services.usage import usage
from jobs.services.waits import Waits
from jobs.snapshots import all_clusters
from jobs.states import FINAL, FINAL_TASK_STATES, UNPLACED, JobState, TaskState
from monitoring import utilisation

_SHOWN, _ESTIMATED = 10, 3  # An estimate plays the whole queue forward, so only the first few get one.
_TASKS_READ = 200
_PERIOD = timedelta(days=7)


@dataclass(frozen=True)
class OwnWork:
    projects: list[Project]
    unserved: list[Project]  # No cluster is open to them.
    may_submit: bool
    running: list[Job]
    waiting: list[tuple[Job, str, datetime | None]]  # Each with why it waits, and its estimated start.
    ended: list[Task]
    queues: list[utilisation.QueueUtilisation]
    used: dict[str, Any]


def of(request: HttpRequest) -> OwnWork:
    caller, projects, now = admin_caller(request), projects_of(request, Who.VIEWERS), database.now()
    tasks = visible(request, Task.objects.filter(user=caller.user)).defer("document")
    unfinished = list(
        tasks.filter(state__in=set(TaskState) - FINAL_TASK_STATES).values_list("pk", flat=True)[:_TASKS_READ]
    )
    jobs = Job.objects.filter(task__in=unfinished).select_related("task").defer("run_spec", "task__document")
    is_open = Q(projects__isnull=True) | Q(projects__has_any_keys=[each.name for each in projects])
    queues = Queue.objects.filter(is_open).exclude(status=QueueStatus.CLOSED).order_by("name") if projects else []
    own = usage(caller.projects(), now - _PERIOD, now, ["user"], {"user": caller.user.username})
    return OwnWork(
        projects,
        unserved(projects),
        bool(projects_of(request, Who.MEMBERS)),
        list(jobs.filter(state__in=set(JobState) - FINAL - UNPLACED).order_by("pk")[:_SHOWN]),
        _waiting(jobs),
        list(with_position(tasks.filter(finished_at__isnull=False)).order_by(f"-{POSITION}")[: _SHOWN // 2]),
        utilisation.of_queues(list(queues)),
        own[0] if own else {},
    )


def unserved(projects: list[Project]) -> list[Project]:
    clusters = all_clusters()
    return [p for p in projects if not any(c.is_open_to(p.name) and references.may_use(p, c) for c in clusters)]


def _waiting(jobs: QuerySet[Job]) -> list[tuple[Job, str, datetime | None]]:
    queued = list(jobs.filter(state=JobState.QUEUED).order_by("-priority", "pk")[:_SHOWN])
    others = jobs.filter(state__in=[JobState.HELD, JobState.WAITING]).order_by("pk")[: _SHOWN - len(queued)]
    waits, starts = Waits(), {job: explain.explain(job)["estimated_start"] for job in queued[:_ESTIMATED]}
    return [(job, waits.of(job)[1], starts.get(job)) for job in (*queued, *others)]
