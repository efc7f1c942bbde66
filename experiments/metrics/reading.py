"""Reads jobs' metrics from their clusters: in a step of its own while they run, and in the poll at their end.

Only a job's current attempt is read, so one that was left behind and still runs changes nothing.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models.functions import Now

from clusters import health
from clusters.drivers.base import Driver, Observation
from clusters.drivers.results import is_success
from clusters.drivers.tails import Source, Tail, Wanted
from clusters.models import Cluster
from experiments import celery_tasks
from experiments.metrics import recording
from experiments.metrics.lines import Cursor
from experiments.metrics.update import Update
from experiments.models import JobMetrics, Series
from experiments.search.results import spec_of
from jcs_common.db import sql
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.db.sql import Columns
from jobs.masking import Mask
from jobs.models import Attempt, Job, Sweep, Task
from jobs.states import POLLED
from jobs.steps import batches
from jobs.transitions.unit_of_work import attempts_transition
from jobs.warnings import WarningCode

GIVE_UP_AFTER = timedelta(seconds=30)  # For how long a last read that fails holds its job.
_BATCH = 50
# Bytes of one file in one read. With many jobs on a cluster, each gets a share of `_BYTES_OF_ALL`.
_MOST_BYTES, _LEAST_BYTES, _BYTES_OF_ALL = 4 << 20, 512 << 10, 64 << 20
# Seconds between two reads of an attempt. Each job on its cluster adds `_REST_FOR_EACH`.
_SHORTEST_REST, _REST_FOR_EACH, _LONGEST_REST = 1, 0.03, 60
_QUIET_REST = timedelta(seconds=5)
_SHARE_OF_A_CORE = 0.1  # What one cluster's jobs may take together. A job that is costly to read rests for longer.
_NEXT_POLL_WITHIN = 10
_PATIENCE = 1  # Seconds after which a poll leaves the remaining last reads to the next one.

_READ = "attempt.is_current AND attempt.phase IN ('pending', 'running', 'stopping')"
_BEGIN = f"""
INSERT INTO experiments_jobmetrics AS old (job_id, attempt, last, skipped_lines, is_thinned, progress, version, due_at)
SELECT job_id, number, '{{}}', 0, false, '{{}}', 0, statement_timestamp() FROM jobs_attempt attempt
WHERE id = ANY(%(ids)s) AND {_READ} AND NOT EXISTS (
    SELECT FROM experiments_jobmetrics known WHERE known.job_id = attempt.job_id AND known.attempt >= number
)
ORDER BY job_id
ON CONFLICT (job_id) DO UPDATE SET attempt = excluded.attempt, progress = '{{}}', version = old.version + 1,
    due_at = excluded.due_at, failing_since = NULL
