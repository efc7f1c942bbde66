"""Checks a task against what exists, then stores it whole or not at all."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction

from accounts.access import Caller
from accounts.models import Project
from jcs_common.db import database, sql
from jcs_common.db.definitions import by_name
from jcs_common.errors import Conflict, Invalid
from jcs_common.formats.names import with_suffix
from jobs import backlogs, snapshots
from jobs.metrics import PHASE_SECONDS
from jobs.models import DEFAULT_QUEUE, Job, Queue, QueueStatus, Task
from jobs.placement.strategies import why_never
from jobs.services.notifying import mail_warnings
from jobs.services.requirements import Catalogue, field_to_blame, requirements_of
from jobs.services.rows import CheckedTask, check_size, insert_task
from jobs.spec.graph import NamedJob, jobs_of
from jobs.spec.schema import TaskSpec
from storage import packages

MAX_IDEMPOTENCY_KEY = 255
_NAMED = "SELECT id FROM jobs_task WHERE project_id = %(project)s AND name = %(name)s"


@PHASE_SECONDS.timing("accepting", "")
def submit(caller: Caller, data: Any, project_name: str | None = None, idempotency_key: str = "") -> Task:
    def make(**request: Any) -> Task:
        return store(check(caller, data, project_name), caller, data, **request)

    def project() -> Project:
        return caller.project_to_change(data.get("project"), project_name, "task")

    # The client adds these remarks by itself, so they may differ between two submits of the same task.
    asked = {key: data[key] for key in data.keys() - {"source", "warnings"}} if isinstance(data, dict) else data
    return once(caller, idempotency_key, asked, make, project)


def once(
    caller: Caller, idempotency_key: str, request: Any, make: Callable[..., Task], project: Callable[[], Project]
) -> Task:
    """The task that this key has already made, else a new one. `make` passes its arguments on to `store`."""
    if not idempotency_key:
        return make()
    if len(idempotency_key) > MAX_IDEMPOTENCY_KEY or not idempotency_key.isprintable():
        detail = f"This header is limited to {MAX_IDEMPOTENCY_KEY} printable characters."
        raise Invalid(detail, code="limit_exceeded", attr="Idempotency-Key")
    digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
    with transaction.atomic():
        database.lock_until_commit(f"idempotency.{caller.user.pk}.{idempotency_key}")
        earlier = caller.user.tasks.filter(idempotency_key=idempotency_key).defer("document").first()
        if earlier is None:
            return make(idempotency_key=idempotency_key, request_digest=digest)
    if earlier.request_digest != digest or earlier.project != project():
        detail = f"This key was already used for a different request, which made task {earlier.pk}."
        raise Conflict(detail, code="idempotency_conflict", attr="Idempotency-Key")
    return earlier


def submit_listener(caller: Caller, data: Any, owner: str, avoid: Collection[str]) -> Job:
    """A task of one job that is given a port. It goes to the clusters in `avoid` only if no other has room."""
    checked = check(caller, data)
    checked.listens = True
    checked.requirements = {
        job: replace(each, avoid=sorted(avoid), is_service=True) for job, each in checked.requirements.items()
    }
    return store(checked, caller, data, owner=owner).jobs.get()


def check(
    caller: Caller, data: Any, project_name: str | None = None, pin: Callable[[NamedJob], NamedJob] | None = None
) -> CheckedTask:
    """`pin` gives a job's inputs the versions that they had in an earlier task."""
    spec = TaskSpec.parse(data, settings.JCS_LIMITS)
    project = caller.project_to_change(spec.project, project_name, "task")
    clusters = {cluster.name: cluster for cluster in snapshots.all_clusters()}
    checked = CheckedTask(spec, project, _open_queue(spec, project), clusters, jobs_of(spec, settings.JCS_LIMITS))
    if pin:
        checked.jobs = [pin(job) for job in checked.jobs]
    snapshot, queue = snapshots.empty_snapshot(clusters.values()), checked.queue.view()
    catalogue, able = Catalogue(project, clusters), set()
    has_caches = any(cluster.cache_size is not None for cluster in clusters.values())
    for job in checked.jobs:
        _resolve_storage(job, checked)
    checked.known = backlogs.as_inputs(list(checked.versions.values()))
    for job in checked.jobs:
        inputs = checked.inputs_of(job)
        anchors = sorted({each.home for each in inputs if each.no_copy})
        found: dict[str, Any] = {"anchored_to": anchors, "environments": checked.environments.digests_of(job)}
        requirements = checked.requirements[job] = replace(requirements_of(job, catalogue), **found)
        if (scheduling_key := (requirements.scheduling_key(0, 0), requirements.time_limit)) not in able:
            if never := why_never(requirements, queue, snapshot):
                raise Invalid(never, code="never_fits", attr=field_to_blame(job, requirements, queue, snapshot))
            able.add(scheduling_key)
        if (anchors or (inputs and has_caches)) and (never := why_never(requirements, queue, snapshot, inputs)):
            raise Invalid(never, code="never_fits", attr=f"{job.prefix}inputs")
    check_size(checked)
    checked.mail_warnings = mail_warnings(spec, caller.user)
    return checked


def _open_queue(spec: TaskSpec, project: Project) -> Queue:
    queue = by_name(Queue.objects.all(), spec.queue or DEFAULT_QUEUE, "queue")
    if queue.status == QueueStatus.CLOSED:
        raise Invalid(f"The queue {queue.name!r} is closed to new tasks.", code="queue_closed", attr="queue")
    if queue.projects is not None and project.name not in queue.projects:
        detail = f"The queue {queue.name!r} is not open to the project {project.name!r}."
        raise Invalid(detail, code="queue_closed", attr="queue")
    return queue


def _resolve_storage(job: NamedJob, checked: CheckedTask) -> None:
    if (name := job.fields.store) not in checked.stores:
        checked.stores[name] = packages.store_for(checked.project, name, f"{job.prefix}store")
    for source in job.inputs():
        if source.package and source.package not in checked.versions:
            checked.versions[source.package] = packages.find_version(checked.project, source.package, source.attr)


def refuse_uploads(checked: CheckedTask) -> None:
    for source in (source for job in checked.jobs for source in job.inputs() if source.upload):
        raise Invalid("Only a dry run takes this. Push the folder, and name its package.", attr=source.attr)


def store(checked: CheckedTask, caller: Caller, data: Any, **request: Any) -> Task:
    refuse_uploads(checked)
    spec = checked.spec
    task = Task(
        pk=database.next_id(Task),
        project=checked.project,
        queue=checked.queue,
        user=caller.user,
        description=spec.description,
        priority=spec.priority,
        labels=spec.labels,
        notify=spec.notify,
        document=json.dumps(data, ensure_ascii=False),
        source=spec.source and spec.source.model_dump(),
        warnings=checked.warnings,
        job_count=sum(job.fields.count for job in checked.names.values()),
        **request,
    )
    # The suffix is the task's id, which no rival request can have.
    suffix = f"-{task.pk}"
    task.name = task.asked_name = spec.name or f"task{suffix}"
    while True:
        if sql.rows(_NAMED, project=checked.project.pk, name=task.name):
            task.name = with_suffix(spec.name or "task", suffix, settings.JCS_LIMITS.name_length)
            suffix += "-2"
            continue
        try:
            insert_task(task, checked, caller.user.username)
        except IntegrityError as error:
            if "task_name_in_project" not in str(error):
                raise
        else:
            return task
