"""One bounded pass over the queue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import inf

from clusters.resources import DEVICE_VARIABLES
from jobs.placement import promises
from jobs.placement.cluster_state import ClusterState
from jobs.placement.fit import Fit
from jobs.placement.order import LOOK_AHEAD, Cursor, FairShareOrder
from jobs.placement.preemption import Preemption, Preemptor
from jobs.placement.reservations import Sooner, reserve
from jobs.placement.snapshot import Allocation, Backlog, Promise, SchedulerState, Snapshot, Stalled, Waiting
from jobs.placement.strategies import Decision, Wait, decide
from jobs.states import Reason

# To save moving this much, a job lets a later one like it have the room.
WORTH_WAITING_FOR = 100 << 20
# For how long a job gives way like that, or gives up its reservation to jobs of higher priority.
PATIENCE = 3600
_FORESEEN = 100
# How many jobs a pass tries in vain, beyond the first of each backlog.
SECOND_TRIES = 500
# How many times it may hold a later job against a cluster, in search of one whose data is there.
NEARER_LOOKS = 80_000
# How many running jobs it may consider in all, in search of victims.
VICTIM_LOOKS = 20_000


@dataclass
class Plan:
    placed: dict[int, Allocation] = field(default_factory=dict)  # By job id, in order.
    waits: dict[str, Wait] = field(default_factory=dict)  # By scheduling key.
    moves: dict[int, str] = field(default_factory=dict)  # By job id: the cluster that has room for it.
    victims: dict[int, int] = field(default_factory=dict)  # By the id of a job to stop: the job that it makes room for.
    preempts_at: float = inf  # When a job that waits for its victims' min_run can stop them.
    scheduler_state: SchedulerState = field(default_factory=SchedulerState)


def plan(snapshot: Snapshot, backlogs: Sequence[Backlog], limit: int) -> Plan:
    """Place up to `limit` jobs."""
    return _Pass(snapshot, ClusterState(snapshot, explains=False), limit).run(backlogs)


def foresee(
    snapshot: Snapshot, backlogs: Sequence[Backlog], backlog: Backlog, job: Waiting
) -> tuple[Decision, ClusterState]:
    """What a pass would decide for one job, in its turn or else after all others; and the room that it would leave."""
    state = ClusterState(snapshot)
    rehearsal = _Pass(snapshot, state, _FORESEEN)
    rehearsal.run(backlogs)
    return rehearsal.decisions.get(job.id) or decide(backlog, job, state), state


def state_with_reservations(snapshot: Snapshot) -> ClusterState:
    """The clusters' state, with room reserved for the jobs that held a reservation in the last pass."""
    state, promised = ClusterState(snapshot), {each.job: each for each in snapshot.scheduler_state.promises}
    for backlog, holder in snapshot.holders:
        decision = decide(backlog, holder, state)
        if room := promises.room(promised.get(holder.id), backlog, holder, decision, state):
            state.place(holder, room)
        else:
            _keep_room(backlog, holder, decision, state, {}, is_holder=True)
    return state


def _keep_room(
    backlog: Backlog, job: Waiting, decision: Decision, state: ClusterState, sooner: Sooner, *, is_holder: bool
) -> None:
    prospects = decision.prospects
    if prospects and isinstance(decision.outcome, Wait) and decision.outcome.reason == Reason.QUOTA:
        state.usage.obstacle(backlog, prospects[0].amounts, wait_for_it=True)
        # A job that already has reserved room keeps it while it waits for quota.
        if not is_holder:
            return
    reserve(job.id, prospects, state, sooner)


def _kind_of(backlog: Backlog) -> object:
    """Jobs of one kind may swap turns: they take as many accelerators or, without any, share a backlog."""
    devices = {kind: amount for kind, amount in backlog.requirements.resources.items() if kind in DEVICE_VARIABLES}
    return (backlog.owner, backlog.requirements.nodes, devices) if devices else backlog.scheduling_key