WHERE old.attempt < excluded.attempt
"""
_OF_ATTEMPT = "jobmetrics.job_id = attempt.job_id AND jobmetrics.attempt = number AND jobmetrics.due_at IS NOT NULL"
_FOLLOWED = f"""
FROM jobs_attempt attempt JOIN experiments_jobmetrics jobmetrics ON {_OF_ATTEMPT}
WHERE cluster_id = %(cluster)s AND {_READ}
"""
_COUNT = f"SELECT count(*), extract(epoch FROM min(jobmetrics.due_at) - statement_timestamp())::float {_FOLLOWED}"
# Those that are nearly due come along, so that a cluster's attempts share their calls.
_TAKE_DUE = f"""
WITH due AS (
    SELECT attempt.id, attempt.job_id {_FOLLOWED} AND jobmetrics.due_at <= statement_timestamp() + %(rest)s / 2
    ORDER BY jobmetrics.due_at LIMIT {_BATCH} FOR NO KEY UPDATE OF jobmetrics SKIP LOCKED
)
UPDATE experiments_jobmetrics taken SET due_at = statement_timestamp() + %(rest)s
FROM due WHERE taken.job_id = due.job_id RETURNING due.id
"""
_OF_JOB: dict[str, Columns[Any]] = {"task": Columns(Task, only=["project"]), "sweep": Columns(Sweep, only=["search"])}
_JOB = Columns(Job, only=["run_spec", "is_trial"], related=_OF_JOB)
_ATTEMPT = Columns(Attempt, only=[*Attempt.REF_FIELDS, "number", "placed_at", "cluster_name"], related={"job": _JOB})
_ROW = Columns(JobMetrics)
_LOAD = f"""
SELECT {_ATTEMPT}, {_ROW}, number > 1 AND (
    EXISTS (SELECT FROM jobs_attempt earlier WHERE earlier.job_id = job.id AND earlier.left_checkpoint)
    OR EXISTS (SELECT FROM jobs_checkpoint WHERE job_id = job.id)
)
FROM jobs_attempt attempt JOIN experiments_jobmetrics jobmetrics ON {_OF_ATTEMPT}
JOIN jobs_job job ON job.id = attempt.job_id JOIN jobs_task task ON task.id = job.task_id
LEFT JOIN jobs_sweep sweep ON sweep.id = job.sweep_id
WHERE attempt.id = ANY(%(ids)s) AND {_READ} ORDER BY failing_since NULLS FIRST, attempt.id
"""


@dataclass
class _Read:
    """One read of one attempt."""

    attempt: Attempt
    row: JobMetrics
    resumes: bool
    tails: dict[Source, Tail] = field(default_factory=dict)
    error: Exception | None = None
    seconds: float = 0  # Of processor time.

    @cached_property
    def update(self) -> Update:
        patterns, most_names = self.attempt.job.run_spec.get("metrics", {}), settings.JCS_LIMITS.metric_names
        return Update(self.row, patterns, lambda name: self._mask.text(name), most_names)

    @cached_property
    def _mask(self) -> Mask:
        return self.attempt.mask()

    @property
    def objective(self) -> str:
        """The metric that its search judges it by, if it is a trial."""
        sweep = self.attempt.job.sweep
        return spec_of(sweep).metric if sweep and sweep.search else ""

    @property
    def missing(self) -> list[Wanted]:
        sources = [Source.METRICS, *([Source.LOG] if self.update.patterns else [])]
        key, cursors = self.attempt.key, self.update.progress.cursors
        return [Wanted(key, each, cursors[each].wanted_offset) for each in sources if each not in self.tails]


class Reader:
    """The poll's `MetricsReader`."""

    def follow(self, cluster: Cluster, attempt_ids: Collection[int]) -> None:
        sql.rows(_BEGIN, ids=attempt_ids)
        celery_tasks.READ_METRICS.enqueue(cluster.pk, machine=cluster.machine)

    def finish(self, driver: Driver, ended: Mapping[int, Observation]) -> Collection[int]:
        sql.rows(_BEGIN, ids=ended.keys())
        waiting, failed, deadline = sorted(ended), [], time.monotonic() + _PATIENCE
        while waiting and time.monotonic() < deadline:
            reads, waiting = _load(waiting[:_BATCH]), waiting[_BATCH:]
            _fetch(driver, reads, _MOST_BYTES)
            _parse(reads, has_ended=True)
            whole = [each for each in reads if not each.error and not each.missing]
            for each in whole:
                if is_success(ended[each.attempt.pk]):
                    each.update.at_success(each.objective)
            done = _record([*whole, *_given_up([each for each in reads if each.error])], None)
            failed += [each.attempt.pk for each in reads if each.row.job_id not in done and each.error]
            waiting += [each.attempt.pk for each in reads if each.row.job_id not in done and not each.error]
        return [*waiting, *failed]


