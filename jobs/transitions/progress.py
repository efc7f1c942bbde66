"""What news from a cluster means for an attempt."""

import signal
from datetime import datetime, timedelta
from typing import NamedTuple

from clusters.drivers.base import Cause, Observation, Ref, Status
from jcs_common.db.database import after_commit
from jcs_common.formats.quantities import describe_size
from jcs_common.runtime.backoff import backoff
from jobs import celery_tasks, readings
from jobs.models import Attempt
from jobs.states import JobState, Outcome, Phase, Reason
from jobs.transitions import checkpointing, endings, surprises
from jobs.transitions.unit_of_work import UnitOfWork
from storage import copies
from storage.environments import builds
from storage.models import Copy, Version

_FAILURES: dict[Cause, tuple[Reason, str]] = {
    Cause.EXITED: (Reason.EXIT_CODE, "The command exited with code {code}."),
    Cause.SETUP_FAILED: (Reason.EXIT_CODE, "The setup ended with exit code {code}, before the command ran."),
    Cause.TIME_LIMIT: (Reason.TIME_LIMIT, "It reached its time limit."),
    Cause.OUT_OF_MEMORY: (Reason.OUT_OF_MEMORY, "It ran out of memory."),
    Cause.CANCELLED: (Reason.PREEMPTED, "It was stopped on {cluster}, from outside JCS."),
    Cause.PREEMPTED: (Reason.PREEMPTED, "It was evicted from {cluster}."),
    Cause.IMAGE_UNAVAILABLE: (Reason.IMAGE_UNAVAILABLE, "Its image could not be started on {cluster}."),
    Cause.ENVIRONMENT_UNUSABLE: (Reason.STAGING_FAILED, "Its environment does not run on its node; its log says why."),
    Cause.REJECTED: (Reason.REJECTED, "{cluster} refused it."),
    Cause.INPUT_MISSING: (Reason.STAGING_FAILED, "An input, or part of one, had vanished from {cluster}: {inputs}."),
    Cause.START_FAILED: (Reason.STAGING_FAILED, "It could not be started on {cluster}; its log may say why."),
    Cause.LOST: (Reason.LOST, "It vanished from {cluster} without leaving a result."),
}


class Known(NamedTuple):
    """The fields of an attempt that show whether a poll brought news. Loading whole models would cost far more."""

    pk: int
    phase: Phase
    silent_since: datetime | None
    message: str  # The job's message, not the attempt's.
    ref: Ref


def is_news(known: Known, seen: Observation) -> bool:
    if seen.status in (Status.FINISHED, Status.ABSENT) or (seen.status == Status.UNKNOWN) != bool(known.silent_since):
        return True
    if seen.status == Status.RUNNING:
        return known.phase == Phase.PENDING
    return seen.status == Status.QUEUED and known.phase == Phase.PENDING and seen.message != known.message


def observe(unit: UnitOfWork, attempt: Attempt, seen: Observation) -> None:
    """Apply what a submit or a poll saw. Callers pass ABSENT only once the attempt can no longer start."""
    _note_silence(unit, attempt, seen)
    if seen.status == Status.UNKNOWN:
        return
    if seen.status == Status.ABSENT:
        seen = Observation(Status.FINISHED, cause=Cause.LOST)
    unit.note(attempt, handle=seen.handle or attempt.handle, ran_on=seen.nodes or attempt.ran_on)
    if seen.status == Status.QUEUED:
        if attempt.phase == Phase.SUBMITTING:
            unit.advance(attempt, Phase.PENDING, message=seen.message)
        elif attempt.phase == Phase.PENDING:
            unit.note(attempt.job, message=seen.message)
        return
    if seen.status == Status.RUNNING or seen.started_ago is not None:
        if attempt.started_at is None and attempt.number > 1:
            unit.defer(_at_restart, attempt)
        if attempt.started_at is None or seen.started_ago is not None:
            unit.note(attempt, started_at=_moment(unit, seen.started_ago, attempt.submitted_at))
        if attempt.phase in (Phase.SUBMITTING, Phase.PENDING):
            unit.advance(attempt, Phase.RUNNING)
    if seen.status == Status.FINISHED:
        _finish(unit, attempt, seen)


def _at_restart(unit: UnitOfWork, attempts: list[Attempt]) -> None:
    """These attempts have started, and none is its job's first."""
    for attempt in (each for each in attempts if each.is_current and each.phase != Phase.STOPPING):
        unit.load_spec(attempt.job)
        if attempt.job.get_requirements().move_to:
            endings.set_requirements(unit, attempt.job, move_to="")
    surprises.at_start(unit, attempts)
    checkpointing.supersede_folders(unit, attempts)


