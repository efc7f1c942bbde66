"""Stored metrics, for those who read them."""

from collections.abc import Collection, Mapping

import msgspec

from experiments.metrics import points
from experiments.metrics.points import Point
from experiments.models import JobMetrics, Series
from jcs_common.db import sql

_LAST = "SELECT job_id, last FROM experiments_jobmetrics WHERE job_id = ANY(%(ids)s) AND last <> '{}'"
_COPY_LAST = """
INSERT INTO experiments_jobmetrics (job_id, last, skipped_lines, is_thinned, attempt, progress, version)
SELECT target, last, skipped_lines, is_thinned, 0, '{}', 0
FROM unnest(%(targets)s::bigint[], %(sources)s::bigint[]) pair (target, source)
JOIN experiments_jobmetrics ON job_id = source
"""
_COPY_SERIES = """
INSERT INTO experiments_series (job_id, name, points, width, attempt, last_step)
SELECT target, name, points, width, 0, last_step
FROM unnest(%(targets)s::bigint[], %(sources)s::bigint[]) pair (target, source)
JOIN experiments_series ON job_id = source
"""


def last_values(job_ids: Collection[int]) -> dict[int, dict[str, float | None]]:
    """By job id. A job without metrics is left out."""
    rows = sql.rows(_LAST, ids=job_ids) if job_ids else []
    return {job_id: msgspec.json.decode(last, type=dict[str, float | None]) for job_id, last in rows}


def series_of(job_ids: Collection[int], name: str) -> dict[int, list[Point]]:
    """One metric, by job id, in order of step. A job without it is left out."""
    rows = Series.objects.filter(job__in=job_ids, name=name).values_list("job", "points")
    return {job_id: points.listed(data) for job_id, data in rows}


def all_series(job_id: int, names: Collection[str] = ()) -> dict[str, list[Point]]:
    """Of one job, by name. With `names`, only those."""
    rows = Series.objects.filter(job=job_id, **({"name__in": names} if names else {})).order_by("name")
    return {name: points.listed(data) for name, data in rows.values_list("name", "points")}


def copy(sources: Mapping[int, int]) -> None:
    """Give each job the metrics of another. `sources` is by the id of the job that gets them."""
    for model, insert in ((JobMetrics, _COPY_LAST), (Series, _COPY_SERIES)):
        model.objects.filter(job__in=sources).delete()
        sql.rows(insert, targets=sources.keys(), sources=sources.values())
