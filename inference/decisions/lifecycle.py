"""The next state of one instance, from its job, its health checks and the gateways."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from inference.states import ACTIVE, InstanceState, Intent
from jcs_common.formats.quantities import format_duration

FAILURES_UNTIL_UNHEALTHY = 3
_LAST_CALL = 10  # Seconds before the time limit's stop signal, for requests to finish in.
_SPARE_FOR_REPLACING = 120


@dataclass(frozen=True)
class Policy:
    start_timeout: int
    drain_timeout: int
    replace_after: int  # How long an instance may be unhealthy, or its cluster lost.
    waits_for_cluster: bool = False


@dataclass(frozen=True)
class Seen:
    state: InstanceState
    intent: Intent = Intent.RUN
    state_since: float = 0
    launched_at: float = 0
    job_ending: str = ""  # How its job ended, if it has.
    running_since: float | None = None
    warned_at: float | None = None  # When the time limit's stop signal comes.
    lost_for: float | None = None  # Seconds since its cluster last reported on it; None unless contact is lost.
    passed_at: float | None = None  # When its present attempt first passed a check.
    failures: int = 0  # Failed checks in a row.
    failing_for: float = 0  # From the first failed check to the latest, so JCS's own downtime does not count.
    health_message: str = ""
    is_let_go: bool = False  # Since it began to drain, every live gateway has stopped using it.


class Move(NamedTuple):
    state: InstanceState
    intent: Intent
    failure: str = ""


def advance(seen: Seen, policy: Policy, now: float) -> Move:
    state, intent = seen.state, seen.intent
    if state == InstanceState.STOPPED:
        return Move(InstanceState.ENDED if intent == Intent.END else state, intent)
    if seen.job_ending:
        if intent == Intent.RUN:
            return Move(InstanceState.FAILED, Intent.FAIL, seen.job_ending)
        ends = {Intent.END: InstanceState.ENDED, Intent.FAIL: InstanceState.FAILED}
        return Move(ends.get(intent, InstanceState.STOPPED), intent)
    if state == InstanceState.DRAINING:
        # A failing instance gets a shorter drain: it may only be busy, but it may never answer.
        limit = min(policy.drain_timeout, 10 * policy.replace_after if intent == Intent.FAIL else inf)
        is_over = seen.is_let_go or now - seen.state_since > limit
        return Move(InstanceState.STOPPING if is_over else state, intent)
    if state not in ACTIVE:
        return Move(state, intent)
    if intent != Intent.RUN:
        return leave(seen, intent)
    if failure := _failure(seen, policy):
        return leave(seen, Intent.FAIL)._replace(failure=failure)
    if seen.passed_at is None:
        return Move(InstanceState.STARTING, intent)
    if seen.warned_at and seen.running_since and now > seen.warned_at - min(_LAST_CALL, _life(seen) / 10):
        return leave(seen, Intent.END)
    return Move(InstanceState.UNHEALTHY if seen.failures >= FAILURES_UNTIL_UNHEALTHY else InstanceState.READY, intent)


def leave(seen: Seen, intent: Intent) -> Move:
    """Take an instance out of service. One that never passed a check has no requests, so it skips draining."""
    return Move(InstanceState.STOPPING if seen.passed_at is None else InstanceState.DRAINING, intent)


def is_expiring(seen: Seen, now: float) -> bool:
    """Whether to start a replacement before the time limit.

    The replacement is allowed twice as long to get ready as this instance took.
    """
    if seen.warned_at is None or seen.passed_at is None:
        return False
    lead = 2 * (seen.passed_at - seen.launched_at) + _SPARE_FOR_REPLACING
    return now > seen.warned_at - min(lead, (seen.warned_at - seen.passed_at) / 2)


def _life(seen: Seen) -> float:
    return (seen.warned_at or 0) - (seen.running_since or 0)


def _failure(seen: Seen, policy: Policy) -> str:
    if seen.lost_for is not None and policy.waits_for_cluster:
        return ""
    if seen.passed_at is not None:
        is_dead = seen.failures >= FAILURES_UNTIL_UNHEALTHY and seen.failing_for >= policy.replace_after
        return f"It failed its health checks. {seen.health_message}" if is_dead else ""
    if seen.lost_for is not None and seen.lost_for >= policy.replace_after:
        return "Its cluster went out of reach before it was ready."
    if seen.running_since is not None and seen.failing_for >= policy.start_timeout:
        limit = format_duration(policy.start_timeout)
        return f"It was not ready within its start_timeout of {limit}. {seen.health_message}"
    return ""
