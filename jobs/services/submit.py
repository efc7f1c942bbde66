"""Checks a task against what exists, then stores it whole or not at all."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction

from accounts.access import Caller
from accounts.models import Project
from clusters.models import Cluster
from jcs_common import database
from jcs_common.definitions import by_name
from jcs_common.errors import Conflict, Invalid, shown, unknown
from jcs_common.names import normalise, with_suffix
from jcs_common.quantities import parse_duration
from jobs import snapshots
from jobs.models import DEFAULT_QUEUE, Dependency, Job, JobInput, Queue, QueueStatus, Task
from jobs.placement.planner import why_never
from jobs.placement.snapshot import Demand, QueueView, Snapshot
from jobs.spec.graph import NamedJob, jobs_of
from jobs.spec.recipe import Recipe
from jobs.spec.schema import TaskSpec
from jobs.transitions.ledger import changing
from jobs.transitions.requests import first_state
from storage import packages
from storage.models import Store, Version

MAX_IDEMPOTENCY_KEY = 255
_BATCH = 1000


@dataclass
class CheckedTask:
    spec: TaskSpec
    project: Project
    queue: Queue
    clusters: dict[str, Cluster]
    jobs: list[NamedJob]
    demands: dict[str, Demand] = field(default_factory=dict)  # By job name.
    versions: dict[str, Version] = field(default_factory=dict)  # By reference, as written.
    stores: dict[str | None, Store] = field(default_factory=dict)


def submit(caller: Caller, data: Any, project_name: str | None = None, idempotency_key: str = "") -> Task:
    if not idempotency_key:
        return _store(check(caller, data, project_name), caller, data)
    if len(idempotency_key) > MAX_IDEMPOTENCY_KEY or not idempotency_key.isprintable():
        detail = f"This header is limited to {MAX_IDEMPOTENCY_KEY} printable characters."
        raise Invalid(detail, code="limit_exceeded", attr="Idempotency-Key")
    digest = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
    with transaction.atomic():
        database.lock_until_commit(f"idempotency.{caller.user.pk}.{idempotency_key}")
        earlier = Task.objects.filter(user=caller.user, idempotency_key=idempotency_key).first()
        if earlier is None:
            checked = check(caller, data, project_name)
            return _store(checked, caller, data, idempotency_key=idempotency_key, request_digest=digest)
    if earlier.request_digest != digest or earlier.project != _project(caller, data.get("project"), project_name):
        detail = f"This key was already used for a different request, which made task {earlier.pk}."
        raise Conflict(detail, code="idempotency_conflict", attr="Idempotency-Key")
    return earlier


def check(caller: Caller, data: Any, project_name: str | None = None) -> CheckedTask:
    spec = TaskSpec.parse(data, settings.JCS_LIMITS)
    project = _project(caller, spec.project, project_name)
    clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
    checked = CheckedTask(spec, project, _open_queue(spec, project), clusters, jobs_of(spec))
    snapshot, queue = snapshots.empty_snapshot(clusters.values()), checked.queue.view()
    able = set()
    for job in checked.jobs:
        _resolve_storage(job, checked)
        demand = checked.demands[job.name] = _demand(job, clusters)
        if (shape := demand.shape(checked.queue.pk)) not in able:
            if never := why_never(demand, queue, snapshot):
                raise Invalid(never, code="never_fits", attr=_field_to_blame(job, demand, queue, snapshot))
            able.add(shape)
    return checked


def _project(caller: Caller, in_task: str | None, in_request: str | None) -> Project:
    if in_task and in_request and normalise(in_task) != normalise(in_request):
        raise Invalid(f"The task says {shown(in_task)}, but the request says {shown(in_request)}.", attr="project")
    project = caller.project(in_task or in_request)
    caller.require_member(project)
    return project


def _field_to_blame(job: NamedJob, demand: Demand, queue: QueueView, snapshot: Snapshot) -> str:
    """For a job that can never fit: the field without which it could."""
    allowed = [each.name for each in snapshot.clusters if queue.clusters is None or each.name in queue.clusters]
    if not allowed and queue.clusters is not None:
        return "queue"
    if not set(allowed).intersection(demand.clusters or allowed):
        return f"{job.prefix}clusters"
    without = {"time_limit": replace(demand, time_limit=None)}
    for name in demand.per_cluster:
        without[f"per_cluster.{name}.resources"] = replace(demand, per_cluster={**demand.per_cluster, name: {}})
    able = (place for place, relaxed in without.items() if not why_never(relaxed, queue, snapshot))
    return job.prefix + next(able, "resources")


def _open_queue(spec: TaskSpec, project: Project) -> Queue:
    queue = by_name(Queue.objects.all(), spec.queue or DEFAULT_QUEUE, "queue")
    if queue.status == QueueStatus.CLOSED:
        raise Invalid(f"The queue {queue.name!r} is closed to new tasks.", code="queue_closed", attr="queue")
    if queue.projects is not None and project.name not in queue.projects:
        detail = f"The queue {queue.name!r} is not open to the project {project.name!r}."
        raise Invalid(detail, code="queue_closed", attr="queue")
    return queue


def _resolve_storage(job: NamedJob, checked: CheckedTask) -> None:
    if (store := job.fields.store) not in checked.stores:
        checked.stores[store] = packages.store_for(checked.project, store, f"{job.prefix}store")
    for source in job.inputs():
        if not source.job and source.package not in checked.versions:
            checked.versions[source.package] = packages.find_version(checked.project, source.package, source.attr)


def _demand(job: NamedJob, clusters: Iterable[str]) -> Demand:
    fields = job.fields
    places = {f"clusters.{index}": name for index, name in enumerate(fields.clusters or [])}
    places |= {f"per_cluster.{name}": name for name in fields.per_cluster}
    for place, name in places.items():
        if name not in clusters:
            raise Invalid(unknown("cluster", name, clusters), code="unknown_cluster", attr=job.prefix + place)
        if fields.clusters and name not in fields.clusters:
            raise Invalid(f"{name!r} is not among this job's clusters.", attr=job.prefix + place)
    overrides = {name: each.resources.as_text() for name, each in fields.per_cluster.items()}
    return Demand(
        resources=fields.resources.as_text(),
        per_cluster={name: resources for name, resources in overrides.items() if resources},
        clusters=fields.clusters and sorted(fields.clusters),
        time_limit=parse_duration(fields.time_limit) if fields.time_limit else None,
        strategy=fields.strategy,
    )


def _store(checked: CheckedTask, caller: Caller, data: Any, **request: str) -> Task:
    spec = checked.spec
    task = Task(
        pk=database.next_id(Task),
        project=checked.project,
        queue=checked.queue,
        user=caller.user,
        description=spec.description,
        priority=spec.priority,
        labels=spec.labels,
        document=json.dumps(data, ensure_ascii=False),
        job_count=len(checked.jobs),
        **request,
    )
    # The suffix is the task's id, which no rival request can have.
    suffix = f"-{task.pk}"
    task.name = spec.name or f"task{suffix}"
    while True:
        if checked.project.tasks.filter(name=task.name).exists():
            task.name = with_suffix(spec.name or "task", suffix, settings.JCS_LIMITS.name_length)
            suffix += "-2"
            continue
        try:
            _insert(task, checked, caller)
        except IntegrityError as error:
            if "task_name_in_project" not in str(error):
                raise
        else:
            return task


def _insert(task: Task, checked: CheckedTask, caller: Caller) -> None:
    rows = {job.name: _job_row(job, task, checked) for job in checked.jobs}
    with changing([], caller.user.username) as ledger:
        ledger.add_task(task, list(rows.values()))
        edges = [Dependency(job=rows[job.name], needs=rows[name]) for job in checked.jobs for name in job.needs]
        Dependency.objects.bulk_create(edges, _BATCH)
        inputs = [
            JobInput(
                job=rows[job.name],
                name=source.name,
                cluster=source.cluster,
                version=checked.versions.get(source.package),
                source=rows.get(source.job),
            )
            for job in checked.jobs
            for source in job.inputs()
        ]
        JobInput.objects.bulk_create(inputs, _BATCH)


def _job_row(job: NamedJob, task: Task, checked: CheckedTask) -> Job:
    demand = checked.demands[job.name]
    state, reason, message = first_state(bool(job.needs), checked.spec.hold)
    stem = task.name if task.job_count == 1 else f"{task.name}-{job.name}"
    return Job(
        name=job.name,
        queue=checked.queue,
        priority=checked.spec.priority.rank,
        recipe=Recipe.of(job.fields).to_json(),
        demand=demand.to_json(),
        shape=demand.shape(checked.queue.pk),
        store=checked.stores[job.fields.store],
        output_name=job.fields.output or with_suffix(stem, "-output", settings.JCS_LIMITS.name_length),
        output_required=bool(job.fields.output) or job.feeds_another,
        state=state,
        reason=reason,
        message=message,
    )
