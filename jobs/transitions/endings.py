"""The ways in which an attempt stops being its job's current one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings

from clusters.models import ClusterStatus
from jcs_common.formats.quantities import format_duration
from jobs import retry
from jobs.models import Attempt, Checkpoint, Job
from jobs.states import REQUEUES, JobState, Outcome, Phase, Reason, StopIntent
from jobs.transitions import checkpointing
from jobs.transitions.unit_of_work import UnitOfWork

_OWN_RESULTS = frozenset({Reason.EXIT_CODE, Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY, Reason.BAD_OUTPUT})
_STOP_REASONS: dict[str, Reason] = {
    StopIntent.CANCEL: Reason.CANCELLED,
    StopIntent.MOVE: Reason.MOVING,
    StopIntent.PREEMPT: Reason.PREEMPTED,
    StopIntent.IDLE: Reason.IDLE,
    StopIntent.PRUNE: Reason.PRUNED,
}


def stop(unit: UnitOfWork, attempt: Attempt, intent: StopIntent, message: str) -> None:
    """Have a current attempt stopped on its cluster. If it is stopping already, the new intent replaces the old."""
    reason = _STOP_REASONS[intent]
    if attempt.phase == Phase.STOPPING:
        unit.note(attempt.job, reason=reason, message=message)
    else:
        unit.advance(attempt, Phase.STOPPING, reason, message)
    unit.note(attempt, stop_intent=intent, reason=reason, message=message, preempted_by=None)


def drop(unit: UnitOfWork, attempt: Attempt, reason: Reason, message: str) -> None:
    """Close an attempt that is known never to have reached its cluster. The caller moves its job."""
    unit.move_attempt(attempt, Phase.CLOSED)
    unit.note(attempt, is_current=False, outcome=Outcome.CANCELLED, reason=reason, message=message)


def withdraw(unit: UnitOfWork, attempt: Attempt, reason: Reason, message: str) -> None:
    """Put a job that never started back in the queue, at no cost to either budget."""
    drop(unit, attempt, reason, message)
    unit.move_job(attempt.job, JobState.QUEUED, reason, message)


def fail(unit: UnitOfWork, attempt: Attempt, reason: Reason, message: str) -> None:
    """End a current attempt badly, and retry its job or end that too. The caller moves the attempt's phase."""
    unit.load_spec(job := attempt.job)
    was_cancelled = job.state == JobState.STOPPING and attempt.stop_intent not in REQUEUES
    if job.state == JobState.STOPPING and reason not in _OWN_RESULTS:
        unit.note(attempt, is_current=False, outcome=Outcome.CANCELLED)
        if was_cancelled:
            why = _STOP_REASONS.get(attempt.stop_intent, Reason.CANCELLED)
            unit.move_job(job, JobState.CANCELLED, why, attempt.message)
        else:
            unit.move_job(job, JobState.QUEUED, _STOP_REASONS[attempt.stop_intent], attempt.message)
            _requeued(unit, attempt)
        return

    unit.note(attempt, is_current=False, outcome=Outcome.FAILED, reason=reason, message=message, preempted_by=None)
    run_spec = job.get_run_spec()
    own = retry.Budget(run_spec.retries, job.retries_used)
    faults = retry.Budget(settings.JCS_FAULT_RETRIES, job.faults_used)
    again = retry.decide(reason, run_spec.retry_on, own, faults, settings.JCS_RETRY_DELAY_SECONDS)
    if again is None or was_cancelled:
        unit.move_job(job, JobState.FAILED, reason, message)
        return
    when = f" in {format_duration(seconds)}" if (seconds := int(again.delay.total_seconds())) else ""
    unit.move_job(job, JobState.QUEUED, reason, f"{message} Trying again{when}.", due_at=unit.now + again.delay)
    unit.note(job, retries_used=job.retries_used + (not again.is_fault), faults_used=job.faults_used + again.is_fault)
    unit.defer(learn_from_attempts, job)


