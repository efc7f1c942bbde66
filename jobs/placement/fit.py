"""Whether a job fits on a cluster: now, later or never."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from clusters.resources import Node, Resources, total_of
from jcs_common.quantities import describe_size, format_cpu, format_duration
from jobs.placement.snapshot import ClusterView, Demand, Grant, QueueView, Snapshot


class Fit(StrEnum):
    CHOSEN = "chosen"
    FITS = "fits"
    FULL = "full"
    UNAVAILABLE = "unavailable"
    UNREACHABLE = "unreachable"
    NEVER = "never"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class Verdict:
    cluster: str
    fit: Fit
    detail: str
    grant: Grant | None = None
    load: float = 0


class Occupied:
    """What is taken, including what this pass has handed out."""

    def __init__(self, snapshot: Snapshot) -> None:
        # Local clusters on one machine have their own CPU and memory budgets, but a device is one device.
        self._owner = {
            cluster.name: (cluster.machine, "" if cluster.machine else cluster.name) for cluster in snapshot.clusters
        }
        self._cpu: Counter[tuple[str, str]] = Counter()
        self._memory: Counter[tuple[str, str]] = Counter()
        self._devices: defaultdict[object, set[tuple[str, str]]] = defaultdict(set)
        for grant in snapshot.grants:
            self.add(grant)

    def add(self, grant: Grant) -> None:
        self._cpu[grant.cluster, grant.node] += grant.cpu
        self._memory[grant.cluster, grant.node] += grant.memory
        taken = self._devices[self._owner.get(grant.cluster), grant.node]
        taken.update((kind, each) for kind, ids in grant.devices.items() for each in ids)

    def free(self, cluster: ClusterView, node: Node) -> Node:
        taken = self._devices[self._owner[cluster.name], node.name]
        return Node(
            node.name,
            max(node.cpu - self._cpu[cluster.name, node.name], 0),
            max(node.memory - self._memory[cluster.name, node.name], 0),
            tuple(device for device in node.devices if (device.kind, device.id) not in taken),
        )


def assess(demand: Demand, queue: QueueView, cluster: ClusterView, occupied: Occupied) -> Verdict:
    def verdict(fit: Fit, detail: str) -> Verdict:
        return Verdict(cluster.name, fit, detail)

    if demand.clusters is not None and cluster.name not in demand.clusters:
        return verdict(Fit.EXCLUDED, "is not among the job's clusters")
    if queue.clusters is not None and cluster.name not in queue.clusters:
        return verdict(Fit.EXCLUDED, f"is not open to the queue {queue.name}")
    if demand.time_limit and cluster.max_time_limit and demand.time_limit > cluster.max_time_limit:
        return verdict(Fit.NEVER, f"limits jobs to {format_duration(cluster.max_time_limit)}")
    wanted = demand.resources_on(cluster)
    if cluster.nodes is not None and all(_shortfall(wanted, node) for node in cluster.nodes):
        return verdict(Fit.NEVER, f"has {_least_shortfall(wanted, cluster.nodes)}" if cluster.nodes else "has no nodes")
    if cluster.status != "online":
        return verdict(Fit.UNAVAILABLE, f"is {cluster.status}")
    if cluster.unreachable:
        return verdict(Fit.UNREACHABLE, "is unreachable")
    if cluster.nodes is None:
        return verdict(Fit.UNAVAILABLE, "has not been probed yet")

    free = [occupied.free(cluster, node) for node in cluster.nodes]
    roomy = [node for node in free if not _shortfall(wanted, node)]
    if not roomy:
        return verdict(Fit.FULL, f"has free {_least_shortfall(wanted, free)}")
    # The tightest node, so that whole nodes stay free for large jobs.
    node = min(roomy, key=lambda each: (len(each.devices), each.cpu, each.memory, each.name))
    load = _load(list(cluster.nodes), free)
    devices = {kind: _matching(wanted, kind, node)[: asked.count] for kind, asked in wanted.accelerators.items()}
    grant = Grant(cluster.name, node.name, wanted.cpu, wanted.memory, devices)
    return Verdict(cluster.name, Fit.FITS, f"has room, at {load:.0%} load", grant, load)


def _matching(wanted: Resources, kind: str, node: Node) -> list[str]:
    asked = wanted.accelerators[kind]
    return [device.id for device in node.devices if device.kind == kind and asked.accepts(device.type)]


def _least_shortfall(wanted: Resources, nodes: Sequence[Node]) -> str:
    """That of the node which comes nearest to fitting."""

    def nearness(node: Node) -> float:
        amounts = [(node.cpu, wanted.cpu), (node.memory, wanted.memory)]
        amounts += [(len(_matching(wanted, kind, node)), asked.count) for kind, asked in wanted.accelerators.items()]
        return sum(min(has / needs, 1) for has, needs in amounts if needs)

    return _shortfall(wanted, max(nodes, key=nearness))


def _shortfall(wanted: Resources, node: Node) -> str:
    """What the node has too little of; empty if the job fits."""
    lacks = []
    if node.cpu < wanted.cpu:
        lacks.append(f"{format_cpu(node.cpu)} of the {format_cpu(wanted.cpu)} cpu needed")
    if node.memory < wanted.memory:
        has, needs = describe_size(node.memory), describe_size(wanted.memory)
        lacks.append(f"{'just short' if has == needs else has} of the {needs} memory needed")
    for kind, asked in wanted.accelerators.items():
        if (count := len(_matching(wanted, kind, node))) < asked.count:
            name = f"{' or '.join(asked.types)} {kind}".lstrip()
            others = sorted({d.type or "untyped" for d in node.devices if d.kind == kind and not asked.accepts(d.type)})
            lacks.append(
                f"{count} of the {asked.count} {name} needed" + (f" (it has {', '.join(others)})" if others else "")
            )
    return " and ".join(lacks)


def _load(nodes: list[Node], free: list[Node]) -> float:
    """The share in use of the cluster's busiest resource."""
    total, unused = total_of(nodes), total_of(free)
    return max((1 - unused[name] / amount for name, amount in total.items() if amount), default=0)
