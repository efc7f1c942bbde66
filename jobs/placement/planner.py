"""One bounded pass over the queue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from clusters.resources import DEVICE_VARIABLES
from jobs.placement.fit import Fit
from jobs.placement.reservations import reserve
from jobs.placement.room import Room
from jobs.placement.snapshot import Grant, Line, Memory, Snapshot, Stalled, Waiting
from jobs.placement.strategies import Decision, Wait, decide
from jobs.placement.turns import LOOK_AHEAD, Cursor, Turns
from jobs.states import Reason

# To save moving this much, a job lets a later one like it have the room, but only for this long.
WORTH_WAITING_FOR = 100 << 20
PATIENCE = 3600
_FORESEEN = 100
# How many jobs a pass tries in vain, beyond the first of each line.
SECOND_TRIES = 500
# How many times it may hold a later job against a cluster, in search of one whose data is there.
NEARER_LOOKS = 80_000


@dataclass
class Plan:
    placed: dict[int, Grant] = field(default_factory=dict)  # By job id, in order.
    waits: dict[str, Wait] = field(default_factory=dict)  # By shape.
    moves: dict[int, str] = field(default_factory=dict)  # By job id: the cluster that has room for it.
    memory: Memory = field(default_factory=Memory)


def plan(snapshot: Snapshot, lines: Sequence[Line], limit: int) -> Plan:
    """Place up to `limit` jobs."""
    return _Pass(snapshot, Room(snapshot, explains=False), limit).run(lines)


def foresee(snapshot: Snapshot, lines: Sequence[Line], line: Line, job: Waiting) -> tuple[Decision, Room]:
    """What a pass would decide for one job, in its turn or else after all others; and the room that it would leave."""
    room = Room(snapshot)
    rehearsal = _Pass(snapshot, room, _FORESEEN)
    rehearsal.run(lines)
    return rehearsal.decisions.get(job.id) or decide(line, job, room), room


def room_with_reservations(snapshot: Snapshot) -> Room:
    """As the next pass would find it after the jobs that room is kept for."""
    room = Room(snapshot)
    for line, holder in snapshot.holders:
        _keep_room(line, holder, decide(line, holder, room), room, is_holder=True)
    return room


def _keep_room(line: Line, job: Waiting, decision: Decision, room: Room, *, is_holder: bool) -> None:
    prospects = [verdict.prospect for verdict in decision.awaited if verdict.prospect]
    if prospects and isinstance(decision.outcome, Wait) and decision.outcome.reason == Reason.QUOTA:
        room.usage.obstacle(line, prospects[0].amounts, wait_for_it=True)
        # Holding both, it cannot lose the one while it waits for the other.
        if not is_holder:
            return
    reserve(job.id, prospects, room)


def _kind_of(line: Line) -> object:
    """Jobs that take as many accelerators leave the same room behind. Without any, only a line's own jobs do."""
    devices = {kind: amount for kind, amount in line.demand.resources.items() if kind in DEVICE_VARIABLES}
    return (line.owner, line.demand.nodes, devices) if devices else line.shape


