"""Nodes, from Ray's state API. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from clusters.resources import DEVICE_VARIABLES, Device, Node, devices_of

TYPE_PREFIX = "accelerator_type:"


def resource_name(kind: str) -> str:
    """Ray finds GPU, NPU and MLU itself. The others are custom resources, named likewise."""
    return kind.upper()


def parse_nodes(rows: Sequence[Mapping[str, Any]], usage: Mapping[str, Any]) -> list[Node]:
    names = Counter(_name(row) for row in rows)
    nodes = []
    for row in rows:
        name = _name(row) if names[_name(row)] == 1 else f"{_name(row)}-{row['node_id'][:8]}"
        in_use = usage.get(row["node_id"]) or usage.get(row.get("node_ip", "")) or {}
        total, used = _amounts(row["resources_total"]), _amounts({each: pair[0] for each, pair in in_use.items()})
        types = [each.removeprefix(TYPE_PREFIX) for each in row["resources_total"] if each.startswith(TYPE_PREFIX)]
        devices: list[Device] = []
        for kind in DEVICE_VARIABLES:
            devices += devices_of(kind, total[kind], types[0] if len(types) == 1 else "")
        nodes.append(Node(name, total["cpu"], total["memory"], tuple(devices), used=dict(+used)))
    return sorted(nodes, key=lambda node: node.name)


def _name(row: Mapping[str, Any]) -> str:
    return str(row.get("node_name") or row["node_ip"])


def _amounts(resources: Mapping[str, float]) -> Counter[str]:
    amounts = Counter(cpu=round(resources.get("CPU", 0) * 1000), memory=int(resources.get("memory", 0)))
    for kind in DEVICE_VARIABLES:
        # Part of a device that is in use leaves none of it for a job.
        amounts[kind] = int(resources.get(resource_name(kind), 0) + 0.9999)
    return amounts
