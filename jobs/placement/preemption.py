"""Whom to stop so that a blocked job can start. The whole placement is tried first, so nobody is stopped in vain."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import inf

from clusters.resources import DEVICE_VARIABLES, Node
from jobs.placement import nodes as on_nodes
from jobs.placement.cluster_state import ClusterState, NodeAllocation, within, without
from jobs.placement.fairness import Limit, limits_of
from jobs.placement.fit import Prospect, ends_at
from jobs.placement.snapshot import (
    Allocation,
    Backlog,
    Occupant,
    Owner,
    Progress,
    Promise,
    QueueView,
    Snapshot,
    Waiting,
)


@dataclass(eq=False)
class Victim:
    allocation: Allocation
    occupant: Occupant
    lost: float  # The work that stopping it may lose: seconds, times its accelerators or else its CPUs.

    @property
    def job(self) -> int:
        return self.occupant.job

    def counts_for(self, limit: Limit) -> int:
        is_owned = limit.owner in (self.allocation.owner, Owner(self.occupant.queue.name))
        is_counted = is_owned and not (limit.is_firm and self.allocation.preemptible)
        return self.allocation.amounts[limit.resource] if is_counted else 0


@dataclass(frozen=True)
class Preemption:
    promise: Promise
    victims: Sequence[Victim]  # Some may be stopping already.

    @property
    def possible_at(self) -> float:
        return max(each.occupant.safe_until for each in self.victims)


class Preemptor:
    """Finds victims for the jobs of one pass."""

    def __init__(self, snapshot: Snapshot, state: ClusterState) -> None:
        self._state = state
        self.stopping: dict[int, Victim] = {}
        self._running: defaultdict[str, list[Victim]] = defaultdict(list)  # By queue, lowest priority first.
        self._leaving: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By queue: what `stopping` holds.
        for allocation in snapshot.allocations:
            if occupant := allocation.occupant:
                victim = Victim(allocation, occupant, _lost(allocation, occupant, state.now))
                if occupant.is_stopping:
                    self._leave(victim)
                else:
                    self._running[occupant.queue.name].append(victim)
        for victims in self._running.values():
            victims.sort(key=lambda each: each.occupant.priority)

    def stop(self, victim: Victim) -> None:
        self._running[victim.occupant.queue.name].remove(victim)
        victim.occupant, victim.lost = replace(victim.occupant, is_stopping=True), 0
        self._leave(victim)

    def candidates(self, backlog: Backlog, job: Waiting) -> list[Victim]:
        """The running jobs that the job may have a right to stop."""
        if not self._running:
            return []
        # A service is not preemptible, so it cannot take turns with a job of its own priority.
        below = job.priority + backlog.requirements.is_service
        found = list(takewhile(lambda each: each.occupant.priority < below, self._running.get(backlog.queue.name, ())))
        excess = self._borrowed(backlog.queue)
        if found or not any(backlog.amounts.get(name) for name in excess):
            for queue, victims in self._running.items():
                if queue != backlog.queue.name and victims and (borrowed := self._borrowed(victims[0].occupant.queue)):
                    found += [each for each in victims if any(each.allocation.amounts[name] for name in borrowed)]
        return found

    def find(
        self, backlog: Backlog, job: Waiting, prospects: Iterable[Prospect], candidates: Sequence[Victim]
    ) -> Preemption | None:
        """The cheapest way to make room. Jobs that are stopping already cost nothing."""

        def cost(victims: Sequence[Victim]) -> tuple[object, ...]:
            running = [each for each in victims if not each.occupant.is_stopping]
            if not running:
                return ()
            wait = max(max(each.occupant.safe_until for each in running), self._state.now)
            rank = max((each.occupant.queue.name == backlog.queue.name, each.occupant.priority) for each in running)
            return wait, rank, sum(each.lost for each in running), len(running)

        pool = sorted([*self.stopping.values(), *candidates], key=lambda each: (cost([each]), -each.job))
        own = [each for each in pool if each.occupant.is_stopping or each.occupant.queue.name == backlog.queue.name]
        found: list[Preemption] = []
        for prospect in prospects:
            if not self._state.usage.is_kept_from(backlog, prospect.amounts):
                # Only a job that ends up within its queue's quota takes room from other queues.
                for some, may_borrow in [(own, True), (pool, False)][: 1 + (len(own) < len(pool))]:
                    trial = _Trial(job, prospect, self._state, list(limits_of(backlog, may_borrow=may_borrow)))
                    found += trial.preemptions(some, cost, lambda victims: self._is_fair(backlog, victims))
        return min(found, key=lambda each: cost(each.victims), default=None)

    def _leave(self, victim: Victim) -> None:
        self.stopping[victim.job] = victim
        self._leaving[victim.occupant.queue.name].update(victim.allocation.amounts)

    def _borrowed(self, queue: QueueView) -> Counter[str]:
        return self._state.usage.above_quota(queue) - self._leaving[queue.name]

    def _is_fair(self, backlog: Backlog, victims: Iterable[Victim]) -> bool:
        """Another queue gives up a job only while it is above its quota."""
        borrowed: dict[str, Counter[str]] = {}
        for victim in victims:
            if (queue := victim.occupant.queue.name) != backlog.queue.name and not victim.occupant.is_stopping:
                left = borrowed[queue] if queue in borrowed else self._borrowed(victim.occupant.queue)
                if not any(victim.allocation.amounts[name] for name in left):
                    return False
                borrowed[queue] = left - victim.allocation.amounts
        return True


def _lost(allocation: Allocation, occupant: Occupant, now: float) -> float:
    if occupant.is_stopping or allocation.progress != Progress.RUNNING:
        return 0
    size = sum(allocation.amounts[kind] for kind in DEVICE_VARIABLES) or allocation.amounts["cpu"] / 1000
    return (now - max(occupant.started_at, occupant.saved_at)) * size


@dataclass(frozen=True)
class _Trial:
    """One job on one cluster, as it would be without some victims."""

    job: Waiting
    prospect: Prospect
    state: ClusterState
    limits: Sequence[Limit]

    def preemptions(
        self,
        pool: Sequence[Victim],
        cost: Callable[[Sequence[Victim]], tuple[object, ...]],
        is_fair: Callable[[Sequence[Victim]], bool],
    ) -> Iterator[Preemption]:
        """One or none. `pool` is in order of cost."""
        if not pool or self._over_limits(pool):
            return
        wanted, places = self.prospect.wanted, {victim.job: (place, victim) for place, victim in enumerate(pool)}
        options = {}
        for node in self.prospect.nodes:
            there = sorted({places[rank.job] for rank in self._ranks(node) if rank.job in places})
            if (victims := self._victims_on(node, [victim for _, victim in there], is_fair)) is not None:
                options[node.name] = victims, self._free(node, victims)
        nodes = on_nodes.choose(
            wanted,
            self.prospect.count,
            (free for _, free in options.values()),
            lambda node: (cost(options[node.name][0]), on_nodes.tightest_first(wanted, node)),
        )
        victims = list(dict.fromkeys(victim for node in nodes for victim in options[node.name][0]))
        if not nodes or not is_fair(victims):
            return
        for victim in pool:
            if not (exceeded := self._over_limits(victims)):
                break
            if victim not in victims and any(map(victim.counts_for, exceeded)):
                victims.append(victim)
        able = [node for node in self.prospect.nodes if node.name in options]
        victims = _fewest(
            sorted(victims, key=lambda each: places[each.job][0]), lambda rest: bool(self._nodes(able, rest))
        )
        if victims and (nodes := self._nodes(able, victims)):
            shares = [on_nodes.share_of(wanted, node) for node in nodes]
            types, jobs = on_nodes.site_types(wanted, nodes[0]), [each.job for each in victims]
            yield Preemption(Promise(self.job.id, self.prospect.cluster.name, shares, types, jobs), victims)

    def _victims_on(
        self, node: Node, pool: Sequence[Victim], is_fair: Callable[[Sequence[Victim]], bool]
    ) -> list[Victim] | None:
        def fits(victims: Sequence[Victim]) -> bool:
            return on_nodes.fits(self.prospect.wanted, self._free(node, victims))

        if not fits(pool):
            return None
        # The dearest are spared first. If that leaves too many of one queue, take only what each has borrowed.
        if is_fair(victims := _fewest(pool, fits)):
            return victims
        victims = []
        for victim in pool:
            victims += [victim] if is_fair([*victims, victim]) else []
        return _fewest(victims, fits) if fits(victims) else None

    def _nodes(self, nodes: Iterable[Node], victims: Sequence[Victim]) -> list[Node]:
        """Where the job would start once the victims are gone; nowhere if it still could not."""
        if self._over_limits(victims) or self._would_queue(victims):
            return []
        return on_nodes.choose(self.prospect.wanted, self.prospect.count, (self._free(node, victims) for node in nodes))

    def _over_limits(self, victims: Sequence[Victim]) -> list[Limit]:
        return [
            limit
            for limit in self.limits
            if (needed := self.prospect.amounts[limit.resource])
            and self.state.usage.used(limit) + needed - sum(each.counts_for(limit) for each in victims) > limit.amount
        ]

    def _would_queue(self, victims: Sequence[Victim]) -> bool:
        """Whether jobs that are not ours, or ours in the cluster's own queue, would still be in its way."""
        cluster = self.prospect.cluster
        if self.state.progress[cluster.name, Progress.STALLED]:
            return True
        there = [each.allocation for each in victims if each.allocation.cluster == cluster.name]
        pending = self.state.progress[cluster.name, Progress.PENDING]
        pending -= sum(each.progress == Progress.PENDING for each in there)
        if cluster.abilities.picks_nodes and pending >= cluster.max_pending:
            return True
        if not any(amount for name, amount in cluster.others.items() if name != "memory"):
            return False
        freed = sum((each.amounts for each in there), Counter[str]())
        held = Counter(cluster.others) + self.state.used[cluster.name] - freed
        return any(
            cluster.total[name] < held[name] + amount for name, amount in self.prospect.amounts.items() if amount
        )

    def _ranks(self, node: Node) -> list[NodeAllocation]:
        return self.state.node_allocations[self.prospect.cluster.name, node.name]

    def _free(self, node: Node, victims: Iterable[Victim]) -> Node:
        gone = {victim.job for victim in victims}
        return without(node, [*(rank for rank in self._ranks(node) if rank.job not in gone), *self._reserved(node)])

    def _reserved(self, node: Node) -> list[NodeAllocation]:
        """The free room that is kept for an earlier job. It stays that job's; only the victims' room changes hands."""
        cluster = self.prospect.cluster
        kept = self.state.reservations.get(cluster.name)
        if not kept or node.name not in kept.spare or kept.is_over_by_then(ends_at(self.job, cluster, self.state)):
            return []
        free = self.state.free(cluster, node)
        spare = within(free, kept.spare[node.name])
        devices = defaultdict(list)
        for device in {*free.devices} - {*spare.devices}:
            devices[device.kind].append(device.id)
        return [NodeAllocation(inf, free.cpu - spare.cpu, free.memory - spare.memory, devices)]


def _fewest(victims: Sequence[Victim], is_enough: Callable[[Sequence[Victim]], bool]) -> list[Victim]:
    """Spare each victim without which there is still enough, from the last to the first."""
    needed = list(victims)
    for victim in reversed(victims):
        if is_enough(rest := [each for each in needed if each is not victim]):
            needed = rest
    return needed