class _Pass:
    def __init__(self, snapshot: Snapshot, room: Room, limit: int) -> None:
        self._snapshot, self._room, self._limit = snapshot, room, limit
        self.decisions: dict[int, Decision] = {}  # By job id.
        self._plan = Plan()
        self._cursors: list[Cursor] = []
        self._holders: list[int] = []
        self._second_tries = self._nearer_looks = 0
        self._waiting_queues: set[str] = set()
        passed_over = snapshot.memory.passed_over
        self._passed_over = {job: since for job, since in passed_over.items() if snapshot.now - since < 7 * 86400}

    def run(self, lines: Sequence[Line]) -> Plan:
        self._look_elsewhere(each for each in self._snapshot.stalled if each.is_leaving)
        holders, depth = {job.id for _, job in self._snapshot.holders}, max(LOOK_AHEAD, self._limit)
        cursors = self._cursors = [Cursor(line, holders, depth) for line in lines]
        for line, job in self._snapshot.holders:
            decision = decide(line, job, self._room)
            if any(self._outranks(cursor, line, job, decision) for cursor in cursors):
                cursors.append(Cursor(Line(line.shape, line.queue, line.demand, [job], line.user), ()))
            else:
                self._serve(line, job, decision, is_holder=True)
        self._look_elsewhere(each for each in self._snapshot.stalled if not each.is_leaving)
        for cursor in Turns(cursors, self._room.usage):
            if len(self._plan.placed) >= self._limit:
                self._waiting_queues.add(cursor.line.queue.name)
                break
            self._take_turn(cursor)
        self._plan.memory = self._memory()
        return self._plan

    def _outranks(self, rival: Cursor, line: Line, holder: Waiting, held: Decision) -> bool:
        """Whether its head has a higher priority in the holder's queue, and a use for what the holder waits for."""
        if rival.line.queue.name != line.queue.name or not rival.head or rival.head.priority <= holder.priority:
            return False
        decision = decide(rival.line, rival.head, self._room)
        clusters = {verdict.cluster for verdict in held.awaited}
        if isinstance(decision.outcome, Grant):
            return decision.outcome.cluster in clusters or bool(line.queue.quota or line.queue.user_quota)
        return decision.outcome.reason != Reason.QUOTA and any(each.cluster in clusters for each in decision.awaited)

    def _take_turn(self, cursor: Cursor) -> None:
        job = cursor.head
        assert job
        decision = decide(cursor.line, job, self._room)
        if decision.extra_bytes >= WORTH_WAITING_FOR:
            cursor, job, decision = self._nearer_job(cursor, job) or (cursor, job, decision)
        cursor.remove(job)
        self._serve(cursor.line, job, decision)
        if isinstance(decision.outcome, Wait):
            has_hope = decision.hope_within and not cursor.line.queue.paused and self._second_tries < SECOND_TRIES
            self._second_tries += bool(has_hope)
            cursor.keep_within(decision.hope_within if has_hope else 0)

    def _nearer_job(self, first: Cursor, head: Waiting) -> tuple[Cursor, Waiting, Decision] | None:
        """One like the head, whose data is where the room is. The room is then used all the same."""
        now, kind = self._room.now, _kind_of(first.line)
        if now - self._passed_over.get(str(head.id), now) >= PATIENCE:
            return None
        kin = [each for each in self._cursors if each is not first and _kind_of(each.line) == kind]
        for cursor in [first, *kin]:
            for job in takewhile(lambda each: each.priority >= head.priority, cursor.jobs()):
                self._nearer_looks += len(self._room.clusters)
                if self._nearer_looks > NEARER_LOOKS:
                    return None
                decision = decide(cursor.line, job, self._room)
                if decision.starts_now and decision.extra_bytes < WORTH_WAITING_FOR:
                    self._passed_over.setdefault(str(head.id), now)
                    return cursor, job, decision
                if isinstance(decision.outcome, Wait) and not decision.hope_within:
                    break
        return None

    def _serve(self, line: Line, job: Waiting, decision: Decision, *, is_holder: bool = False) -> None:
        room = self._room
        self.decisions[job.id] = decision
        if isinstance(decision.outcome, Grant):
            self._plan.placed[job.id] = decision.outcome
            self._passed_over.pop(str(job.id), None)
            room.place(job, decision.outcome)
            return
        self._plan.waits.setdefault(line.shape, decision.outcome)
        if decision.awaited:
            self._waiting_queues.add(line.queue.name)
        for verdict in decision.awaited:
            if verdict.fit == Fit.RESERVED:
                room.reservations[verdict.cluster].has_mattered = True
        _keep_room(line, job, decision, room, is_holder=is_holder)
        self._holders += [job.id] if is_holder else []

    def _look_elsewhere(self, jobs: Iterable[Stalled]) -> None:
        """The room that one moves for stays its own until it is back in the queue, where it goes first."""
        room = self._room
        for stalled in jobs:
            room.usage.add(stalled.grant, -1)
            decision = decide(stalled.line, stalled.job, room)
            room.usage.add(stalled.grant)
            grant = decision.outcome
            if decision.starts_now and isinstance(grant, Grant) and grant.cluster != stalled.grant.cluster:
                # Until the cancel is confirmed, its quota is held by the attempt that it has.
                room.place(stalled.job, replace(grant, owner=None))
                if not stalled.is_leaving:
                    self._plan.moves[stalled.job.id] = grant.cluster

    def _memory(self) -> Memory:
        """A reservation is remembered once another job has felt it. Until then, fair share alone decides."""
        room = self._room
        kept = list(room.reservations.values())
        # With all those before it, or it would overtake them in the next pass.
        while kept and not (kept[-1].has_mattered or kept[-1].job in self._holders):
            kept.pop()
        holders = dict.fromkeys(each.job for each in kept)
        moving = [each.job.id for each in self._snapshot.stalled if each.is_leaving or each.job.id in self._plan.moves]
        # Use counts against nobody while nobody waits.
        shares = room.usage.shares(self._waiting_queues) if self._waiting_queues else {}
        return Memory(room.now, shares, room.usage.history, [*moving, *holders], self._passed_over)
