"""Current utilisation. Each function's cost grows with unfinished work, not with stored history."""

import itertools
from collections import Counter
from dataclasses import dataclass

from django.db.models import Count

from clusters.models import Cluster
from clusters.occupancy import occupancies
from clusters.resources import DEVICE_VARIABLES, total_of
from jcs_common.db import database
from jobs import budgets
from jobs.models import Attempt, Installation, Job, Queue
from jobs.snapshots import amounts_held, queue_loads
from jobs.states import FINAL, HOLDS_CAPACITY, UNPLACED, JobState

UNFINISHED = [state for state in JobState if state not in FINAL]
JOB_LOOP_MAX_AGE = 15
_RESOURCES = ("cpu", "memory", *DEVICE_VARIABLES)


@dataclass(frozen=True)
class Use:
    """In thousandths of CPUs, bytes, devices or hours."""

    resource: str
    used: float
    limit: float | None
    others: int = 0  # What is used by jobs that JCS has not put on this cluster.


@dataclass(frozen=True)
class ClusterUtilisation:
    cluster: Cluster
    uses: list[Use]
    attempts: int


@dataclass(frozen=True)
class QueueUtilisation:
    queue: Queue
    uses: list[Use]
    queued: int
    borrowed: list[Use]  # Above its quota, against what it may borrow.
    spent: list[Use]  # Hours, against its budget.


def of_clusters(clusters: list[Cluster]) -> list[ClusterUtilisation]:
    found, occupancy = [], occupancies([each.pk for each in clusters])
    next_door = _taken_by_neighbours(clusters)
    for cluster in clusters:
        total, ours = total_of(node for node in cluster.nodes or [] if not node.is_planned), occupancy[cluster.pk]
        others = Counter(cluster.others) + next_door.get(cluster.pk, Counter())
        uses = [
            Use(name, ours.used[name], total[name] or None, others[name])
            for name in _RESOURCES
            if total[name] or ours.used[name]
        ]
        found.append(ClusterUtilisation(cluster, uses, ours.unfinished))
    return found


def _taken_by_neighbours(clusters: list[Cluster]) -> dict[int, Counter[str]]:
    """Local clusters on one machine can list the same devices. A device that one hands out is gone for the others."""
    sharing = [each for each in clusters if each.machine and any(node.devices for node in each.nodes or [])]
    if not sharing:
        return {}
    held = Attempt.objects.filter(cluster__machine__in={each.machine for each in sharing}, phase__in=HOLDS_CAPACITY)
    alike = list(held.values_list("cluster", "cluster__machine", "shares", "gpu_share").annotate(Count("pk")))
    taken: dict[int, Counter[str]] = {each.pk: Counter() for each in sharing}
    for cluster, (holder, machine, shares, gpu_share, count) in itertools.product(sharing, alike):
        if holder != cluster.pk and machine == cluster.machine:
            own = {(device.kind, device.id) for node in cluster.nodes or [] for device in node.devices}
            common = [
                share
                | {"devices": {kind: [i for i in ids if (kind, i) in own] for kind, ids in share["devices"].items()}}
                for share in shares
            ]
            taken[cluster.pk] += amounts_held(count, 0, 0, common, gpu_share)
    return taken


def of_queues(queues: list[Queue]) -> list[QueueUtilisation]:
    found, loads = [], queue_loads([each.pk for each in queues])
    for queue in queues:
        view, load = queue.view(), loads[queue.pk]
        quota, borrow = view.quota, view.borrow
        uses = [Use(name, load.used[name], quota.get(name)) for name in _RESOURCES if name in quota or load.used[name]]
        borrowed = [Use(name, amount, borrow[name]) for name, amount in load.borrowed(queue).items()]
        spent = [Use(name, queue.spent.get(name, 0), hours) for name, hours in budgets.limits_of(queue).items()]
        found.append(QueueUtilisation(queue, uses, load.queued, borrowed, spent))
    return found


def unfinished_jobs() -> Counter[tuple[str, int, str]]:
    """Counts of unfinished jobs by state, queue id and cluster. A requeued job counts under no cluster."""
    counts = Counter[tuple[str, int, str]]()
    rows = Job.objects.filter(state__in=UNFINISHED).values_list("state", "queue", "cluster").annotate(Count("pk"))
    for state, queue, cluster, count in rows:
        counts[state, queue, "" if state in UNPLACED else cluster] += count
    return counts


def job_loop_age() -> float | None:
    ticked_at = Installation.objects.values_list("job_loop_at", flat=True).first()
    return max((database.now() - ticked_at).total_seconds(), 0) if ticked_at else None
