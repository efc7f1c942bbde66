"""Keeping room for a job that is blocked, so that smaller ones cannot starve it."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf

from clusters.resources import Node
from jobs.placement import nodes as on_nodes
from jobs.placement.fit import Prospect
from jobs.placement.room import Reservation, Room, Tenant, without


def reserve(job: int, prospects: Iterable[Prospect], room: Room) -> None:
    """On whichever cluster it could start first, among those that keep no room for an earlier job."""
    plans = [
        (*plan, prospect)
        for prospect in prospects
        if prospect.cluster.name not in room.reservations and (plan := _earliest(prospect, room))
    ]
    if not plans:
        return
    (starts_at, _), nodes, prospect = min(plans, key=lambda plan: (plan[0], plan[2].cluster.name))
    spare = {node.name: _spare(prospect, node, starts_at, room) for node in nodes}
    room.reserve(prospect.cluster.name, reservation := Reservation(job, starts_at, spare))
    if prospect.wanted.accelerators:
        _keep_devices_from_neighbours(prospect.cluster.name, nodes, reservation, room)


def _keep_devices_from_neighbours(cluster: str, nodes: Iterable[Node], kept: Reservation, room: Room) -> None:
    """Local clusters on one machine hand out the same devices."""
    needed = {(n.name, d.kind, d.id) for n in nodes for d in n.devices if d not in kept.spare[n.name].devices}
    for other in room.clusters:
        if other.name not in room.neighbours[cluster] or other.name in room.reservations:
            continue
        spare = {}
        for node in other.nodes or []:
            devices = tuple(each for each in node.devices if (node.name, each.kind, each.id) not in needed)
            if devices != node.devices:
                spare[node.name] = replace(node, devices=devices)
        if spare:
            room.reserve(other.name, Reservation(kept.job, kept.starts_at, spare))


def _earliest(prospect: Prospect, room: Room) -> tuple[tuple[float, int], list[Node]] | None:
    """When enough nodes will have room and how many jobs must end first; and those nodes."""
    waits = {node.name: _wait(prospect, node, room) for node in prospect.nodes if not node.elastic}
    real = [node for node in prospect.nodes if node.name in waits]
    nodes = on_nodes.choose(prospect.wanted, prospect.count, real, lambda node: (waits[node.name], node.name))
    if not nodes:
        return None
    return (max(waits[node.name][0] for node in nodes), sum(waits[node.name][1] for node in nodes)), nodes


def _wait(prospect: Prospect, node: Node, room: Room) -> tuple[float, int]:
    tenants = sorted(room.tenants[prospect.cluster.name, node.name], key=lambda tenant: tenant.ends_at)
    gone = next(n for n in range(len(tenants) + 1) if on_nodes.fits(prospect.wanted, without(node, tenants[n:])))
    return tenants[gone - 1].ends_at if gone else room.now, gone


def _spare(prospect: Prospect, node: Node, starts_at: float, room: Room) -> Node:
    """What will be free then, less what the job needs. If then is unknown, only what is free now counts."""
    tenants, wanted = room.tenants[prospect.cluster.name, node.name], prospect.wanted
    then = without(node, (tenant for tenant in tenants if starts_at == inf or tenant.ends_at > starts_at))
    free_now = room.free(prospect.cluster, node).devices
    devices = {}
    for kind, asked in wanted.accelerators.items():
        # The job takes devices that are busy now, which leaves the most for others meanwhile.
        busy_first = sorted(on_nodes.matching(wanted, kind, then), key=lambda device: device in free_now)
        devices[kind] = [device.id for device in busy_first[: asked.count]]
    return without(then, [Tenant(inf, wanted.cpu, wanted.memory, devices)])
