"""When a queued job will start, if every job runs to its time limit and no other is submitted.

The planner is run ahead in time, from one end to the next.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from jobs.placement.planner import Plan, plan
from jobs.placement.snapshot import Allocation, Backlog, Occupant, Progress, Snapshot, Waiting

_BATCH = 100
# A pass costs about as much as it has allocations, nodes, and backlogs times clusters.
_EFFORT, _FEWEST_PASSES, _MOST_PASSES = 40_000, 3, 300
_HORIZON = 100 * 365 * 86400  # Long limits in a long queue could add up to more than a date can hold.


@dataclass(frozen=True)
class Estimate:
    starts_at: float | None
    basis: str


class _Remaining:
    """A backlog's jobs that have not started. They can be read again and again, but are fetched once."""

    def __init__(self, backlog: Backlog, placed: Container[int]) -> None:
        self.backlog, self.read = backlog, dict[int, Waiting]()
        self._unread = (job for job in backlog.jobs if job.id not in placed)  # A holder can start before it is read.

    def __iter__(self) -> Iterator[Waiting]:
        yield from list(self.read.values())
        for job in self._unread:
            yield self.read.setdefault(job.id, job)


def forecast(snapshot: Snapshot, backlogs: Sequence[Backlog], job: int, queue: str, position: int) -> Estimate:
    """`position` is the job's in its queue, from 1."""
    found = _estimate(snapshot, backlogs, job, queue, position)
    is_too_far = found.starts_at and found.starts_at > snapshot.now + _HORIZON
    return Estimate(None, "The time limits ahead of it add up to over a century.") if is_too_far else found


def _estimate(snapshot: Snapshot, backlogs: Sequence[Backlog], job: int, queue: str, position: int) -> Estimate:
    began, ahead = snapshot.now, _Forecast(snapshot, backlogs)
    size = len(snapshot.allocations) + sum(len(each.nodes or ()) + len(backlogs) for each in snapshot.clusters)
    for _ in range(min(max(_EFFORT // (size + 1), _FEWEST_PASSES), _MOST_PASSES)):
        if job in (decided := ahead.run_pass()).placed:
            return Estimate(ahead.snapshot.now, "If the jobs ahead of it run to their time limits, and no others come.")
        if len(decided.placed) < _BATCH and not ahead.skip_to_next_change(decided.preempts_at):
            return Estimate(None, "It waits for jobs that have no time limit.")
    if not (started := [*ahead.started.values()].count(queue)) or ahead.snapshot.now == began:
        return Estimate(None, "Too many jobs must end before it can start.")
    starts_at = began + (ahead.snapshot.now - began) * max(position / started, 1)
    return Estimate(starts_at, f"Roughly, from how fast its queue moves: {position - 1:,} jobs are ahead of it.")


class _Forecast:
    def __init__(self, snapshot: Snapshot, backlogs: Sequence[Backlog]) -> None:
        self.snapshot = replace(snapshot, stalled=(), pinned={})
        self.started: dict[int, str] = {}  # The queue of each job that has.
        self._remaining = [_Remaining(backlog, self.started) for backlog in backlogs]

    def run_pass(self) -> Plan:
        now, backlogs = self.snapshot.now, [replace(each.backlog, jobs=each) for each in self._remaining]
        decided = plan(self.snapshot, backlogs, _BATCH)
        known = {job.id: (backlog, job) for backlog, job in self.snapshot.holders}
        known |= {job.id: (each.backlog, job) for each in self._remaining for job in each.read.values()}
        allocations = [
            stopping(each, now) if each.occupant and each.occupant.job in decided.victims else each
            for each in self.snapshot.allocations
        ]
        allocations += [running(each, *known[job], now) for job, each in decided.placed.items()]
        self.started |= {job: known[job][0].queue.name for job in decided.placed}
        for each in self._remaining:
            each.read = {job: waiting for job, waiting in each.read.items() if job not in decided.placed}
        state = decided.scheduler_state
        holders = [known[job] for job in state.holders if job not in decided.placed]
        self.snapshot = replace(self.snapshot, allocations=allocations, scheduler_state=state, holders=holders)
        return decided

    def skip_to_next_change(self, latest: float) -> bool:
        """To when an attempt next ends, or else to `latest`. False if that is never."""
        now, allocations = self.snapshot.now, self.snapshot.allocations
        ends = (max(end, now) for each in allocations for end in (each.ends_at, *each.twins))
        if (then := min([*ends, latest])) == inf:
            return False
        left = ((each, [end for end in (each.ends_at, *each.twins) if end > then]) for each in allocations)
        allocations = [replace(each, ends_at=ends[0], twins=ends[1:]) for each, ends in left if ends]
        self.snapshot = replace(self.snapshot, now=then, allocations=allocations)
        return True


def running(allocation: Allocation, backlog: Backlog, job: Waiting, now: float, grace: float = 0) -> Allocation:
    """As later snapshots would have an allocation that has just been handed out."""
    occupant = Occupant(job.id, backlog.queue, job.priority, now, grace=grace) if allocation.preemptible else None
    return replace(allocation, progress=Progress.RUNNING, occupant=occupant)


def stopping(allocation: Allocation, now: float) -> Allocation:
    """As later snapshots would have a victim that takes all of its grace."""
    assert allocation.occupant
    ends_at = min(allocation.ends_at, now + allocation.occupant.grace)
    return replace(allocation, ends_at=ends_at, occupant=replace(allocation.occupant, is_stopping=True))
