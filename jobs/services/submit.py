"""Checks a task against what exists, then stores it whole or not at all."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction

from accounts.access import Caller
from accounts.models import Project
from clusters.models import Cluster
from jcs_common import database
from jcs_common.definitions import by_name
from jcs_common.errors import Conflict, Invalid, shown
from jcs_common.names import normalise, with_suffix
from jobs import snapshots
from jobs.models import DEFAULT_QUEUE, Dependency, Job, JobInput, Queue, QueueStatus, Task
from jobs.placement.planner import why_never
from jobs.placement.snapshot import Demand
from jobs.services.demands import Catalogue, demand_of, field_to_blame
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
    catalogue, able = Catalogue(project, clusters), set()
    for job in checked.jobs:
        _resolve_storage(job, checked)
        demand = checked.demands[job.name] = demand_of(job, catalogue)
        if (shape := demand.shape(checked.queue.pk)) not in able:
            if never := why_never(demand, queue, snapshot):
                raise Invalid(never, code="never_fits", attr=field_to_blame(job, demand, queue, snapshot))
            able.add(shape)
    return checked


def _project(caller: Caller, in_task: str | None, in_request: str | None) -> Project:
    if in_task and in_request and normalise(in_task) != normalise(in_request):
        raise Invalid(f"The task says {shown(in_task)}, but the request says {shown(in_request)}.", attr="project")
    project = caller.project(in_task or in_request)
    caller.require_member(project)
    return project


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
        if source.package and source.package not in checked.versions:
            checked.versions[source.package] = packages.find_version(checked.project, source.package, source.attr)


def _store(checked: CheckedTask, caller: Caller, data: Any, **request: str) -> Task:
    spec = checked.spec
    for source in (source for job in checked.jobs for source in job.inputs() if source.upload):
        raise Invalid("Only a dry run takes this. Push the folder, and name its package.", attr=source.attr)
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