def _note_silence(unit: UnitOfWork, attempt: Attempt, seen: Observation) -> None:
    """An attempt is silent when its cluster answers but has no word of it, as when one SSH host is down."""
    is_silent = seen.status == Status.UNKNOWN
    if is_silent == bool(attempt.silent_since):
        return
    unit.note(attempt, silent_since=unit.now if is_silent else None)
    if is_silent:
        unit.enqueue(celery_tasks.SYNC, attempt)
    if attempt.is_current and attempt.phase != Phase.STOPPING:
        message = f"{attempt.cluster_name} cannot say how it is doing. {seen.message}".strip() if is_silent else ""
        unit.note(attempt.job, reason=Reason.CLUSTER_UNREACHABLE if is_silent else "", message=message)


def _moment(unit: UnitOfWork, ago: float | None, earliest: datetime | None) -> datetime:
    moment = unit.now - timedelta(seconds=ago or 0)
    return max(moment, earliest or moment)


def _finish(unit: UnitOfWork, attempt: Attempt, seen: Observation) -> None:
    finished_at = _moment(unit, seen.finished_ago, attempt.started_at or attempt.submitted_at)
    unit.note(attempt, exit_code=seen.exit_code, finished_at=finished_at, left_checkpoint=seen.left_checkpoint)
    unit.note(attempt, checkpoint_size=seen.checkpoint_size)
    is_out_of_memory = seen.cause == Cause.OUT_OF_MEMORY
    if seen.usage:
        unit.note(attempt, **readings.totals(seen.usage, attempt.gpu_share, ran_out_of_memory=is_out_of_memory))
    unit.move_attempt(attempt, Phase.RETURNING)
    if seen.notes:
        surprises.at_end(unit, attempt, seen.notes)
    if seen.cause == Cause.INPUT_MISSING:
        unit.defer(_mark_inputs_unverified, attempt)
    if seen.cause == Cause.ENVIRONMENT_UNUSABLE and attempt.build_id:
        after_commit(builds.retire, [attempt.build_id])  # Its lock comes before tasks' locks.
    if not attempt.is_current:
        return
    if seen.cause == Cause.EXITED and seen.exit_code == 0:
        unit.note(attempt, reason="", message="", preempted_by=None)
        unit.move_job(attempt.job, JobState.RETURNING)
        return
    unit.load_spec(attempt.job)
    reason, template = _FAILURES[seen.cause or Cause.LOST]
    code, inputs = _describe_exit(seen.exit_code), _describe_inputs(attempt)
    message = template.format(code=code, cluster=attempt.cluster_name, inputs=inputs)
    if is_out_of_memory and (peak := attempt.usage["peak_memory"]):
        granted = f", and it asked for {describe_size(attempt.memory)}" if attempt.memory else ""
        message += f" Its peak was {describe_size(peak)}{granted}."
    endings.fail(unit, attempt, reason, f"{message} {seen.message}".strip())


def _mark_inputs_unverified(_: UnitOfWork, attempts: list[Attempt]) -> None:
    copies.mark_unverified(Copy.objects.filter(attempts__in=attempts).values_list("pk", flat=True))


def _describe_inputs(attempt: Attempt) -> str:
    places = {attempt.input_versions[name]: where for name, where in attempt.inputs.items()}
    places |= attempt.job.get_run_spec().paths.get(attempt.cluster_name, {})
    names = [f"{name} at {where}" if where.startswith("/") else name for name, where in places.items()]
    return " or ".join([*names, "its environment"] if attempt.build_id else names)


def _describe_exit(code: int | None) -> str:
    names = {128 + each.value: each.name for each in signal.Signals} | {126: "cannot be run", 127: "not found"}
    return f"{code} ({names[code]})" if code in names else str(code)


def succeed(unit: UnitOfWork, attempt: Attempt, output: Version | None) -> None:
    unit.note(attempt, is_current=False, outcome=Outcome.SUCCEEDED)
    unit.move_job(attempt.job, JobState.SUCCEEDED, output=output)
    if attempt.notes:
        surprises.at_success(unit, attempt, output)


def postpone(unit: UnitOfWork, attempt: Attempt, reason: Reason, message: str) -> None:
    """A step failed for this attempt. It stays in its phase, and the step runs again later."""
    failures = attempt.failures + 1
    # A return that keeps failing by itself may move the whole output each time.
    is_costly = attempt.phase == Phase.RETURNING and reason == Reason.DELAYED and attempt.bytes_total
    longest = 600 if attempt.phase == Phase.CLEANING or is_costly else 15
    unit.note(attempt, failures=failures, lease_token=None, due_at=unit.now + backoff(failures, longest=longest))
    if attempt.is_current and attempt.phase != Phase.STOPPING:
        unit.note(attempt.job, reason=reason, message=message)
    elif attempt.is_fetching:
        unit.note(attempt, fetch_message=message)
