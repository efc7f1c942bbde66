"""Writes what reads have found."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta

import msgspec

from experiments.metrics.update import Update
from experiments.models import Series
from jcs_common.db import sql

_STORED = """
SELECT job_id, name, points, width, attempt, last_step
FROM experiments_series JOIN unnest(%(jobs)s::bigint[], %(names)s::text[]) wanted (job_id, name) USING (job_id, name)
"""
# A row that another read, or a later attempt, has changed meanwhile is left alone.
_WRITE = """
UPDATE experiments_jobmetrics old SET last = new.last, skipped_lines = new.skipped_lines, is_thinned = new.is_thinned,
    progress = new.progress, version = old.version + 1, due_at = statement_timestamp() + new.rest * interval '1 second'
FROM jsonb_to_recordset(%(rows)s::jsonb) new (
    job_id bigint, version bigint, last jsonb, skipped_lines bigint, is_thinned boolean, progress jsonb, rest float
)
WHERE old.job_id = new.job_id AND old.version = new.version AND old.job_id = ANY(ARRAY(
    SELECT job_id FROM experiments_jobmetrics WHERE job_id = ANY(%(jobs)s) ORDER BY job_id FOR NO KEY UPDATE
))
RETURNING old.job_id
"""


def stored_series(updates: Collection[Update]) -> dict[int, dict[str, Series]]:
    """Those that the updates add to, by job id and name."""
    wanted = [(each.row.job_id, name) for each in updates for name in each.written]
    found: dict[int, dict[str, Series]] = defaultdict(dict)
    rows = sql.rows(_STORED, jobs=[job for job, _ in wanted], names=[name for _, name in wanted]) if wanted else []
    for job_id, name, points, width, attempt, last_step in rows:
        series = Series(job_id=job_id, name=name, points=points, width=width, attempt=attempt, last_step=last_step)
        found[job_id][name] = series
    return found


def write(updates: Sequence[tuple[Update, timedelta | None]], series: Sequence[Series]) -> set[int]:
    """Each update comes with the time until its next read, if there is one. Returns the jobs that were written.

    Call it in a transaction.
    """
    rows = [
        {name: getattr(each.row, name) for name in ("job_id", "version", "last", "skipped_lines", "is_thinned")}
        | {"progress": each.stored_progress(), "rest": None if rest is None else rest.total_seconds()}
        for each, rest in updates
    ]
    jobs = set(sql.column(_WRITE, rows=msgspec.json.encode(rows).decode(), jobs=[each["job_id"] for each in rows]))
    Series.objects.bulk_create(
        [each for each in series if each.job_id in jobs],
        batch_size=200,
        update_conflicts=True,
        unique_fields=["job", "name"],
        update_fields=["points", "width", "attempt", "last_step"],
    )
    return jobs
