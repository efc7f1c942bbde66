"""Tasks that are held on one cluster while a portal brings their data there."""

import json
from collections.abc import Mapping
from typing import Any

from django.db.models.functions import Now

from jcs_common.db import audit
from jcs_common.errors import Conflict
from jobs.models import Job, Task
from jobs.spec.run_spec import RunSpec
from jobs.states import JobState, Reason, TaskState
from jobs.transitions import endings
from jobs.transitions.unit_of_work import UnitOfWork, transition

_EXPIRED_AT_ONCE = 200


def release(task: Task, actor: str, document: Any, run_spec: RunSpec, references: Mapping[str, str]) -> None:
    """Queue the held job, with the paths and images that its portal has now given."""
    with transition([task.pk], actor) as unit:
        job = _held_job(unit, task)
        unit.note(job.task, hold_until=None, document=json.dumps(document, ensure_ascii=False))
        endings.set_requirements(unit, job, references=references)
        unit.move_job(job, JobState.QUEUED, run_spec=run_spec.to_json(), spec_digest=None)
        audit.record("release", task, task.project)


def fail(task: Task, actor: str, message: str) -> None:
    with transition([task.pk], actor) as unit:
        _fail(unit, _held_job(unit, task), Reason.STAGING_FAILED, message)
        audit.record("fail", task, task.project)


def expire() -> None:
    overdue = Task.objects.filter(state=TaskState.HELD, hold_until__lte=Now()).values_list("pk", flat=True)
    if ids := list(overdue[:_EXPIRED_AT_ONCE]):
        with transition(ids) as unit:
            for job in unit.jobs(Job.objects.filter(state=JobState.HELD)):
                _fail(unit, job, Reason.HOLD_EXPIRED, "Its portal did not call runTask in time.")


def _fail(unit: UnitOfWork, job: Job, reason: Reason, message: str) -> None:
    (cluster,) = job.get_requirements().clusters or [""]
    unit.move_job(job, JobState.FAILED, reason, message, cluster=cluster)


def _held_job(unit: UnitOfWork, task: Task) -> Job:
    (job,) = unit.jobs(task.jobs.all())
    require_held(job)
    return job


def require_held(job: Job) -> None:
    if job.state != JobState.HELD:
        raise Conflict(f"The task is no longer held: its job is {job.state}. {job.message}".strip(), code="not_held")
