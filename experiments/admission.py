"""Lets gated jobs into the queue: within `max_running`, with a trial's params, unless a result can be reused.

A job reaches its gate once the jobs that it needs have ended. Each decision is one transaction, under its task's lock,
so a crash or a rival worker neither loses a job nor admits it twice.
"""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from experiments import reuse
from experiments.search import best_inputs, trials
from jcs_common.db import sql
from jcs_common.db.database import DATABASE_DOWN
from jobs import celery_tasks
from jobs.models import Job, Sweep
from jobs.states import FINAL, JobState
from jobs.steps.batches import BATCH, log_failure
from jobs.transitions.unit_of_work import UnitOfWork, transition

_RETRY_AFTER = timedelta(seconds=10)
_ACTIVE = frozenset(JobState) - FINAL - {JobState.HELD, JobState.WAITING}
_SWEEP = sql.Columns(Sweep)
_AT_GATE = "state = 'waiting' AND due_at IS NOT NULL"
# Skips through the index from one sweep to the next, so that members which must wait on cost nothing.
_GATED_SWEEPS = f"""
WHERE id = ANY(ARRAY(
    WITH RECURSIVE gated(id) AS (
        SELECT min(sweep_id) FROM jobs_job WHERE {_AT_GATE}
        UNION ALL
        SELECT (SELECT min(sweep_id) FROM jobs_job WHERE {_AT_GATE} AND sweep_id > gated.id)
        FROM gated WHERE id IS NOT NULL
    )
    SELECT id FROM gated
)) AND (max_running IS NULL OR max_running > (
    SELECT count(*) FROM jobs_job WHERE sweep_id = sweep.id AND state = ANY(%(active)s)
))
ORDER BY id
"""


def admit() -> None:
    alone = _at_gate().filter(sweep=None).order_by("pk").values_list("task", flat=True)[:BATCH]
    groups: list[tuple[int, Sweep | None]] = [(task_id, None) for task_id in dict.fromkeys(alone)]
    groups += [(sweep.task_id, sweep) for sweep in _SWEEP.select(_GATED_SWEEPS, active=_ACTIVE)]
    for task_id, sweep in groups:
        gated = _at_gate().filter(task=task_id, sweep=sweep)
        try:
            if _admit(task_id, sweep, gated):
                celery_tasks.ADMIT.enqueue()
        except DATABASE_DOWN:
            raise
        except Exception as error:
            log_failure(f"Could not admit the jobs of task {task_id}", error)
            with transition([task_id]) as unit:
                for job in unit.jobs(gated.defer("run_spec", "requirements")):
                    unit.note(job, due_at=unit.now + _RETRY_AFTER, message=f"It could not be admitted: {error}")


def _at_gate() -> QuerySet[Job]:
    return Job.objects.filter(state=JobState.WAITING, due_at__lte=Now())


def _admit(task_id: int, sweep: Sweep | None, gated: QuerySet[Job]) -> bool:
    """Returns whether any job has moved."""
    if sweep and sweep.search:
        # Choosing params can take a while, so it comes before the lock.
        if proposal := trials.propose(sweep, gated):
            return _admit_new_trial(sweep, gated.filter(pk=proposal.job_id, params={}), proposal)
        gated = gated.exclude(params={})  # Only the trials that are run again.
    if not gated.exists():
        return False
    with transition([task_id]) as unit:
        jobs = _within_room(unit, sweep, gated)
        _queue_or_reuse(unit, best_inputs.resolve(unit, jobs))
    return bool(jobs)


def _admit_new_trial(sweep: Sweep, gated: QuerySet[Job], proposal: trials.Proposal) -> bool:
    with transition([sweep.task_id]) as unit:
        jobs = _within_room(unit, sweep, gated)
        for trial in best_inputs.resolve(unit, jobs):
            _queue_or_reuse(unit, trials.carry_out(unit, sweep, trial, proposal))
    return bool(jobs)


def _within_room(unit: UnitOfWork, sweep: Sweep | None, gated: QuerySet[Job]) -> Sequence[Job]:
    """The oldest of the gated jobs, as many as `max_running` has room for."""
    room = BATCH
    if sweep and sweep.max_running:
        room = min(room, sweep.max_running - sweep.jobs.filter(state__in=_ACTIVE).count())
    ids = list(gated.order_by("pk").values_list("pk", flat=True)[: max(room, 0)])
    return unit.jobs(Job.objects.filter(pk__in=ids))


def _queue_or_reuse(unit: UnitOfWork, jobs: Sequence[Job]) -> None:
    reused = reuse.take_results(unit, [job for job in jobs if job.may_reuse])
    for job in (job for job in jobs if job not in reused):
        unit.move_job(job, JobState.QUEUED)
