"""Whether a job fits on a cluster: now, later or never."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from clusters.drivers.base import Share
from clusters.resources import DEFAULT_POOL, Device, Node, Resources, devices_of, total_of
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
        for share in grant.shares:
            self._cpu[grant.cluster, share.node] += grant.cpu
            self._memory[grant.cluster, share.node] += grant.memory
            taken = self._devices[self._owner.get(grant.cluster), share.node]
            taken.update((kind, each) for kind, ids in share.devices.items() for each in ids)

    def free(self, cluster: ClusterView, node: Node) -> Node:
        taken = self._devices[self._owner[cluster.name], node.name]
        if node.elastic:
            return node
        return replace(
            node,
            cpu=max(node.cpu - self._cpu[cluster.name, node.name], 0),
            memory=max(node.memory - self._memory[cluster.name, node.name], 0),
            devices=tuple(device for device in node.devices if (device.kind, device.id) not in taken),
        )


def assess(demand: Demand, queue: QueueView, cluster: ClusterView, occupied: Occupied) -> Verdict:
    def verdict(fit: Fit, detail: str) -> Verdict:
        return Verdict(cluster.name, fit, detail)

    if demand.clusters is not None and cluster.name not in demand.clusters:
        return verdict(Fit.EXCLUDED, "is not among the job's clusters")
    if queue.clusters is not None and cluster.name not in queue.clusters:
        return verdict(Fit.EXCLUDED, f"is not open to the queue {queue.name}")
    if inability := _inability(demand, cluster):
        return verdict(Fit.NEVER, inability)
    wanted, pools = demand.resources_on(cluster), set(demand.pools.get(cluster.name) or [DEFAULT_POOL])
    nodes = [node for node in cluster.nodes or [] if node.elastic or pools.intersection(node.pools)]
    if cluster.nodes is not None and not _choose(wanted, demand.nodes, nodes):
        where = "" if DEFAULT_POOL in pools else f" in {', '.join(sorted(pools))}"
        return verdict(Fit.NEVER, f"has {_lack(wanted, demand.nodes, nodes)}{where}")
    if cluster.status != "online":
        return verdict(Fit.UNAVAILABLE, f"is {cluster.status}")
    if cluster.unreachable:
        return verdict(Fit.UNREACHABLE, "is unreachable")
    if cluster.nodes is None:
        return verdict(Fit.UNAVAILABLE, "has not been probed yet")
    up = [node for node in nodes if not node.problem]
    if not _choose(wanted, demand.nodes, up):
        return verdict(Fit.UNAVAILABLE, "has the nodes that it needs out of service")

    free = [occupied.free(cluster, node) for node in up]
    chosen = _choose(wanted, demand.nodes, free)
    if not chosen:
        return verdict(Fit.FULL, f"has free {_lack(wanted, demand.nodes, free)}")
    shares = [Share(node.name, {kind: _ids(wanted, kind, node) for kind in wanted.accelerators}) for node in chosen]
    image = cluster.images.get(demand.image_on(cluster.name), "")
    grant = Grant(cluster.name, wanted.cpu, wanted.memory, shares, _site_types(wanted, chosen[0]), image)
    load = _load(up, free)
    return Verdict(cluster.name, Fit.FITS, f"has room, at {load:.0%} load", grant, load)


def _inability(demand: Demand, cluster: ClusterView) -> str:
    able, image = cluster.abilities, demand.image_on(cluster.name)
    if demand.time_limit and cluster.max_time_limit and demand.time_limit > cluster.max_time_limit:
        return f"limits jobs to {format_duration(cluster.max_time_limit)}"
    if not able.data and {"", cluster.name}.intersection(demand.moves_data):
        return "has no workdir that JCS can reach, so jobs there have no inputs or output"
    if demand.has_secrets and not able.secrets:
        return "has no safe way to pass secrets"
    if demand.nodes > 1 and not able.several_nodes:
        return "runs jobs on one node only"
    if image and not able.images:
        return "cannot run images"
    if image and image not in cluster.images:
        return f"does not have the image {image}"
    return "needs an image, and has no default_image" if able.needs_image and not image else ""


def _choose(wanted: Resources, count: int, nodes: Sequence[Node]) -> list[Node]:
    """A node for each rank, all with one type of accelerator; none if there are too few."""
    alike: defaultdict[str, list[Node]] = defaultdict(list)
    # The tightest first, so that whole nodes stay free for large jobs, and no node is added needlessly.
    roomy = (node for node in nodes if not _shortfall(wanted, node))
    for node in sorted(roomy, key=lambda n: (n.elastic, n.is_planned, len(n.devices), n.cpu, n.memory, n.name)):
        group = alike[str(_site_types(wanted, node))]
        group += [node] * (count if node.elastic else 1)
        if len(group) >= count:
            return group[:count]
    return []


def _lack(wanted: Resources, count: int, nodes: Sequence[Node]) -> str:
    if roomy := sum(not _shortfall(wanted, node) for node in nodes):
        return f"{roomy} of the {count} nodes needed" + (", but of different types" if roomy >= count else "")
    return _least_shortfall(wanted, nodes) if nodes else "no nodes"


def _matching(wanted: Resources, kind: str, node: Node) -> list[Device]:
    asked = wanted.accelerators[kind]
    if node.elastic and not any(device.kind == kind for device in node.devices):
        return list(devices_of(kind, asked.count))
    return [device for device in node.devices if device.kind == kind and asked.accepts(device.type)]


def _ids(wanted: Resources, kind: str, node: Node) -> list[str]:
    return [device.id for device in _matching(wanted, kind, node)[: wanted.accelerators[kind].count]]


def _site_types(wanted: Resources, node: Node) -> dict[str, list[str]]:
    types = {}
    for kind, asked in wanted.accelerators.items():
        if asked.types:
            first = _matching(wanted, kind, node)[0]
            types[kind] = [first.site_type] if first.site_type else [] if first.type else list(asked.types)
    return {kind: names for kind, names in types.items() if names}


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
    if node.cpu < wanted.cpu and (node.cpu or not node.elastic):
        lacks.append(f"{format_cpu(node.cpu)} of the {format_cpu(wanted.cpu)} cpu needed")
    if node.memory < wanted.memory and (node.memory or not node.elastic):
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
    """The share in use of the cluster's busiest resource, by our jobs or by everyone's, whichever is more."""
    total, unused = total_of(nodes), total_of(free)
    seen: Counter[str] = Counter()
    for node in nodes:
        seen.update(node.used)
    return max((max(amount - unused[name], seen[name]) / amount for name, amount in total.items() if amount), default=0)
