"""Warns, and then stops, jobs that leave their GPUs unused."""

from collections.abc import Sequence

from jcs_common.formats.quantities import format_duration
from jobs.models import Attempt, Meter
from jobs.states import Phase, StopIntent
from jobs.transitions import endings
from jobs.transitions.unit_of_work import UnitOfWork, attempts_transition
from jobs.warnings import WarningCode

# Parts of the timeout. The notice matters when the warning is late, as after a queue's timeout has been shortened.
_WARN_AFTER, _LEAST_NOTICE = 1 / 2, 1 / 4


def act_on(meters: Sequence[Meter]) -> None:
    """Takes meters whose fresh readings show unused GPUs."""
    timeouts = _timeouts([each.attempt_id for each in meters]) if meters else {}
    due = {each.attempt_id: each for each in meters if _is_due(each, timeouts.get(each.attempt_id))}
    if not due:
        return
    with attempts_transition(due, [Phase.RUNNING]) as (unit, attempts):
        for attempt in attempts:
            meter, timeout = due[attempt.pk], timeouts[attempt.pk]
            if meter.warned_after is None:
                _warn(unit, attempt, meter, timeout)
            else:
                message = f"It left its GPUs unused for {format_duration(timeout)}, which is its idle_gpu_timeout."
                endings.stop(unit, attempt, StopIntent.IDLE, message)


def _timeouts(ids: Sequence[int]) -> dict[int, int]:
    """The shorter of the job's and its queue's. A service's instances wait for requests, and have their own scaling."""
    fields = "job__run_spec__listens", "job__run_spec__idle_gpu_timeout", "job__queue__idle_gpu_timeout"
    rows = Attempt.objects.filter(pk__in=ids).values_list("pk", *fields)
    return {pk: min(filter(None, limits)) for pk, listens, *limits in rows if any(limits) and not listens}


def _is_due(meter: Meter, timeout: int | None) -> bool:
    if not timeout:
        return False
    if meter.warned_after is None:
        return meter.idle_seconds >= timeout * _WARN_AFTER
    return meter.idle_seconds >= _stops_after(meter.warned_after, timeout)


def _stops_after(warned_after: float, timeout: int) -> float:
    return max(timeout, warned_after + timeout * _LEAST_NOTICE)


def _warn(unit: UnitOfWork, attempt: Attempt, meter: Meter, timeout: int) -> None:
    if not Meter.objects.filter(pk=meter.pk, warned_after=None).update(warned_after=meter.idle_seconds):
        return
    idle, left = meter.idle_seconds, _stops_after(meter.idle_seconds, timeout) - meter.idle_seconds
    message = (
        f"Attempt {attempt.number} left its GPUs unused for {format_duration(max(round(idle), 1))}. With an"
        f" idle_gpu_timeout of {format_duration(timeout)}, it is stopped unless it uses them within"
        f" {format_duration(max(round(left), 1))}. Do work that needs no GPU in a job without one."
    )
    unit.warn(attempt.job, WarningCode.IDLE_GPU, message)
    unit.announce(attempt.job, "idle_warning", message)
