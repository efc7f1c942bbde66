"""What is taken and what is kept, including what this pass has handed out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

from clusters.resources import WHOLE, Device, Node, Resources
from jobs.placement.fairness import Usage
from jobs.placement.snapshot import Allocation, ClusterView, Input, Progress, Snapshot, Waiting


class NodeAllocation(NamedTuple):
    """One rank on one node."""

    ends_at: float
    cpu: int
    memory: int
    devices: Mapping[str, Sequence[str]]
    gpu_share: int = WHOLE
    job: int | None = None  # Its occupant's.


@dataclass
class Reservation:
    job: int
    starts_at: float  # At the latest. Infinite if that depends on a job without a time limit.
    spare: dict[str, Node]  # By reserved node: what a job that is still running by then may use.
    has_mattered: bool = False

    def is_over_by_then(self, ends_at: float) -> bool:
        return ends_at <= self.starts_at < inf


def without(node: Node, node_allocations: Iterable[NodeAllocation]) -> Node:
    held = list(node_allocations)
    if node.elastic or not held:
        return node
    taken = {(kind, each) for rank in held for kind, ids in rank.devices.items() for each in ids}
    return replace(
        node,
        shared=_shared(node, held) if node.shared or any(rank.gpu_share < WHOLE for rank in held) else {},
        cpu=max(node.cpu - sum(rank.cpu for rank in held), 0),
        memory=max(node.memory - sum(rank.memory for rank in held), 0),
        devices=tuple(device for device in node.devices if (device.kind, device.id) not in taken),
    )


def _shared(node: Node, held: Iterable[NodeAllocation]) -> dict[Device, int]:
    left = {device: WHOLE for device in node.devices if device.kind == "gpu"} | dict(node.shared)
    taken = Counter[str]()
    for rank in held:
        taken.update(dict.fromkeys(rank.devices.get("gpu", ()), rank.gpu_share))
    return {device: rest for device, share in left.items() if 0 < (rest := share - taken[device.id]) < WHOLE}


def within(node: Node, spare: Node | None) -> Node:
    """The part of a node's free room that a reservation can spare."""
    if spare is None:
        return node
    devices = tuple(device for device in node.devices if device in spare.devices)
    now, then = (dict.fromkeys(each.devices, WHOLE) | dict(each.shared) for each in (node, spare))
    shared = {device: rest for device, share in now.items() if 0 < (rest := min(share, then.get(device, 0))) < WHOLE}
    cpu, memory = min(node.cpu, spare.cpu), min(node.memory, spare.memory)
    return replace(node, cpu=cpu, memory=memory, devices=devices, shared=shared)


class ClusterState:
    def __init__(self, snapshot: Snapshot, *, explains: bool = True) -> None:
        self.now, self.clusters = snapshot.now, snapshot.clusters
        self.explains = explains  # False skips the messages that a pass would not store.
        self.usage = Usage(snapshot)
        self.reservations: dict[str, Reservation] = {}
        self.node_allocations: defaultdict[tuple[str, str], list[NodeAllocation]] = defaultdict(list)
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.progress: Counter[tuple[str, Progress]] = Counter()
        # By cluster: answers that hold until something there changes.
        self.memo: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        self._free: dict[tuple[str, str], Node] = {}
        self.copying: set[tuple[str, str]] = set()
        self.pinned = defaultdict(dict, {name: dict(each) for name, each in snapshot.pinned.items()})
        self.neighbours = {
            cluster.name: [c.name for c in self.clusters if c is not cluster and c.machine == cluster.machine != ""]
            for cluster in self.clusters
        }
        for allocation in snapshot.allocations:
            self.add(allocation)

    def add(self, allocation: Allocation) -> None:
        self.usage.add(allocation)
        self.used[allocation.cluster].update(allocation.amounts)
        self.progress[allocation.cluster, allocation.progress] += allocation.count
        reservation = self.reservations.get(allocation.cluster)
        ends = [max(each, self.now) for each in (allocation.ends_at, *allocation.twins)]
        job = allocation.occupant.job if allocation.occupant else None
        for share in allocation.shares:
            rank = allocation.cpu, allocation.memory, share.devices, allocation.gpu_share, job
            ranks = [NodeAllocation(ends_at, *rank) for ends_at in ends]
            self._move_in(allocation.cluster, share.node, ranks)
            # Local clusters on one machine have their own CPU and memory budgets, but a device is one device.
            for neighbour in self.neighbours.get(allocation.cluster, ()):
                self._move_in(neighbour, share.node, [each._replace(cpu=0, memory=0) for each in ranks])
            if reservation and share.node in reservation.spare:
                reservation.has_mattered = True
                if not reservation.is_over_by_then(allocation.ends_at):
                    reservation.spare[share.node] = without(reservation.spare[share.node], ranks)

    def place(self, job: Waiting, allocation: Allocation) -> None:
        self.add(allocation)
        self.start_copies(job, allocation.cluster)
        self.pinned[allocation.cluster] |= job.cached_on(allocation.cluster)

    def start_copies(self, job: Waiting, cluster: str) -> None:
        self.copying.update((cluster, each.package) for each in self.missing(job, cluster))

    def reserve(self, cluster: str, reservation: Reservation) -> None:
        self.reservations[cluster] = reservation
        self.memo[cluster].clear()

    def free(self, cluster: ClusterView, node: Node) -> Node:
        key = cluster.name, node.name
        if (found := self._free.get(key)) is None:
            found = self._free[key] = without(node, self.node_allocations[key])
        return found

    def is_out_of(self, cluster: ClusterView, wanted: Resources) -> bool:
        """Whether no node has enough free devices. This is the usual case on a full cluster, and quick to tell."""
        memo = self.memo[cluster.name]
        if (most := memo.get("most free")) is None:
            free = [self.free(cluster, node) for node in cluster.nodes or []]
            most = memo["most free"] = max(
                inf if node.elastic else len(node.devices) * WHOLE or max(node.shared.values(), default=0)
                for node in free
            )
        return any(asked.count * asked.share > most for asked in wanted.accelerators.values())

    def missing(self, job: Waiting, cluster: str) -> list[Input]:
        """The packages that would have to be copied there."""
        lacking = (each for each in job.inputs_on(cluster) if cluster not in each.present)
        return list({each.package: each for each in lacking if (cluster, each.package) not in self.copying}.values())

    def bytes_to_move(self, job: Waiting, cluster: str) -> int:
        return sum(each.size for each in self.missing(job, cluster)) if job.inputs else 0

    def load(self, cluster: ClusterView) -> float:
        """The share in use of the cluster's busiest resource, by us and by others."""
        memo = self.memo[cluster.name]
        load: float | None = memo.get("load")
        if load is None:
            load = memo["load"] = min(self.pressure(cluster, {}), 1)
        return load

    def pressure(self, cluster: ClusterView, coming: Mapping[str, int]) -> float:
        """Its load with `coming` added. That may be above 1."""
        parts = self.used[cluster.name], cluster.others, coming
        shares = (sum(each.get(name, 0) for each in parts) / total for name, total in cluster.total.items() if total)
        return float(max(shares, default=0))

    def _move_in(self, cluster: str, node: str, node_allocations: Sequence[NodeAllocation]) -> None:
        self.node_allocations[cluster, node] += node_allocations
        if free := self._free.get((cluster, node)):
            self._free[cluster, node] = without(free, node_allocations)
        self.memo[cluster].clear()
