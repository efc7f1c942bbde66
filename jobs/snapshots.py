"""Reads the database into what placement decides on."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Count, Q
from pydantic import TypeAdapter, ValidationError

from clusters import occupancy
from clusters.drivers.base import Share
from clusters.models import Cluster, ClusterStatus, Health, Image
from jcs_common.db import database, sql
from jobs.backlogs import as_waiting
from jobs.models import Attempt, Installation, Job, Queue
from jobs.placement.snapshot import (
    Allocation,
    ClusterView,
    Occupant,
    Owner,
    Progress,
    SchedulerState,
    Snapshot,
    Stalled,
)
from jobs.spec.run_spec import DEFAULT_GRACE
from jobs.states import HOLDS_CAPACITY, NEEDS_CLUSTER, JobState, Phase
from storage import cache

logger = logging.getLogger(__name__)

_SCHEDULER_STATE = TypeAdapter(SchedulerState)
_CLUSTER, _IMAGE, _QUEUE = sql.Columns(Cluster), sql.Columns(Image), sql.Columns(Queue)
# A job moves only where its cancel can be confirmed. With rare polls, only a fresh answer shows that it still waits.
_STALLED = """
SELECT job_id, phase FROM jobs_attempt attempt JOIN clusters_cluster cluster ON cluster.id = attempt.cluster_id
WHERE is_current AND health = 'healthy' AND status <> 'offline' AND (
    phase = 'stopping' AND stop_intent = 'move'
    OR phase = 'pending' AND submitted_at <= statement_timestamp() - move_after * interval '1 second'
        AND (poll_every IS NULL OR answered_at > statement_timestamp() - interval '5 seconds')
)
ORDER BY attempt.id LIMIT 200
"""
_HOLDING = ("cpu", "memory", "shares", "gpu_share")
_PROGRESS = {Phase.STAGING: Progress.STARTING, Phase.SUBMITTING: Progress.STARTING, Phase.PENDING: Progress.PENDING}
# Attempts that differ only in when they must end come as one row, which saves most of a pass's time on a full system.
# Those that preemption can count on come singly. It cannot count on one whose end would not be confirmed.
_HELD = """
SELECT cluster_name, cpu, memory, shares::text, gpu_share, is_current, phase, queue.name, owner.username, preemptible,
    CASE WHEN is_current AND job_id = ANY(%(stalled)s::bigint[]) THEN job_id END, started_at IS NOT NULL,
    CASE WHEN is_current AND (preemptible OR phase = 'stopping')
        AND silent_since IS NULL AND cluster_name = ANY(%(heard)s) THEN ARRAY[
            job_id, job.priority, date_part('epoch', coalesce(started_at, placed_at)),
            (SELECT coalesce(date_part('epoch', max(saved_at)), 0) FROM jobs_checkpoint WHERE job_id = job.id),
            coalesce((run_spec ->> 'grace')::float, %(grace)s)
        ]
    END,
    array_agg(date_part('epoch', coalesce(started_at, %(now)s)) + coalesce(time_limit::float, 'Infinity'))
FROM jobs_attempt attempt
JOIN jobs_job job ON job.id = attempt.job_id
JOIN jobs_task task ON task.id = job.task_id
JOIN jobs_queue queue ON queue.id = job.queue_id
JOIN auth_user owner ON owner.id = task.user_id,
LATERAL (SELECT requirements @> '{"preemptible": true}' AS preemptible) asked
WHERE phase = ANY(%(phases)s)
GROUP BY cluster_name, cpu, memory, shares, gpu_share, is_current, phase, queue.name, owner.username, 10, 11, 12, 13
ORDER BY min(attempt.id)
"""


def empty_snapshot(clusters: Iterable[Cluster]) -> Snapshot:
    images = _IMAGE.select()
    return Snapshot(sorted((_view_or_blank(cluster, images) for cluster in clusters), key=lambda view: view.name))


def all_clusters() -> list[Cluster]:
    return _CLUSTER.select()


def _view_or_blank(cluster: Cluster, images: Iterable[Image]) -> ClusterView:
    try:
        return _view(cluster, images)
    except Exception as error:  # A site's own driver may raise anything.
        logger.warning("Leaving %s out of placement: %r", cluster, error)
        return ClusterView(cluster.name, None, "left out, for a fault that the server's log names")


def _view(cluster: Cluster, images: Iterable[Image]) -> ClusterView:
    abilities = cluster.abilities
    return ClusterView(
        cluster.name,
        cluster.nodes,
        cluster.status,
        cluster.health == Health.UNREACHABLE,
        "" if abilities.picks_nodes else cluster.machine,
        cluster.default_resources,
        cluster.max_time_limit,
        abilities,
        {image.name: called for image in images if (called := image.on(cluster.name, abilities))},
        cluster.others,
        cluster.max_pending,
        cluster.cache_size,
        None if cluster.projects is None else frozenset(cluster.projects),
        cluster.is_full,
    )


def stalled_jobs() -> dict[int, str]:
    """Some jobs that have been in a cluster's own queue for too long, or are on their way out of one, with phases."""
    return dict(sql.rows(_STALLED))


def stored_scheduler_state() -> SchedulerState:
    try:
        return _SCHEDULER_STATE.validate_python(Installation.get().scheduler_state)
    except ValidationError:
        return SchedulerState()


