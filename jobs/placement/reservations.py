"""Keeping room for a job that is blocked, so that smaller ones cannot starve it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from clusters.resources import Node
from jobs.placement import nodes as on_nodes
from jobs.placement.cluster_state import ClusterState, NodeAllocation, Reservation, without
from jobs.placement.fit import Prospect

Sooner = Mapping[int | None, float]  # By job: when it will have been preempted, if it is still running then.


def reserve(job: int, prospects: Iterable[Prospect], state: ClusterState, sooner: Sooner) -> None:
    """Keep room for the job on the cluster where it could start first. Each cluster keeps room for one job."""
    plans = [
        (*plan, prospect)
        for prospect in prospects
        if prospect.cluster.name not in state.reservations and (plan := _earliest(prospect, state, sooner))
    ]
    if not plans:
        return
    (starts_at, _), nodes, prospect = min(plans, key=lambda plan: (plan[0], plan[2].cluster.name))
    spare = {node.name: _spare(prospect, node, starts_at, state, sooner) for node in nodes}
    state.reserve(prospect.cluster.name, reservation := Reservation(job, starts_at, spare))
    if prospect.wanted.accelerators:
        _keep_devices_from_neighbours(prospect.cluster.name, nodes, reservation, state)


def _keep_devices_from_neighbours(cluster: str, nodes: Iterable[Node], kept: Reservation, state: ClusterState) -> None:
    """Local clusters on one machine hand out the same devices."""
    needed = {(n.name, d.kind, d.id) for n in nodes for d in n.devices if d not in kept.spare[n.name].devices}
    for other in state.clusters:
        if other.name not in state.neighbours[cluster] or other.name in state.reservations:
            continue
        spare = {}
        for node in other.nodes or []:
            devices = tuple(each for each in node.devices if (node.name, each.kind, each.id) not in needed)
            if devices != node.devices:
                spare[node.name] = replace(node, devices=devices)
        if spare:
            state.reserve(other.name, Reservation(kept.job, kept.starts_at, spare))


def _earliest(prospect: Prospect, state: ClusterState, sooner: Sooner) -> tuple[tuple[float, int], list[Node]] | None:
    """When enough nodes will have room and how many jobs must end first; and those nodes."""
    waits = {node.name: _wait(prospect, node, state, sooner) for node in prospect.nodes if not node.elastic}
    real = [node for node in prospect.nodes if node.name in waits]
    nodes = on_nodes.choose(prospect.wanted, prospect.count, real, lambda node: (waits[node.name], node.name))
    if not nodes:
        return None
    return (max(waits[node.name][0] for node in nodes), sum(waits[node.name][1] for node in nodes)), nodes


def _held(prospect: Prospect, node: Node, state: ClusterState, sooner: Sooner) -> list[NodeAllocation]:
    held = state.node_allocations[prospect.cluster.name, node.name]
    return [each._replace(ends_at=sooner.get(each.job, each.ends_at)) for each in held] if sooner else held


def _wait(prospect: Prospect, node: Node, state: ClusterState, sooner: Sooner) -> tuple[float, int]:
    held = sorted(_held(prospect, node, state, sooner), key=lambda each: each.ends_at)
    gone = next(n for n in range(len(held) + 1) if on_nodes.fits(prospect.wanted, without(node, held[n:])))
    return held[gone - 1].ends_at if gone else state.now, gone


def _spare(prospect: Prospect, node: Node, starts_at: float, state: ClusterState, sooner: Sooner) -> Node:
    """What will be free at `starts_at`, less what the job needs. If that time is unknown, what is free now."""
    node_allocations, wanted = _held(prospect, node, state, sooner), prospect.wanted
    then = without(node, (held for held in node_allocations if starts_at == inf or held.ends_at > starts_at))
    free_now = state.free(prospect.cluster, node).devices
    devices = {}
    for kind, asked in wanted.accelerators.items():
        # The job takes devices that are busy now, which leaves the most for others meanwhile.
        busy_first = sorted(on_nodes.matching(wanted, kind, then), key=lambda device: device in free_now)
        devices[kind] = [device.id for device in busy_first[: asked.count]]
    return without(then, [NodeAllocation(inf, wanted.cpu, wanted.memory, devices, wanted.gpu_share)])
