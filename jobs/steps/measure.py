"""Decides which attempts a poll asks about their use, and records the answers."""

from collections.abc import Collection, Mapping

from django.db import transaction

from clusters.drivers.base import Reading
from clusters.drivers.readings import LONGEST_REST, REST_FOR_EACH
from clusters.models import Cluster
from jcs_common.db import database, sql
from jcs_common.db.sql import Columns
from jobs import readings
from jobs.models import Meter, Sample
from jobs.transitions import idling

# An attempt's samples are merged into half as many once there are this many.
MOST_SAMPLES = 240
# Seconds. A young attempt is asked after an eighth of its age.
SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 9

# A whole cluster also rests after each time that any of its attempts were asked.
_DUE = f"""
WITH running AS (
    SELECT attempt.id, asked_at, extract(epoch FROM statement_timestamp() - started_at) AS age,
        extract(epoch FROM statement_timestamp() - coalesce(asked_at, started_at)) AS waited
    FROM jobs_attempt attempt LEFT JOIN jobs_meter meter ON meter.attempt_id = attempt.id
    WHERE cluster_id = %(cluster)s AND phase = 'running'
)
SELECT id FROM running
WHERE waited >= least(greatest(age / 8, {SHORTEST_PAUSE}), {_LONGEST_PAUSE}) AND (
    SELECT coalesce(min(waited) FILTER (WHERE asked_at IS NOT NULL), {LONGEST_REST})
        >= least(count(*) * {REST_FOR_EACH}, {LONGEST_REST})
    FROM running
)
"""
_ADD_METERS = """
INSERT INTO jobs_meter (attempt_id, asked_at, gpu_busy_seconds, gpu_seconds, idle_seconds, sample_count)
SELECT id, statement_timestamp(), 0, 0, 0, 0 FROM jobs_attempt attempt
WHERE id = ANY(%(ids)s) AND phase = 'running' AND NOT EXISTS (SELECT FROM jobs_meter WHERE attempt_id = attempt.id)
ORDER BY id ON CONFLICT DO NOTHING
"""
_METER = Columns(Meter)
_LOCK_METERS = f"""
SELECT {_METER}, gpu_share, started_at, statement_timestamp()
FROM jobs_meter meter JOIN jobs_attempt attempt ON attempt.id = attempt_id
WHERE attempt_id = ANY(%(ids)s) AND phase = 'running' FOR NO KEY UPDATE OF meter SKIP LOCKED
"""
_WRITTEN = [each.name for each in Meter._meta.concrete_fields if each.name not in ("id", "attempt")]
# Equal spans of time, so that a run's start is shown no more coarsely than its end. Memory keeps its highs.
_THIN = f"""
WITH old AS (DELETE FROM jobs_sample WHERE attempt_id = ANY(%(ids)s) RETURNING *),
placed AS (
    SELECT *, floor(
        {MOST_SAMPLES // 2 - 1} * extract(epoch FROM at - min(at) OVER run)
        / greatest(extract(epoch FROM max(at) OVER run - min(at) OVER run), 1)
    ) AS span
    FROM old WINDOW run AS (PARTITION BY attempt_id)
),
merged AS (
    INSERT INTO jobs_sample (attempt_id, at, seconds, cpus, memory, gpu_utilisation, gpu_memory)
    SELECT attempt_id, max(at), sum(seconds),
        sum(cpus * seconds) / sum(seconds) FILTER (WHERE cpus IS NOT NULL), max(memory),
        sum(gpu_utilisation * seconds) / sum(seconds) FILTER (WHERE gpu_utilisation IS NOT NULL), max(gpu_memory)
    FROM placed GROUP BY attempt_id, span
    RETURNING attempt_id
)
UPDATE jobs_meter SET sample_count = counted.count
FROM (SELECT attempt_id, count(*) FROM merged GROUP BY attempt_id) counted
WHERE counted.attempt_id = jobs_meter.attempt_id
"""


def due(cluster: Cluster) -> set[int]:
    return set(sql.column(_DUE, cluster=cluster.pk))


def record(found: Mapping[int, Reading | None]) -> None:
    """`found` has the answer of each attempt that was asked, by its id."""
    with transaction.atomic():
        sql.rows(_ADD_METERS, ids=found.keys())
        meters, samples, idle = [], list[Sample](), []
        for row in sql.rows(_LOCK_METERS, ids=found.keys()):
            meters.append(meter := _METER.read(iter(row)))
            gpu_share, started_at, meter.asked_at = row[-3:]
            reading = found[meter.attempt_id]
            if reading and (sample := readings.advance(meter, reading, gpu_share, started_at)):
                samples.append(sample)
                idle += [meter] if meter.idle_seconds else []
        database.update_rows(meters, _WRITTEN)
        if samples:
            database.insert_rows(samples)
        thin([each.attempt_id for each in meters if each.sample_count >= MOST_SAMPLES])
    idling.act_on(idle)


def thin(attempt_ids: Collection[int]) -> None:
    if attempt_ids:
        sql.rows(_THIN, ids=attempt_ids)
