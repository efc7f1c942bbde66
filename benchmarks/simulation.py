"""Drives the product's planner on a clock of its own. The replay and the property tests share it."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from jobs.placement.planner import Plan, plan
from jobs.placement.room import Room
from jobs.placement.snapshot import (
    ClusterView,
    Demand,
    Grant,
    Input,
    Line,
    Memory,
    Progress,
    QueueView,
    Snapshot,
    Waiting,
)
from jobs.placement.strategies import decide

BATCH = 100
Policy = Callable[[Snapshot, Sequence[Line], int], Plan]


@dataclass
class Job:
    id: int
    demand: Demand
    duration: float
    queue: QueueView = field(default_factory=lambda: QueueView("default"))
    user: str = "someone"
    priority: int = 0
    arrives_at: float = 0
    dataset: tuple[str, int] | None = None  # Its name and size.
    started_at: float | None = None
    grant: Grant | None = None


def strict_order(snapshot: Snapshot, lines: Sequence[Line], limit: int) -> Plan:
    """First in, first out: nothing passes a job that does not fit. It fits jobs to nodes as the product does."""
    room, result = Room(snapshot, explains=False), Plan()
    for _, job, line in heapq.merge(*(_numbered(line) for line in lines)):
        grant = decide(line, job, room).outcome
        if not isinstance(grant, Grant) or len(result.placed) == limit:
            break
        result.placed[job.id] = grant
        room.place(job, grant)
    return result


def _numbered(line: Line) -> Iterator[tuple[int, Waiting, Line]]:
    return ((job.id, job, line) for job in line.jobs)


class Simulation:
    """Copies take no time, and stay."""

    def __init__(self, clusters: Sequence[ClusterView], jobs: Sequence[Job], policy: Policy = plan) -> None:
        self.clusters, self.jobs, self.policy = clusters, {job.id: job for job in jobs}, policy
        self.now, self.bytes_moved = 0.0, 0
        self.copies: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self.running: dict[int, Grant] = {}
        self._arrivals = sorted(jobs, key=lambda job: (job.arrives_at, job.id), reverse=True)
        self._ends: list[tuple[float, int]] = []
        self._lines: dict[str, dict[int, Job]] = {}
        self._shapes: dict[int, str] = {}
        self._memory = Memory()

    def run(self, until: float = float("inf")) -> "Simulation":
        for _ in self.passes():
            if self.now >= until:
                break
        return self

    def passes(self) -> Iterator[Plan]:
        """One whenever a job arrives or ends, until none can."""
        while self._arrivals or self._ends:
            upcoming = [self._ends[0][0]] if self._ends else []
            self.now = min(upcoming + [job.arrives_at for job in self._arrivals[-1:]])
            while self._ends and self._ends[0][0] <= self.now:
                del self.running[heapq.heappop(self._ends)[1]]
            self._admit()
            while True:
                yield (decided := self._one_pass())
                if len(decided.placed) < BATCH:
                    break

    def snapshot(self) -> tuple[Snapshot, list[Line]]:
        lines = {shape: self._line(shape, jobs) for shape, jobs in self._lines.items() if jobs}
        queued = (self.jobs[each] for each in self._memory.holders if self.jobs[each].grant is None)
        holders = [(lines[self._shapes[job.id]], self._waiting(job)) for job in queued]
        snapshot = Snapshot(self.clusters, list(self.running.values()), self.now, self._memory, holders)
        return snapshot, list(lines.values())

    def _admit(self) -> None:
        touched = set()
        while self._arrivals and self._arrivals[-1].arrives_at <= self.now:
            job = self._arrivals.pop()
            shape = self._shapes[job.id] = f"{job.queue.name} {job.user} {job.demand.shape(0, 0)}"
            self._lines.setdefault(shape, {})[job.id] = job
            touched.add(shape)
        for shape in touched:
            self._lines[shape] = dict(sorted(self._lines[shape].items(), key=lambda item: (-item[1].priority, item[0])))

    def _line(self, shape: str, jobs: dict[int, Job]) -> Line:
        first = next(iter(jobs.values()))
        return Line(shape, first.queue, first.demand, map(self._waiting, jobs.values()), first.user)

    def _waiting(self, job: Job) -> Waiting:
        inputs = [Input("dataset", *job.dataset, self.copies[job.dataset[0]])] if job.dataset else ()
        return Waiting(job.id, job.priority, job.demand.time_limit, inputs)

    def _one_pass(self) -> Plan:
        decided = self.policy(*self.snapshot(), BATCH)
        self._memory = decided.memory
        for job_id, grant in decided.placed.items():
            job = self._lines[self._shapes[job_id]].pop(job_id)
            job.started_at, job.grant = self.now, grant
            self.running[job_id] = replace(grant, progress=Progress.RUNNING)
            heapq.heappush(self._ends, (self.now + job.duration, job_id))
            if job.dataset and grant.cluster not in self.copies[job.dataset[0]]:
                self.copies[job.dataset[0]] |= {grant.cluster}
                self.bytes_moved += job.dataset[1]
        return decided

    def gpu_seconds(self, until: float, queue: str | None = None) -> float:
        return sum(
            job.grant.amounts["gpu"] * max(min(job.started_at + job.duration, until) - job.started_at, 0)
            for job in self.jobs.values()
            if job.grant and job.started_at is not None and queue in (None, job.queue.name)
        )
