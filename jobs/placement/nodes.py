"""What a rank needs against what a node has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from clusters.drivers.base import Share
from clusters.resources import WHOLE, Device, Node, Resources, devices_of
from jcs_common.formats.quantities import describe_size, format_cpu


def fits(wanted: Resources, node: Node) -> bool:
    if (node.cpu < wanted.cpu and _knows(node, node.cpu)) or _lacks_memory(wanted, node):
        return False
    return all(len(matching(wanted, kind, node)) >= asked.count for kind, asked in wanted.accelerators.items())


def _lacks_memory(wanted: Resources, node: Node) -> bool:
    return node.memory < wanted.memory and node.counts_memory and _knows(node, node.memory)


def _knows(node: Node, amount: int) -> bool:
    return bool(amount) or not node.elastic


def matching(wanted: Resources, kind: str, node: Node) -> list[Device]:
    asked = wanted.accelerators[kind]
    if node.elastic and not any(device.kind == kind for device in node.devices):
        return list(devices_of(kind, asked.count))
    whole = [device for device in node.devices if device.kind == kind and asked.accepts(device.type)]
    if asked.share == WHOLE:
        return whole
    roomy = (device for device, left in node.shared.items() if left >= asked.share and asked.accepts(device.type))
    return [*sorted(roomy, key=node.shared.__getitem__), *whole]


def left_of_gpu(wanted: Resources, node: Node) -> int:
    """What is free of the GPU that a share would go to. Shares go to the fullest, so that whole ones stay free."""
    return node.shared.get(matching(wanted, "gpu", node)[0], WHOLE) if wanted.gpu_share < WHOLE else WHOLE


def tightest_first(wanted: Resources, node: Node) -> tuple[Any, ...]:
    """So that whole nodes stay free for large jobs, and no node is added needlessly."""
    room = left_of_gpu(wanted, node), len(node.devices), node.cpu, node.memory
    return node.elastic, node.is_planned, room, node.name


def choose(
    wanted: Resources, count: int, nodes: Iterable[Node], order: Callable[[Node], Any] | None = None
) -> list[Node]:
    """A node for each rank, all with one type of accelerator; none if there are too few."""
    alike: defaultdict[str, list[Node]] = defaultdict(list)
    for node in sorted((node for node in nodes if fits(wanted, node)), key=order or partial(tightest_first, wanted)):
        group = alike[str(site_types(wanted, node))]
        group += [node] * (count if node.elastic else 1)
        if len(group) >= count:
            return group[:count]
    return []


def share_of(wanted: Resources, node: Node) -> Share:
    devices = {kind: matching(wanted, kind, node)[: asked.count] for kind, asked in wanted.accelerators.items()}
    return Share(node.name, {kind: [device.id for device in each] for kind, each in devices.items()})


def site_types(wanted: Resources, node: Node) -> dict[str, list[str]]:
    types = {}
    for kind, asked in wanted.accelerators.items():
        if asked.types:
            first = matching(wanted, kind, node)[0]
            types[kind] = [first.site_type] if first.site_type else [] if first.type else list(asked.types)
    return {kind: names for kind, names in types.items() if names}


def lack(wanted: Resources, count: int, nodes: Sequence[Node]) -> str:
    """For people: what there is too little of, on the node that comes nearest to fitting."""

    def nearness(node: Node) -> float:
        amounts = [(node.cpu, wanted.cpu), (node.memory, wanted.memory)]
        amounts += [(len(matching(wanted, kind, node)), asked.count) for kind, asked in wanted.accelerators.items()]
        return sum(min(has / needs, 1) for has, needs in amounts if needs)

    if roomy := sum(fits(wanted, node) for node in nodes):
        return f"{roomy} of the {count} nodes needed" + (", but of different types" if roomy >= count else "")
    return _shortfall(wanted, max(nodes, key=nearness)) if nodes else "no nodes"


def _shortfall(wanted: Resources, node: Node) -> str:
    lacks = []
    if node.cpu < wanted.cpu and _knows(node, node.cpu):
        lacks.append(f"{format_cpu(node.cpu)} of the {format_cpu(wanted.cpu)} cpu needed")
    if _lacks_memory(wanted, node):
        has, needs = describe_size(node.memory), describe_size(wanted.memory)
        lacks.append(f"{'just short' if has == needs else has} of the {needs} memory needed")
    for kind, asked in wanted.accelerators.items():
        if (count := len(matching(wanted, kind, node))) < asked.count:
            name = f"{' or '.join(asked.types)} {kind}".lstrip()
            others = sorted({d.type or "untyped" for d in node.devices if d.kind == kind and not asked.accepts(d.type)})
            has = str(count) if asked.share == WHOLE else f"{max(node.shared.values(), default=0) / WHOLE:g}"
            lacks.append(
                f"{has} of the {float(asked.amount):g} {name} needed"
                + (f" (it has {', '.join(others)})" if others else "")
            )
    return " and ".join(lacks)