def current_snapshot(clusters: Iterable[Cluster]) -> Snapshot:
    now, clusters = database.now(), list(clusters)
    limited = [cluster for cluster in clusters if cluster.cache_size is not None]
    stalled = stalled_jobs()
    allocations, of_job = _allocations(now, clusters, stalled.keys())
    state = stored_scheduler_state()
    jobs = as_waiting(_to_reconsider(state.holders, stalled, now)) if stalled or state.holders else {}
    return Snapshot(
        empty_snapshot(clusters).clusters,
        allocations,
        now.timestamp(),
        state,
        [jobs[each] for each in state.holders if each in jobs and each not in of_job],
        [
            Stalled(*jobs[each], of_job[each], phase == Phase.STOPPING)
            for each, phase in stalled.items()
            if each in of_job and each in jobs
        ],
        {cluster.name: dict(cache.pinned(cluster).values_list("tree", "size")) for cluster in limited},
    )


def _to_reconsider(holders: Collection[int], stalled: Collection[int], now: datetime) -> list[int]:
    wanted = Q(pk__in=holders, state=JobState.QUEUED, due_at__lte=now) | Q(pk__in=stalled)
    return list(Job.objects.filter(wanted).values_list("pk", flat=True))


def _allocations(
    now: datetime, clusters: Iterable[Cluster], stalled: Collection[int]
) -> tuple[list[Allocation], dict[int, Allocation]]:
    """All allocations that are held, and the allocation of each `stalled` job by its id."""
    allocations, of_job = [], {}
    heard = [each.name for each in clusters if each.health == Health.HEALTHY and each.status != ClusterStatus.OFFLINE]
    rows = sql.rows(_HELD, now=now, stalled=stalled, phases=HOLDS_CAPACITY, heard=heard, grace=DEFAULT_GRACE)
    queues = {each.name: each.view() for each in _QUEUE.select()} if any(row[-2] for row in rows) else {}
    for cluster, cpu, memory, shares, gpu_share, is_current, phase, queue, user, preemptible, *rest in rows:
        stalled_job, has_started, of_occupant, (ends_at, *twins) = rest
        occupant = None
        if of_occupant:
            job, priority, started_at, saved_at, grace = of_occupant
            is_stopping = phase == Phase.STOPPING
            occupant = Occupant(int(job), queues[queue], int(priority), started_at, saved_at, grace, is_stopping)
            ends_at = min(ends_at, now.timestamp() + grace) if is_stopping else ends_at
        is_stalled = stalled_job and not has_started  # One that is moved while it runs shows no queue there.
        allocation = Allocation(
            cluster,
            cpu,
            memory,
            [Share(**each) for each in json.loads(shares)],
            owner=Owner(queue, user) if is_current else None,
            ends_at=ends_at,
            progress=Progress.STALLED if is_stalled else _PROGRESS.get(phase, Progress.RUNNING),
            gpu_share=gpu_share,
            preemptible=preemptible,
            occupant=occupant,
            twins=twins,
        )
        allocations.append(allocation)
        if stalled_job:
            of_job[stalled_job] = allocation
    return allocations, of_job


def add_attempts(by_cluster: Mapping[int, occupancy.Occupancy]) -> None:
    attempts = Attempt.objects.filter(cluster__in=by_cluster, phase__in=NEEDS_CLUSTER)
    alike = attempts.values_list("cluster", "phase", *_HOLDING).annotate(Count("pk"))
    for cluster, phase, *holding, count in alike:
        found = by_cluster[cluster]
        found.unfinished += count
        found.submitted += count if phase != Phase.STAGING else 0
        amounts = amounts_held(count, *holding)
        if phase in HOLDS_CAPACITY:
            found.used.update(amounts)
        if phase in (Phase.RUNNING, Phase.STOPPING):
            found.running.update(amounts)


@dataclass
class QueueLoad:
    used: Counter[str] = field(default_factory=Counter)  # By current attempts, as a quota counts it.
    queued: int = 0

    def borrowed(self, queue: Queue) -> dict[str, int]:
        view = queue.view()
        return {name: max(self.used[name] - view.quota[name], 0) for name in view.borrow}


def queue_loads(queue_ids: Collection[int]) -> dict[int, QueueLoad]:
    loads = {queue_id: QueueLoad() for queue_id in queue_ids}
    held = Attempt.objects.filter(job__queue__in=loads, is_current=True, phase__in=HOLDS_CAPACITY)
    alike = held.values_list("job__queue", *_HOLDING).annotate(Count("pk"))
    for queue, *holding, count in alike:
        loads[queue].used += amounts_held(count, *holding)
    waiting = Job.objects.filter(state=JobState.QUEUED, queue__in=loads)
    for queue, count in waiting.values_list("queue").annotate(Count("pk")):
        loads[queue].queued = count
    return loads


def amounts_held(
    attempts: int, cpu: int, memory: int, shares: Iterable[Mapping[str, Any]], gpu_share: int
) -> Counter[str]:
    of_one = Allocation("", cpu, memory, [Share(**each) for each in shares], gpu_share=gpu_share).amounts
    return Counter({name: amount * attempts for name, amount in of_one.items()})
