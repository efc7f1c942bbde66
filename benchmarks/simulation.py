"""Drives the product's planner on a clock of its own. The replay and the property tests share it."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from jobs.placement.cluster_state import ClusterState
from jobs.placement.forecast import running, stopping
from jobs.placement.planner import Plan, plan
from jobs.placement.snapshot import (
    Allocation,
    Backlog,
    ClusterView,
    Input,
    QueueView,
    Requirements,
    SchedulerState,
    Snapshot,
    Waiting,
)
from jobs.placement.strategies import decide

BATCH = 100
Policy = Callable[[Snapshot, Sequence[Backlog], int], Plan]


@dataclass
class Job:
    id: int
    requirements: Requirements
    duration: float
    queue: QueueView = field(default_factory=lambda: QueueView("default"))
    user: str = "someone"
    priority: int = 0
    arrives_at: float = 0
    dataset: tuple[str, int] | None = None  # Its name and size.
    grace: float = 30  # A victim takes all of it, and does no work in it.
    saves_every: float = 0  # With 0, it saves when it is warned.
    started_at: float | None = None  # For the first time.
    allocation: Allocation | None = None  # The latest.
    runs: list[tuple[float, float]] = field(default_factory=list)  # From when to when it held an allocation.
    done: float = 0  # Seconds of work that earlier runs have saved.


def strict_order(snapshot: Snapshot, backlogs: Sequence[Backlog], limit: int) -> Plan:
    """First in, first out: nothing passes a job that does not fit. It fits jobs to nodes as the product does."""
    state, result = ClusterState(snapshot, explains=False), Plan()
    for _, job, backlog in heapq.merge(*(_numbered(backlog) for backlog in backlogs)):
        allocation = decide(backlog, job, state).outcome
        if not isinstance(allocation, Allocation) or len(result.placed) == limit:
            break
        result.placed[job.id] = allocation
        state.place(job, allocation)
    return result


def _numbered(backlog: Backlog) -> Iterator[tuple[int, Waiting, Backlog]]:
    return ((job.id, job, backlog) for job in backlog.jobs)


class Simulation:
    """Copies take no time, and stay."""

    def __init__(self, clusters: Sequence[ClusterView], jobs: Sequence[Job], policy: Policy = plan) -> None:
        self.clusters, self.jobs, self.policy = clusters, {job.id: job for job in jobs}, policy
        self.now, self.bytes_moved = 0.0, 0
        self.copies: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
        self.running: dict[int, Allocation] = {}
        self._arrivals = sorted(jobs, key=lambda job: (job.arrives_at, job.id), reverse=True)
        self.lost_gpu_seconds = 0.0
        self._stopped: set[int] = set()
        self._preempts_at = inf
        self._backlogs: dict[str, dict[int, Job]] = {}
        self._keys: dict[int, str] = {}
        self._scheduler_state = SchedulerState()

    def run(self, until: float = float("inf")) -> "Simulation":
        for _ in self.passes():
            if self.now >= until:
                break
        return self

    def passes(self) -> Iterator[Plan]:
        """One whenever a job arrives or ends or can first be preempted, until none can."""
        while self._arrivals or self.running:
            ends = {job_id: self.jobs[job_id].runs[-1][1] for job_id in self.running}
            self.now = min([*ends.values(), self._preempts_at, *(job.arrives_at for job in self._arrivals[-1:])])
            for job_id in (job_id for job_id, end in ends.items() if end <= self.now):
                del self.running[job_id]
                if job_id in self._stopped:
                    self._stopped.remove(job_id)
                    self._arrivals.append(self.jobs[job_id])
            self._admit()
            while True:
                yield (decided := self._one_pass())
                if len(decided.placed) < BATCH:
                    break

    def snapshot(self) -> tuple[Snapshot, list[Backlog]]:
        backlogs = {
            scheduling_key: self._backlog(scheduling_key, jobs)
            for scheduling_key, jobs in self._backlogs.items()
            if jobs
        }
        queued = (self.jobs[each] for each in self._scheduler_state.holders if each not in self.running)
        holders = [(backlogs[self._keys[job.id]], self._waiting(job)) for job in queued]
        snapshot = Snapshot(self.clusters, list(self.running.values()), self.now, self._scheduler_state, holders)
        return snapshot, list(backlogs.values())

    def _admit(self) -> None:
        touched = set()
        while self._arrivals and self._arrivals[-1].arrives_at <= self.now:
            job = self._arrivals.pop()
            scheduling_key = self._keys[job.id] = f"{job.queue.name} {job.user} {job.requirements.scheduling_key(0, 0)}"
            self._backlogs.setdefault(scheduling_key, {})[job.id] = job
            touched.add(scheduling_key)
        for scheduling_key in touched:
            self._backlogs[scheduling_key] = dict(
                sorted(self._backlogs[scheduling_key].items(), key=lambda item: (-item[1].priority, item[0]))
            )

    def _backlog(self, scheduling_key: str, jobs: dict[int, Job]) -> Backlog:
        first = next(iter(jobs.values()))
        return Backlog(scheduling_key, first.queue, first.requirements, map(self._waiting, jobs.values()), first.user)

    def _waiting(self, job: Job) -> Waiting:
        inputs = [Input("dataset", *job.dataset, self.copies[job.dataset[0]])] if job.dataset else ()
        return Waiting(job.id, job.priority, job.requirements.time_limit, inputs)

    def _one_pass(self) -> Plan:
        decided = self.policy(*self.snapshot(), BATCH)
        self._scheduler_state, self._preempts_at = decided.scheduler_state, decided.preempts_at
        for job_id, allocation in decided.placed.items():
            job = self._backlogs[self._keys[job_id]].pop(job_id)
            job.runs.append((self.now, self.now + job.duration - job.done))
            job.started_at, job.allocation = job.runs[0][0], allocation
            backlog = Backlog("", job.queue, job.requirements)
            self.running[job_id] = running(allocation, backlog, self._waiting(job), self.now, job.grace)
            if job.dataset and allocation.cluster not in self.copies[job.dataset[0]]:
                self.copies[job.dataset[0]] |= {allocation.cluster}
                self.bytes_moved += job.dataset[1]
        for job_id in decided.victims:
            self._preempt(self.jobs[job_id])
        return decided

    def _preempt(self, job: Job) -> None:
        allocation = self.running[job.id] = stopping(self.running[job.id], self.now)
        start, end = job.runs[-1]
        worked, end = self.now - start, min(end, self.now + job.grace)
        saved = worked - worked % job.saves_every if job.saves_every else worked
        job.runs[-1], job.done = (start, end), job.done + saved
        self.lost_gpu_seconds += allocation.amounts["gpu"] * (end - start - saved)
        self._stopped.add(job.id)

    def gpu_seconds(self, until: float, queue: str | None = None) -> float:
        return sum(
            float(job.allocation.amounts["gpu"]) * max(min(end, until) - start, 0)
            for job in self.jobs.values()
            for start, end in job.runs
            if job.allocation and queue in (None, job.queue.name)
        )