def read_running(cluster: Cluster) -> None:
    """Each poll that sees metrics enqueues this step. Between polls, it enqueues itself."""
    count, wait = sql.rows(_COUNT, cluster=cluster.pk)[0]
    if count and wait <= 0:
        seconds = min(max(count * _REST_FOR_EACH, _SHORTEST_REST), _LONGEST_REST)
        rest, limit = timedelta(seconds=seconds), min(max(_BYTES_OF_ALL // count, _LEAST_BYTES), _MOST_BYTES)
        rest = max(rest, cluster.least_pause)
        reads = _load(sql.column(_TAKE_DUE, cluster=cluster.pk, rest=rest))
        _read_running(cluster, reads, limit, rest, count)
        count, wait = sql.rows(_COUNT, cluster=cluster.pk)[0]
    if count and wait < _NEXT_POLL_WITHIN:
        # A pause between batches too, which spreads many jobs' reads over their rest.
        pause = min(max(wait, _BATCH * _REST_FOR_EACH / 5), _SHORTEST_REST)
        celery_tasks.READ_METRICS.enqueue_after(pause, cluster.pk, machine=cluster.machine)


def _read_running(cluster: Cluster, reads: Sequence[_Read], limit: int, rest: timedelta, count: int) -> None:
    driver, began = cluster.connect(), time.thread_time()
    _fetch(driver, reads, limit)
    for each in reads if not cluster.abilities.data else ():
        each.seconds = (time.thread_time() - began) / len(reads)  # Such a cluster may send whole logs.
    _parse(reads, has_ended=False)
    if error := next((each.error for each in reads if each.error), None):
        batches.log_failure(f"Could not read metrics on {cluster}", error, cluster=cluster.name)
    answered = [each for each in reads if each.tails and not each.error]
    news = [each for each in answered if each.update.stored_progress() != each.row.progress]
    _record(news, rest, count)
    _set_due([each for each in reads if not each.tails and not each.error], timedelta())
    # Without a workdir, a driver may not know whether a job has a file, and each look at it is a call.
    is_costly = not cluster.abilities.data
    quiet = [each for each in answered if is_costly and not (each.row.last or each.update.patterns)]
    _set_due([*quiet, *(each for each in reads if each.error)], max(rest, _QUIET_REST))


def _set_due(reads: Sequence[_Read], wait: timedelta) -> None:
    if jobs := [each.row.job_id for each in reads]:
        JobMetrics.objects.filter(job__in=jobs, due_at__isnull=False).update(due_at=Now() + wait)


def _load(attempt_ids: Collection[int]) -> list[_Read]:
    rows = map(iter, sql.rows(_LOAD, ids=attempt_ids) if attempt_ids else [])
    return [_Read(_ATTEMPT.read(row), _ROW.read(row), next(row)) for row in rows]


def _fetch(driver: Driver, reads: Sequence[_Read], limit: int) -> None:
    """Fill in each read's tails or its error. A file that has been written anew is asked for again, from its start."""
    asked = reads
    while wanted := {file: each for each in asked if not each.error for file in each.missing}:
        try:
            found = driver.read_tails({each.attempt.key: each.attempt.ref for each in asked}, list(wanted), limit)
        except Exception as error:
            for each in asked:
                each.error = error
            return
        again = {}
        for file, tail in found.items():
            read = wanted[file]
            if isinstance(tail, Exception):
                read.error = tail
                continue
            if read.update.progress.cursors[file.source].is_outdated_by(tail):
                read.update.progress.cursors[file.source] = Cursor()
                if tail.start:
                    again[file.key] = read
                    continue
            read.tails[file.source] = tail
        asked = list(again.values())


def _parse(reads: Sequence[_Read], *, has_ended: bool) -> None:
    for read in (each for each in reads if not each.error):
        began = time.thread_time()
        try:
            for source, tail in read.tails.items():
                read.update.take(source, tail, has_ended=has_ended)
        except DATABASE_DOWN:
            raise
        except Exception as error:
            read.error = error
        read.seconds += time.thread_time() - began


def _given_up(failed: Sequence[_Read]) -> list[_Read]:
    """Those whose last read has failed for long enough, with nothing to record but a warning."""
    if not failed:
        return []
    rows = JobMetrics.objects.filter(job__in=[each.row.job_id for each in failed])
    rows.filter(failing_since=None).update(failing_since=Now())
    overdue = set(rows.filter(failing_since__lte=Now() - GIVE_UP_AFTER).values_list("job", flat=True))
    errors = {each.attempt.pk: each.error for each in failed if each.error and each.row.job_id in overdue}
    reads = _load(errors)
    for each in reads:
        why = each.attempt.mask().text(health.explain(errors[each.attempt.pk]))
        message = f"Its last metrics could not be read from {each.attempt.cluster_name}: {why}"
        each.update.warn(WarningCode.METRICS_INCOMPLETE, message)
    return reads


def _record(reads: Sequence[_Read], rest: timedelta | None, count: int = 1) -> set[int]:
    """Without a rest, these reads were the last. Returns the jobs that were recorded."""
    if not reads:
        return set()
    stored, series, updates = recording.stored_series([each.update for each in reads]), list[Series](), []
    for each in reads:
        began = time.thread_time()
        series += each.update.merge(stored[each.row.job_id], resumes=each.resumes)
        earned = min((each.seconds + time.thread_time() - began) * count / _SHARE_OF_A_CORE, _LONGEST_REST)
        updates.append((each.update, rest and max(rest, timedelta(seconds=earned))))
    # Warnings come first, and apart: tasks are locked before other rows, and a repeated warning does no harm.
    if warnings := {each.attempt.pk: each.update.warnings for each in reads if each.update.warnings}:
        with attempts_transition(warnings, POLLED) as (unit, attempts):
            for attempt in attempts:
                for code, message in warnings[attempt.pk].items():
                    unit.warn(attempt.job, code, message)
    with transaction.atomic():
        jobs = recording.write(updates, series)
    trials = [each.attempt.job for each in reads if each.attempt.job.is_trial and each.update.written]
    for sweep_id in {job.sweep_id for job in trials if job.pk in jobs and job.sweep_id}:
        celery_tasks.PRUNE.enqueue(sweep_id)
    return jobs
