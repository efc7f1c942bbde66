"""Whether a failed attempt is followed by another, when, and where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from jcs_common.runtime.backoff import backoff
from jobs.states import Reason

FAULTS = frozenset({Reason.LOST, Reason.PREEMPTED, Reason.REJECTED, Reason.STAGING_FAILED, Reason.CLUSTER_UNREACHABLE})
# Running to the limit or being stopped says nothing against a cluster.
_BLAMELESS = frozenset({Reason.TIME_LIMIT, Reason.PREEMPTED, Reason.CANCELLED})
QUICK_FAILURE = timedelta(minutes=1)
LONGEST_DELAY = 300


@dataclass(frozen=True)
class Budget:
    allowed: int
    used: int


@dataclass(frozen=True)
class Retry:
    is_fault: bool  # Which budget pays: the infrastructure's, or the user's.
    delay: timedelta


def decide(reason: Reason, retry_on: Collection[str], own: Budget, faults: Budget, first_delay: float) -> Retry | None:
    is_fault = reason in FAULTS and faults.used < faults.allowed
    if not is_fault and not (reason in retry_on and own.used < own.allowed):
        return None
    if reason == Reason.TIME_LIMIT:
        return Retry(False, timedelta())
    return Retry(is_fault, backoff((faults if is_fault else own).used + 1, first_delay, LONGEST_DELAY))


@dataclass(frozen=True)
class Past:
    """An attempt that did not succeed."""

    cluster: str
    reason: str
    ran_for: timedelta
    left_checkpoint: bool

    @property
    def failed_quickly(self) -> bool:
        return self.ran_for < QUICK_FAILURE and self.reason not in _BLAMELESS


def next_place(history: Sequence[Past]) -> tuple[str, tuple[str, ...]]:
    """The cluster with the checkpoint, and those to avoid, after these attempts (oldest first).

    A checkpoint is worth one quick failure on its cluster, but not two in a row.
    """
    streak: list[str] = []
    for past in reversed(history):
        if not past.failed_quickly:
            break
        streak.append(past.cluster)
    prefer = next((past.cluster for past in reversed(history) if past.left_checkpoint), "")
    forgiven = {prefer} if streak.count(prefer) < 2 else set()
    return prefer, tuple(sorted(set(streak) - forgiven))