class _Pass:
    def __init__(self, snapshot: Snapshot, state: ClusterState, limit: int) -> None:
        self._snapshot, self._state, self._limit = snapshot, state, limit
        self.decisions: dict[int, Decision] = {}  # By job id.
        self._plan = Plan()
        self._cursors: list[Cursor] = []
        self._holders: list[int] = []
        self._outranked: list[int] = []
        self._preemptor = Preemptor(snapshot, state)
        self._promises: dict[int, Promise] = {}
        self._second_tries = self._nearer_looks = self._victim_looks = 0
        self._waiting_queues: set[str] = set()
        passed_over = snapshot.scheduler_state.passed_over
        self._passed_over = {job: since for job, since in passed_over.items() if snapshot.now - since < 7 * 86400}

    def run(self, backlogs: Sequence[Backlog]) -> Plan:
        usage, depth = self._state.usage, max(LOOK_AHEAD, self._limit)
        held = {job.id for _, job in self._snapshot.holders}
        self._cursors = [Cursor(backlog, held, depth) for backlog in backlogs]
        holders, still_waiting = self._keep_promises()
        self._look_elsewhere(each for each in self._snapshot.stalled if each.is_leaving)
        # Room that is kept for a borrower binds no job that is within its quota.
        borrowers = [each for each in holders if usage.would_borrow(each[0])]
        self._serve_holders([each for each in holders if each not in borrowers])
        for backlog, job, room in still_waiting:
            self._start_sooner(backlog, job, room)
        self._look_elsewhere(each for each in self._snapshot.stalled if not each.is_leaving)
        borrowers = [each for each in borrowers if not self._gives_way(*each, decide(*each, self._state))]
        for cursor in FairShareOrder(self._cursors, usage):
            if len(self._plan.placed) + len(self._promises) - len(still_waiting) >= self._limit:
                self._waiting_queues.add(cursor.backlog.queue.name)
                break
            while borrowers and usage.would_borrow(cursor.backlog):
                self._serve_holder(*borrowers.pop(0))
            self._take_turn(cursor)
        for backlog, job in borrowers:
            self._serve_holder(backlog, job)
        self._plan.scheduler_state = self._scheduler_state()
        return self._plan

    def _keep_promises(self) -> tuple[list[tuple[Backlog, Waiting]], list[tuple[Backlog, Waiting, Allocation]]]:
        """Returns the holders that have no promise, and the jobs that still wait for victims, with their room."""
        state, promised = self._state, {each.job: each for each in self._snapshot.scheduler_state.promises}
        still_waiting, broken = [], []
        for backlog, job in (each for each in self._snapshot.holders if each[1].id in promised):
            promise, decision = promised[job.id], decide(backlog, job, state)
            room = promises.room(promise, backlog, job, decision, state)
            if room and (victims := [each for each in promise.victims if each in self._preemptor.stopping]):
                self._wait_for(backlog, job, decision, replace(promise, victims=victims))
                still_waiting.append((backlog, job, room))
            elif room and (taken := promises.fulfilled(room, decision, state)):
                self._serve(backlog, job, taken)
            else:
                broken.append((backlog, job))
        # Only now, since their victims still count too.
        for _, job, room in still_waiting:
            state.place(job, room)
        for backlog, job in broken:
            self._serve(backlog, job, decide(backlog, job, state), is_holder=True, was_promised=True)
        return [each for each in self._snapshot.holders if each[1].id not in promised], still_waiting

    def _start_sooner(self, backlog: Backlog, job: Waiting, room: Allocation) -> None:
        """A job need not wait for its victims if other room has come free."""
        self._state.usage.add(room, -1)
        if (decision := decide(backlog, job, self._state)).starts_now:
            del self._promises[job.id]
            self._serve(backlog, job, decision)
        else:
            self._state.usage.add(room)

    def _serve_holders(self, holders: Iterable[tuple[Backlog, Waiting]]) -> None:
        for backlog, job in sorted(holders, key=lambda each: not self._is_overdue(each[1])):
            if not self._gives_way(backlog, job, decision := decide(backlog, job, self._state)):
                self._serve(backlog, job, decision, is_holder=True)

    def _serve_holder(self, backlog: Backlog, job: Waiting) -> None:
        self._serve(backlog, job, decide(backlog, job, self._state), is_holder=True)

    def _is_overdue(self, job: Waiting) -> bool:
        return self._state.now - self._passed_over.get(str(job.id), self._state.now) >= PATIENCE

    def _gives_way(self, backlog: Backlog, holder: Waiting, held: Decision) -> bool:
        """A holder that is outranked takes its turn like any other job."""
        if self._is_overdue(holder) or not any(self._outranks(each, backlog, holder, held) for each in self._cursors):
            return False
        self._cursors.append(Cursor(replace(backlog, jobs=[holder]), ()))
        self._passed_over.setdefault(str(holder.id), self._state.now)
        self._outranked.append(holder.id)
        return True

    def _outranks(self, rival: Cursor, backlog: Backlog, holder: Waiting, held: Decision) -> bool:
        """Whether the rival's first job has a higher priority in the same queue, and could use the reserved room."""
        if rival.backlog.queue.name != backlog.queue.name or not rival.head or rival.head.priority <= holder.priority:
            return False
        decision = decide(rival.backlog, rival.head, self._state)
        clusters = {verdict.cluster for verdict in held.awaited}
        if isinstance(decision.outcome, Allocation):
            return decision.outcome.cluster in clusters or bool(backlog.queue.quota or backlog.queue.user_quota)
        if decision.outcome.reason == Reason.QUOTA and not self._preemptor.candidates(rival.backlog, rival.head):
            return False
        return any(each.cluster in clusters for each in decision.awaited)

    def _take_turn(self, cursor: Cursor) -> None:
        job = cursor.head
        assert job
        decision = decide(cursor.backlog, job, self._state)
        if decision.extra_bytes >= WORTH_WAITING_FOR:
            cursor, job, decision = self._nearer_job(cursor, job) or (cursor, job, decision)
        cursor.remove(job)
        self._serve(cursor.backlog, job, decision)
        if isinstance(decision.outcome, Wait) and job.id not in self._promises:
            is_closed = decision.outcome.reason in (Reason.QUEUE_PAUSED, Reason.BUDGET)
            has_hope = decision.hope_within and not is_closed and self._second_tries < SECOND_TRIES
            self._second_tries += bool(has_hope)
            cursor.keep_within(decision.hope_within if has_hope else 0)

    def _nearer_job(self, first: Cursor, head: Waiting) -> tuple[Cursor, Waiting, Decision] | None:
        """A later job of the same kind as `head` that can start without moving much data."""
        now, kind = self._state.now, _kind_of(first.backlog)
        if self._is_overdue(head):
            return None
        kin = [each for each in self._cursors if each is not first and _kind_of(each.backlog) == kind]
        for cursor in [first, *kin]:
            for job in takewhile(lambda each: each.priority >= head.priority, cursor.jobs()):
                self._nearer_looks += len(self._state.clusters)
                if self._nearer_looks > NEARER_LOOKS:
                    return None
                decision = decide(cursor.backlog, job, self._state)
                if decision.starts_now and decision.extra_bytes < WORTH_WAITING_FOR:
                    self._passed_over.setdefault(str(head.id), now)
                    return cursor, job, decision
                if isinstance(decision.outcome, Wait) and not decision.hope_within:
                    break
        return None

    def _serve(
        self, backlog: Backlog, job: Waiting, decision: Decision, *, is_holder: bool = False, was_promised: bool = False
    ) -> None:
        state = self._state
        self.decisions[job.id] = decision
        if isinstance(wait := decision.outcome, Allocation):
            self._plan.placed[job.id] = wait
            self._passed_over.pop(str(job.id), None)
            state.place(job, wait)
            return
        if decision.awaited:
            self._waiting_queues.add(backlog.queue.name)
        for verdict in decision.awaited:
            if verdict.fit == Fit.RESERVED:
                state.reservations[verdict.cluster].has_mattered = True
        sooner: Sooner = {}
        if found := self._find_victims(backlog, job, decision, was_promised):
            if found.possible_at <= state.now:
                self._preempt(backlog, job, decision, found)
                return
            self._plan.preempts_at = min(self._plan.preempts_at, found.possible_at)
            sooner = {v.job: min(v.allocation.ends_at, found.possible_at + v.occupant.grace) for v in found.victims}
            wait = promises.waiting_for_min_run(wait, found)
            self.decisions[job.id] = replace(decision, outcome=wait)
        self._plan.waits.setdefault(backlog.scheduling_key, wait)
        _keep_room(backlog, job, decision, state, sooner, is_holder=is_holder)
        self._holders += [job.id] if is_holder else []

    def _find_victims(
        self, backlog: Backlog, job: Waiting, decision: Decision, was_promised: bool
    ) -> Preemption | None:
        if not decision.prospects or self._victim_looks > VICTIM_LOOKS:
            return None
        candidates = self._preemptor.candidates(backlog, job)
        self._victim_looks += len(candidates)
        return (
            self._preemptor.find(backlog, job, decision.prospects, candidates) if candidates or was_promised else None
        )

    def _preempt(self, backlog: Backlog, job: Waiting, decision: Decision, found: Preemption) -> None:
        for victim in found.victims:
            if not victim.occupant.is_stopping:
                self._plan.victims[victim.job] = job.id
                self._preemptor.stop(victim)
        promise = found.promise
        if kept := self._state.reservations.get(promise.cluster):
            kept.has_mattered = True
        self._wait_for(backlog, job, decision, promise)
        room = promises.room(promise, backlog, job, decision, self._state)
        assert room
        self._state.place(job, room)

    def _wait_for(self, backlog: Backlog, job: Waiting, decision: Decision, promise: Promise) -> None:
        self._promises[job.id], wait = promise, promises.waiting_for_victims(promise)
        self.decisions[job.id] = replace(decision, outcome=wait)
        self._plan.waits.setdefault(backlog.scheduling_key, wait)

    def _look_elsewhere(self, jobs: Iterable[Stalled]) -> None:
        """Find room elsewhere for stalled jobs. The room is kept until the job is queued again, and goes first."""
        state = self._state
        for stalled in jobs:
            state.usage.add(stalled.allocation, -1)
            decision = decide(stalled.backlog, stalled.job, state)
            state.usage.add(stalled.allocation)
            allocation, current = decision.outcome, stalled.allocation.cluster
            if decision.starts_now and isinstance(allocation, Allocation) and allocation.cluster != current:
                # Until the cancel is confirmed, its quota is held by the attempt that it has.
                state.place(stalled.job, replace(allocation, owner=None))
                if not stalled.is_leaving:
                    self._plan.moves[stalled.job.id] = allocation.cluster

    def _scheduler_state(self) -> SchedulerState:
        """A reservation is stored once it has affected another job. Until then, fair share alone decides."""
        state = self._state
        kept = list(state.reservations.values())
        # Earlier reservations are kept too, or a later one would overtake them in the next pass.
        while kept and not (kept[-1].has_mattered or kept[-1].job in self._holders):
            kept.pop()
        # A job that has given way stays a holder, so that it goes first once it is overdue.
        outranked = (job for job in self._outranked if job not in self._plan.placed)
        holders = dict.fromkeys([*self._promises, *(each.job for each in kept), *outranked])
        moving = [each.job.id for each in self._snapshot.stalled if each.is_leaving or each.job.id in self._plan.moves]
        # Use counts against nobody while nobody waits.
        shares = state.usage.shares(self._waiting_queues) if self._waiting_queues else {}
        promised = list(self._promises.values())
        return SchedulerState(state.now, shares, state.usage.history, [*moving, *holders], self._passed_over, promised)
