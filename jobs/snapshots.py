"""Reads the database into what placement decides on."""

from collections.abc import Iterable

from django.db import connection

from clusters import occupancy
from clusters.drivers.base import Share
from clusters.models import Cluster, Health, Image
from jobs.models import Attempt, Job
from jobs.placement.snapshot import ClusterView, Grant, Line, Snapshot
from jobs.states import HOLDS_CAPACITY, NEEDS_CLUSTER, Phase

# Skips through the index from one shape to the next, so the cost does not follow the backlog.
_HEADS_OF_LINES = """
WITH RECURSIVE shapes(shape) AS (
    SELECT min(shape) FROM jobs_job WHERE state = 'queued'
    UNION ALL
    SELECT (SELECT min(shape) FROM jobs_job WHERE state = 'queued' AND shape > shapes.shape)
    FROM shapes WHERE shape IS NOT NULL
)
SELECT shapes.shape, head.priority, head.id FROM shapes, LATERAL (
    SELECT priority, id FROM jobs_job
    WHERE state = 'queued' AND shape = shapes.shape AND due_at <= statement_timestamp()
    ORDER BY priority DESC, id LIMIT %s
) head
"""


def queued_lines(length: int) -> list[Line]:
    heads: dict[str, list[tuple[int, int]]] = {}
    with connection.cursor() as cursor:
        cursor.execute(_HEADS_OF_LINES, [length])
        for shape, priority, job_id in cursor.fetchall():
            heads.setdefault(shape, []).append((priority, job_id))
    samples = Job.objects.filter(pk__in=[jobs[0][1] for jobs in heads.values()]).select_related("queue")
    return [
        Line(job.shape, job.queue.view(), job.get_demand(), heads[job.shape])
        for job in samples.only("shape", "demand", "queue")
        if job.shape in heads
    ]


def empty_snapshot(clusters: Iterable[Cluster]) -> Snapshot:
    images = list(Image.objects.all())
    return Snapshot(sorted((_view(cluster, images) for cluster in clusters), key=lambda view: view.name))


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
    )


def current_snapshot(clusters: Iterable[Cluster]) -> Snapshot:
    held = Attempt.objects.filter(phase__in=HOLDS_CAPACITY)
    rows = held.values_list("cluster_name", "cpu", "memory", "shares")
    grants = [Grant(name, cpu, memory, [Share(**each) for each in shares]) for name, cpu, memory, shares in rows]
    return Snapshot(empty_snapshot(clusters).clusters, grants)


def add_attempts(cluster_id: int, found: occupancy.Occupancy) -> None:
    attempts = Attempt.objects.filter(cluster=cluster_id, phase__in=NEEDS_CLUSTER)
    for phase, cpu, memory, shares in attempts.values_list("phase", "cpu", "memory", "shares"):
        found.unfinished += 1
        found.submitted += phase != Phase.STAGING
        for share in shares if phase in HOLDS_CAPACITY else ():
            found.used.update({kind: len(ids) for kind, ids in share["devices"].items()}, cpu=cpu, memory=memory)
