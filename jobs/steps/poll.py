"""Asks a cluster how its attempts are doing. Polling needs no lease: an observation is valid whoever records it.

A round asks about all of a cluster's attempts, when the cluster's own due time has come. Between rounds, an attempt has
a due time only while it is young, is stopping, or has said that it has ended. So a long job's row is not written to.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Protocol

from django.db.models.functions import Now

from clusters import health
from clusters.drivers.base import Driver, Observation, Ref, Status
from clusters.errors import ScriptFailed
from clusters.models import Cluster
from jcs_common.db import sql
from jcs_common.db.database import DATABASE_DOWN
from jobs import celery_tasks
from jobs.states import POLLED, Phase
from jobs.steps import batches, measure
from jobs.transitions import progress
from jobs.transitions.progress import Known

POLL_BATCH = 1000
# A wrapper on another machine cannot say that it has ended, so a short job there is looked at between ticks.
_JUST_SUBMITTED, _QUICK_POLL_SECONDS = timedelta(seconds=2), 0.2
_WORTH_MEASURING = timedelta(seconds=measure.SHORTEST_PAUSE)
_UNKNOWN = Observation(Status.UNKNOWN)

_OF_CLUSTER = "cluster_id = %(cluster)s AND phase IN ('pending', 'running', 'stopping')"
_START_ROUND = f"""
UPDATE clusters_cluster SET poll_due_at = statement_timestamp() + %(pause)s
WHERE id = %(cluster)s AND coalesce(poll_due_at <= statement_timestamp(), true)
    AND EXISTS (SELECT FROM jobs_attempt WHERE {_OF_CLUSTER})
RETURNING id
"""
# A young attempt is due again after a quarter of its age. With `together`, all are taken as soon as one is due.
_TAKE_DUE = f"""
UPDATE jobs_attempt SET due_at = CASE
    WHEN %(only_rounds)s THEN NULL
    WHEN phase = 'stopping' THEN statement_timestamp() + interval '0.5 seconds'
    WHEN statement_timestamp() - submitted_at < 4 * %(pause)s
        THEN statement_timestamp() + (statement_timestamp() - submitted_at) / 4
