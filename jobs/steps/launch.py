from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from clusters import health
from clusters.drivers.base import Cause, Driver, Launch, Observation, Status
from clusters.errors import Busy, ClusterError, OutcomeUnknown, Rejected, Unavailable
from clusters.models import Cluster, ClusterStatus
from jcs_common.db.leases import lease_due
from jcs_common.db.sql import Columns
from jobs import celery_tasks
from jobs.models import Attempt, Job, Task
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.steps.describing import describe_launch
from jobs.transitions import checkpointing, endings, progress
from jobs.transitions.unit_of_work import UnitOfWork

Answers = dict[str, Observation | Exception]
_KEY = Columns(Attempt, only=["key", "phase"])
_WHOLE = Columns(Attempt, related={"job": Columns(Job, related={"task": Columns(Task, only=["name", "project"])})})
_READY = """
cluster_id = %(cluster)s AND phase IN ('staging', 'submitting') AND (
    phase = 'submitting' OR %(is_online)s AND NOT EXISTS (
        SELECT FROM jobs_attempt_copies link JOIN storage_copy copy ON copy.id = link.copy_id
        WHERE link.attempt_id = attempt.id AND copy.state <> 'ready'
    ) AND (build_id IS NULL OR EXISTS (
        SELECT FROM storage_copy copy WHERE copy.build_id = attempt.build_id AND copy.state = 'ready'
    )) AND NOT EXISTS (
        SELECT FROM jobs_job job JOIN jobs_queue queue ON queue.id = job.queue_id
        WHERE job.id = attempt.job_id AND queue.status = 'paused'
    ) AND NOT awaits_checkpoint
)
"""
_NO_WORD = "The cluster cannot say yet whether it has the job."


class _NoRoom(Exception):
    """The workdir is full, and the attempt can no longer start."""


def launch(cluster: Cluster) -> None:
    """Submit the attempts whose inputs are there, and finish the submits that a worker left open."""
    is_online = cluster.status == ClusterStatus.ONLINE
    with lease_due(Attempt, _READY, batches.BATCH, cluster=cluster.pk, is_online=is_online) as lease:
        new = batches.leased(lease, _KEY, "AND phase = 'staging'")
        batches.record(new, [Phase.STAGING], lease.token, _commit_to_submit)
        if attempts := batches.leased(lease, _WHOLE, "AND phase = 'submitting' ORDER BY job.priority DESC, attempt.id"):
            _submit(cluster, attempts, {attempt.key for attempt in new}, lease.token)
    if len(lease.ids) == batches.BATCH:
        celery_tasks.enqueue(celery_tasks.LAUNCH, cluster)


def _commit_to_submit(unit: UnitOfWork, attempt: Attempt) -> None:
    lease: dict[str, Any] = {"lease_token": attempt.lease_token, "due_at": attempt.due_at}
    unit.advance(attempt, Phase.SUBMITTING, staged_at=unit.now, submitted_at=unit.now, **lease)


