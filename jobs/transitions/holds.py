"""Tasks that are held on one cluster while a portal brings their data there."""

import json
from collections.abc import Mapping
from typing import Any

from django.db.models.functions import Now

from jcs_common import audit
from jcs_common.errors import Conflict
from jobs.models import Job, Task
from jobs.spec.recipe import Recipe
from jobs.states import JobState, Reason, TaskState
from jobs.transitions import endings
from jobs.transitions.ledger import Ledger, changing

_EXPIRED_AT_ONCE = 200


def release(task: Task, actor: str, document: Any, recipe: Recipe, references: Mapping[str, str]) -> None:
    """With what is known now of where its data is."""
    with changing([task.pk], actor) as ledger:
        job = _held_job(ledger, task)
        ledger.note(job.task, hold_until=None, document=json.dumps(document, ensure_ascii=False))
        endings.set_demand(ledger, job, references=references)
        ledger.move_job(job, JobState.QUEUED, recipe=recipe.to_json())
        audit.record("release", task, task.project)


def fail(task: Task, actor: str, message: str) -> None:
    with changing([task.pk], actor) as ledger:
        _fail(ledger, _held_job(ledger, task), Reason.STAGING_FAILED, message)
        audit.record("fail", task, task.project)


def expire() -> None:
    overdue = Task.objects.filter(state=TaskState.HELD, hold_until__lte=Now()).values_list("pk", flat=True)
    if ids := list(overdue[:_EXPIRED_AT_ONCE]):
        with changing(ids) as ledger:
            for job in ledger.jobs(Job.objects.filter(state=JobState.HELD)):
                _fail(ledger, job, Reason.HOLD_EXPIRED, "Its portal did not call runTask in time.")


def _fail(ledger: Ledger, job: Job, reason: Reason, message: str) -> None:
    (cluster,) = job.get_demand().clusters or [""]
    ledger.move_job(job, JobState.FAILED, reason, message, cluster=cluster)


def _held_job(ledger: Ledger, task: Task) -> Job:
    (job,) = ledger.jobs(task.jobs.all())
    require_held(job)
    return job


def require_held(job: Job) -> None:
    if job.state != JobState.HELD:
        raise Conflict(f"The task is no longer held: its job is {job.state}. {job.message}".strip(), code="not_held")
