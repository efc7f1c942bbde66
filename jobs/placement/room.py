"""What is taken and what is kept, including what this pass has handed out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

from clusters.resources import Node, Resources
from jobs.placement.fairness import Usage
from jobs.placement.snapshot import ClusterView, Grant, Input, Progress, Snapshot, Waiting


class Tenant(NamedTuple):
    """One rank on one node."""

    ends_at: float
    cpu: int
    memory: int
    devices: Mapping[str, Sequence[str]]


@dataclass
class Reservation:
    job: int
    starts_at: float  # At the latest. Infinite if that depends on a job without a time limit.
    spare: dict[str, Node]  # By reserved node: what a job that is still running by then may use.
    has_mattered: bool = False

    def is_over_by_then(self, ends_at: float) -> bool:
        return ends_at <= self.starts_at < inf


def without(node: Node, tenants: Iterable[Tenant]) -> Node:
    tenants = list(tenants)
    if node.elastic or not tenants:
        return node
    taken = {(kind, each) for tenant in tenants for kind, ids in tenant.devices.items() for each in ids}
    return replace(
        node,
        cpu=max(node.cpu - sum(tenant.cpu for tenant in tenants), 0),
        memory=max(node.memory - sum(tenant.memory for tenant in tenants), 0),
        devices=tuple(device for device in node.devices if (device.kind, device.id) not in taken),
    )


class Room:
    def __init__(self, snapshot: Snapshot, *, explains: bool = True) -> None:
        self.now, self.clusters = snapshot.now, snapshot.clusters
        self.explains = explains  # A pass does without the sentences that it would not store.
        self.usage = Usage(snapshot)
        self.reservations: dict[str, Reservation] = {}
        self.tenants: defaultdict[tuple[str, str], list[Tenant]] = defaultdict(list)
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.progress: Counter[tuple[str, Progress]] = Counter()
        # By cluster: answers that hold until something there changes.
        self.memo: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        self._free: dict[tuple[str, str], Node] = {}
        self.copying: set[tuple[str, str]] = set()
        self.pinned = defaultdict[str, dict[int, int]](
            dict, {name: dict(each) for name, each in snapshot.pinned.items()}
        )
        self.neighbours = {
            cluster.name: [c.name for c in self.clusters if c is not cluster and c.machine == cluster.machine != ""]
            for cluster in self.clusters
        }
        for grant in snapshot.grants:
            self.add(grant)

    def add(self, grant: Grant) -> None:
        self.usage.add(grant)
        self.used[grant.cluster].update(grant.amounts)
        self.progress[grant.cluster, grant.progress] += grant.count
        reservation = self.reservations.get(grant.cluster)
        ends = [max(each, self.now) for each in (grant.ends_at, *grant.twins)]
        for share in grant.shares:
            tenants = [Tenant(ends_at, grant.cpu, grant.memory, share.devices) for ends_at in ends]
            self._move_in(grant.cluster, share.node, tenants)
            # Local clusters on one machine have their own CPU and memory budgets, but a device is one device.
            for neighbour in self.neighbours.get(grant.cluster, ()):
                self._move_in(neighbour, share.node, [each._replace(cpu=0, memory=0) for each in tenants])
            if reservation and share.node in reservation.spare:
                reservation.has_mattered = True
                if not reservation.is_over_by_then(grant.ends_at):
                    reservation.spare[share.node] = without(reservation.spare[share.node], tenants)

    def place(self, job: Waiting, grant: Grant) -> None:
        self.add(grant)
        self.start_copies(job, grant.cluster)
        self.pinned[grant.cluster] |= job.cached_on(grant.cluster)

    def start_copies(self, job: Waiting, cluster: str) -> None:
        self.copying.update((cluster, each.package) for each in self.missing(job, cluster))

    def reserve(self, cluster: str, reservation: Reservation) -> None:
        self.reservations[cluster] = reservation
        self.memo[cluster].clear()

    def free(self, cluster: ClusterView, node: Node) -> Node:
        key = cluster.name, node.name
        if (found := self._free.get(key)) is None:
            found = self._free[key] = without(node, self.tenants[key])
        return found

    def is_out_of(self, cluster: ClusterView, wanted: Resources) -> bool:
        """A quick way to the usual answer: no node has that many devices free."""
        memo = self.memo[cluster.name]
        if (most := memo.get("most free")) is None:
            nodes = cluster.nodes or []
            most = memo["most free"] = max((inf if n.elastic else len(self.free(cluster, n).devices)) for n in nodes)
        return any(asked.count > most for asked in wanted.accelerators.values())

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
        return max(shares, default=0)

    def _move_in(self, cluster: str, node: str, tenants: Sequence[Tenant]) -> None:
        self.tenants[cluster, node] += tenants
        if free := self._free.get((cluster, node)):
            self._free[cluster, node] = without(free, tenants)
        self.memo[cluster].clear()