def _submit(cluster: Cluster, attempts: Sequence[Attempt], first_time: set[str], token: UUID) -> None:
    answers: Answers = {}
    never_reached = False
    try:
        driver = cluster.connect()
        answers |= _adopt(driver, [attempt for attempt in attempts if attempt.key not in first_time])
        launches = _launches(driver, cluster, [attempt for attempt in attempts if attempt.key not in answers], answers)
        answers |= driver.submit(launches) if launches else {}
        answers |= _fence_failures(cluster, attempts, answers, first_time)
    except Exception as error:
        health.record_failure(cluster, error)
        never_reached = isinstance(error, Unavailable) and not isinstance(error, Busy)
        answers = {attempt.key: answers.get(attempt.key, error) for attempt in attempts}
        if any(isinstance(answer, Rejected) for answer in answers.values()):
            answers |= _fence_failures(cluster, attempts, answers, first_time)

    periods = {each.pk: each.job.run_spec.get("checkpoint_every") for each in attempts}
    expecting_metrics = {each.pk for each in attempts if each.job.is_trial or each.job.run_spec.get("metrics")}

    def apply(unit: UnitOfWork, attempt: Attempt) -> None:
        answer = answers.get(attempt.key, OutcomeUnknown("The driver gave no answer."))
        if isinstance(answer, Observation):
            progress.observe(unit, attempt, _leaving_metrics_to_poll(answer, attempt.pk in expecting_metrics))
            if every := periods[attempt.pk]:
                unit.defer(checkpointing.schedule_saves, (attempt, every))
        elif isinstance(answer, _NoRoom):
            unit.enqueue(celery_tasks.SYNC, attempt)  # The submit may have left files.
            endings.withdraw(unit, attempt, Reason.NO_CLUSTER, f"{cluster}: {answer}")
        elif isinstance(answer, Rejected):
            unit.move_attempt(attempt, Phase.CLOSED)
            unit.enqueue(celery_tasks.SYNC, attempt)  # A node may have gone, and the submit may have left files.
            endings.fail(unit, attempt, Reason.REJECTED, f"{cluster} refused it: {health.explain(answer)}")
        elif isinstance(answer, Unavailable) and attempt.key in first_time and never_reached:
            endings.withdraw(unit, attempt, Reason.CLUSTER_UNREACHABLE, health.explain(answer))
        else:
            progress.postpone(unit, attempt, Reason.DELAYED, f"Submitting to {cluster}: {health.explain(answer)}")
            if cluster.poll_every:  # The next try begins with a poll.
                unit.note(attempt, due_at=unit.now + cluster.least_pause)

    batches.record(attempts, [Phase.SUBMITTING], token, apply)


def _leaving_metrics_to_poll(seen: Observation, expects_metrics: bool) -> Observation:
    """Only a poll records the end of an attempt that has metrics, because it reads them first."""
    has_run = seen.started_ago is not None
    if seen.status == Status.FINISHED and ((seen.has_metrics and seen.handle) or (expects_metrics and has_run)):
        return replace(seen, status=Status.RUNNING)
    return seen


def _fence_failures(cluster: Cluster, attempts: Sequence[Attempt], answers: Answers, first_time: set[str]) -> Answers:
    """An attempt is given up only with its claim taken, or an earlier submit that is late could still start it."""
    failed = [each for each in attempts if not isinstance(answers.get(each.key), Observation | Busy)]
    if not failed:
        return {}
    doomed = [each for each in failed if isinstance(answers.get(each.key), Rejected) and each.key not in first_time]
    try:
        driver = cluster.connect()
        no_room = health.check_room(cluster, driver)
        if not (refs := [each.ref for each in (failed if no_room else doomed)]):
            return {}
        driver.cancel(refs)
        seen = driver.poll(refs)
    except ClusterError as error:
        return {each.key: OutcomeUnknown(f"{answers[each.key]} {error}") for each in doomed}
    fenced: Answers = {}
    for ref in refs:
        found = seen.get(ref.key, Observation(Status.UNKNOWN))
        if found.status == Status.UNKNOWN:
            fenced[ref.key] = OutcomeUnknown(_NO_WORD)
        elif found.status != Status.ABSENT and (found.cause, found.started_ago) != (Cause.CANCELLED, None):
            fenced[ref.key] = found
        elif no_room:
            fenced[ref.key] = _NoRoom(no_room)
    return fenced


def _adopt(driver: Driver, attempts: Sequence[Attempt]) -> Answers:
    """An earlier submit may have got through. Only a key that is known to be absent is submitted again."""
    seen = driver.poll([attempt.ref for attempt in attempts]) if attempts else {}
    answers: Answers = {}
    for attempt in attempts:
        found = seen.get(attempt.key, Observation(Status.UNKNOWN))
        if found.status == Status.UNKNOWN:
            answers[attempt.key] = OutcomeUnknown(_NO_WORD)
        elif found.status != Status.ABSENT:
            answers[attempt.key] = found
    return answers


def _launches(driver: Driver, cluster: Cluster, attempts: Sequence[Attempt], answers: Answers) -> list[Launch]:
    """The launches that the driver accepts. The others get their answer here."""
    launches = []
    for attempt in attempts:
        try:
            described = describe_launch(attempt, cluster, driver)
            if objection := driver.validate(described):
                raise Rejected(objection)
            launches.append(described)
        except Exception as error:
            batches.log_failure(f"Cannot launch {attempt.key}", error, **attempt.log_fields)
            answers[attempt.key] = error
    return launches