END
WHERE id = ANY(ARRAY(
    SELECT id FROM jobs_attempt
    WHERE {_OF_CLUSTER} AND due_at <= CASE WHEN %(together)s THEN 'infinity' ELSE statement_timestamp() END
        AND EXISTS (SELECT FROM jobs_attempt WHERE {_OF_CLUSTER} AND due_at <= statement_timestamp())
    FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING id, statement_timestamp() - submitted_at
"""
_KNOWN = """
SELECT attempt.id, phase, silent_since, job.message, key, handle, jsonb_array_length(shares),
    ARRAY(SELECT share ->> 'node' FROM jsonb_array_elements(shares) share WHERE is_pinned),
    job.is_trial OR job.run_spec -> 'metrics' <> '{{}}'
FROM jobs_attempt attempt JOIN jobs_job job ON job.id = attempt.job_id
WHERE {condition} ORDER BY attempt.id
"""
_WAKE = """
UPDATE jobs_attempt SET due_at = statement_timestamp() FROM clusters_cluster cluster
WHERE cluster.id = cluster_id AND jobs_attempt.id = ANY(ARRAY(
    SELECT id FROM jobs_attempt WHERE key = ANY(%(keys)s) AND phase = ANY(%(phases)s) FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING cluster.id, cluster.machine
"""
_ASK_AGAIN = """
UPDATE jobs_attempt SET due_at = statement_timestamp() WHERE id = ANY(ARRAY(
    SELECT id FROM jobs_attempt WHERE id = ANY(%(ids)s) AND phase = ANY(%(phases)s) FOR NO KEY UPDATE SKIP LOCKED
))
"""


class MetricsReader(Protocol):
    """Is told only of attempts that have a metrics file, or are expected to: trials, and jobs with patterns."""

    def follow(self, cluster: Cluster, attempt_ids: Collection[int]) -> None:
        """These are running."""

    def finish(self, driver: Driver, ended: Mapping[int, Observation]) -> Collection[int]:
        """Read the last of these, by id. Returns those whose end must wait for another poll."""


def poll(cluster: Cluster, reader: MetricsReader | None = None) -> None:
    driver, only_rounds = cluster.driver_class or Driver, bool(cluster.poll_every)
    pause = timedelta(seconds=cluster.poll_every or driver.longest_poll)
    is_round = bool(sql.rows(_START_ROUND, cluster=cluster.pk, pause=pause))
    # A remote call costs about the same for all attempts as for one.
    together = not driver.tells_ends
    ages = dict(sql.rows(_TAKE_DUE, cluster=cluster.pk, pause=pause, only_rounds=only_rounds, together=together))
    # Jobs that end at once are spared the query.
    may_measure = is_round or (not only_rounds and max(ages.values(), default=timedelta()) >= _WORTH_MEASURING)
    measured = measure.due(cluster) if may_measure else set()
    if not (is_round or ages):
        return
    asked, expected = _known(cluster, None if is_round else ages.keys() | measured, measured)
    if only_rounds and not is_round:
        _cancel_early(cluster, asked)
    elif only_rounds:
        if _ask(cluster, asked, expected, reader):
            Cluster.objects.filter(pk=cluster.pk).update(answered_at=Now())
    else:
        for start in range(0, len(asked), POLL_BATCH):
            if not _ask(cluster, asked[start : start + POLL_BATCH], expected, reader):
                return
        if together and (youngest := min(ages.values(), default=_JUST_SUBMITTED)) < _JUST_SUBMITTED:
            wait = max(_QUICK_POLL_SECONDS, youngest.total_seconds() / 4)
            celery_tasks.POLL.enqueue_after(wait, cluster.pk, machine=cluster.machine)


def wake(keys: Collection[str]) -> None:
    """These attempts say that they have ended. Only a poll is believed, so ask for one."""
    for cluster_id, machine in set(sql.rows(_WAKE, keys=keys, phases=POLLED)):
        celery_tasks.POLL.enqueue(cluster_id, machine=machine)


def _known(cluster: Cluster, ids: Collection[int] | None, measured: Collection[int]) -> tuple[list[Known], set[int]]:
    """The attempts, and the ids of those that are expected to have metrics."""
    condition = _OF_CLUSTER if ids is None else f"{_OF_CLUSTER} AND attempt.id = ANY(%(ids)s)"
    rows = sql.rows(_KNOWN.format(condition=condition), cluster=cluster.pk, ids=ids)
    known = [
        Known(pk, phase, silent_since, message, Ref(key, handle, ranks, tuple(nodes), pk in measured))
        for pk, phase, silent_since, message, key, handle, ranks, nodes, _ in rows
    ]
    return known, {row[0] for row in rows if row[-1]}


def _cancel_early(cluster: Cluster, due: Sequence[Known]) -> None:
    """With `poll_every`, a cancel is the one call that does not wait for the next round."""
    if stopping := [each.ref for each in due if each.phase == Phase.STOPPING]:
        try:
            cluster.connect().cancel(stopping)
        except Exception as error:
            batches.log_failure(f"Leaving a cancel on {cluster} to its next poll", error, cluster=cluster.name)


def _ask(cluster: Cluster, asked: Sequence[Known], expected: set[int], reader: MetricsReader | None) -> bool:
    """Returns whether the cluster answered."""
    unfenced = set()
    try:
        driver = cluster.connect()
        if stopping := [each.ref for each in asked if each.phase == Phase.STOPPING]:
            try:
                driver.cancel(stopping)
            except ScriptFailed as error:
                batches.log_failure(f"Could not cancel on {cluster}", error, cluster=cluster.name)
                unfenced = {ref.key for ref in stopping}
        seen = driver.poll([each.ref for each in asked])
    except Exception as error:
        health.record_failure(cluster, error)
        return False
    # Until its cancel has gone through, an absent attempt can still be started by a late submit.
    seen = {key: found for key, found in seen.items() if found.status != Status.ABSENT or key not in unfenced}
    seen = {each.ref.key: _UNKNOWN for each in asked if each.ref.key not in unfenced} | seen
    news = [each for each in asked if each.ref.key in seen and progress.is_news(each, seen[each.ref.key])]

    def record(attempts: Sequence[Known]) -> None:
        batches.record(attempts, POLLED, None, lambda unit, attempt: progress.observe(unit, attempt, seen[attempt.key]))

    answers = ((each.pk, seen.get(each.ref.key, _UNKNOWN)) for each in asked)
    with_metrics = {pk: answer for pk, answer in answers if reader and (answer.has_metrics or pk in expected)}
    ended = {pk: answer for pk, answer in with_metrics.items() if answer.status == Status.FINISHED}
    record([each for each in news if each.pk not in ended])
    if reader and with_metrics:
        unread = _read_metrics(cluster, driver, reader, with_metrics, ended)
        record([each for each in news if each.pk in ended and each.pk not in unread])
    if found := {each.pk: seen.get(each.ref.key, _UNKNOWN).usage for each in asked if each.ref.wants_usage}:
        try:
            measure.record(found)
        except DATABASE_DOWN:
            raise
        except Exception as error:
            batches.log_failure(f"Could not record what jobs use on {cluster}", error, cluster=cluster.name)
    return True


def _read_metrics(
    cluster: Cluster,
    driver: Driver,
    reader: MetricsReader,
    seen: Mapping[int, Observation],
    ended: Mapping[int, Observation],
) -> Collection[int]:
    """Returns the attempts whose end must wait. If the reader itself fails, none does."""
    try:
        if unread := reader.finish(driver, ended) if ended else ():
            sql.rows(_ASK_AGAIN, ids=unread, phases=POLLED)
        if running := [pk for pk, each in seen.items() if each.status == Status.RUNNING]:
            reader.follow(cluster, running)
    except DATABASE_DOWN:
        raise
    except Exception as error:
        batches.log_failure(f"Could not read metrics on {cluster}", error, cluster=cluster.name)
        return ()
    return unread