def _requeued(unit: UnitOfWork, attempt: Attempt) -> None:
    unit.defer(learn_from_attempts, attempt.job)
    requirements = attempt.job.get_requirements()
    # A victim keeps its intent when it is also moved or evicted.
    is_drained = attempt.cluster and attempt.cluster.status == ClusterStatus.DRAINING
    if attempt.stop_intent == StopIntent.MOVE or is_drained or requirements.move_to not in ("", attempt.cluster_name):
        unit.defer(_leave_clusters, (attempt.job, {*requirements.avoid, attempt.cluster_name}))


def _leave_clusters(unit: UnitOfWork, moved: Sequence[tuple[Job, set[str]]]) -> None:
    for job, clusters in moved:
        set_requirements(unit, job, avoid=sorted(clusters))
    checkpointing.save_for_move(unit, [job for job, _ in moved])


def learn_from_attempts(unit: UnitOfWork, jobs: Sequence[Job]) -> None:
    """Tell placement which cluster each job should prefer or avoid. A job that has a checkpoint always prefers one."""
    history = defaultdict(list)
    for past in Attempt.objects.filter(job__in=jobs).order_by("number"):
        if past.outcome == Outcome.FAILED or past.left_checkpoint:
            ran_for = past.finished_at - past.started_at if past.started_at and past.finished_at else timedelta()
            history[past.job_id].append(retry.Past(past.cluster_name, past.reason, ran_for, past.left_checkpoint))
    has_stored = set(Checkpoint.objects.filter(job__in=jobs).values_list("job", flat=True))
    for job in jobs:
        (prefer, avoid), before = retry.next_place(history[job.pk]), job.get_requirements()
        prefer = prefer or before.prefer or (job.cluster if job.pk in has_stored else "")
        move_to = "" if before.move_to == job.cluster else before.move_to  # It has had its try there.
        set_requirements(unit, job, prefer=prefer, avoid=avoid, move_to=move_to)


def set_requirements(unit: UnitOfWork, job: Job, **changes: Any) -> None:
    requirements = replace(job.get_requirements(), **changes)
    key = requirements.scheduling_key(job.queue_id, job.task.user_id)
    unit.note(job, requirements=requirements.to_json(), scheduling_key=key)


def abandon(unit: UnitOfWork, attempt: Attempt, message: str) -> None:
    """Let the job run elsewhere. The attempt keeps its capacity until its cluster confirms that it has stopped."""
    if attempt.phase != Phase.STOPPING:
        unit.move_attempt(attempt, Phase.STOPPING, stop_intent=StopIntent.MOVE)
    elif not (attempt.is_current and attempt.stop_intent in REQUEUES):
        return  # It was cancelled, or left behind, meanwhile.
    fail(unit, attempt, Reason.CLUSTER_UNREACHABLE, message)


def leave_stopping(unit: UnitOfWork, attempt: Attempt) -> None:
    """Stop waiting for a cancel to be confirmed. The job fails: `cancelled` would promise that nothing runs."""
    message = f"{attempt.cluster_name} is out of reach. It is stopped there once that answers."
    unit.note(attempt, is_current=False, outcome=Outcome.FAILED, reason=Reason.CLUSTER_UNREACHABLE, message=message)
    unit.move_job(attempt.job, JobState.FAILED, Reason.CLUSTER_UNREACHABLE, message)


def write_off(unit: UnitOfWork, attempt: Attempt) -> None:
    """Close an attempt on an operator's order. If its cluster returns, the orphan sweep stops the attempt."""
    unit.move_attempt(attempt, Phase.CLOSED)
    if attempt.started_at and not attempt.finished_at:
        unit.note(attempt, finished_at=unit.now)  # Or it would be charged for ever.
    if attempt.is_current:
        fail(unit, attempt, Reason.LOST, f"Written off by {unit.actor}.")
