"""Logs and counts what a unit of work has changed, once that is committed."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache

from jobs.metrics import ATTEMPTS_FAILED, JOBS_ENDED, PHASE_SECONDS, PREEMPTIONS
from jobs.models import Attempt, Job, Queue
from jobs.states import FINAL, JobState, Outcome, Reason

logger = logging.getLogger("jobs")

# By the timestamp that ends it: a phase, and the timestamp that begins it.
_PHASES = {
    "placed_at": ("queued", "queued_at"),
    "staged_at": ("staging", "placed_at"),
    "started_at": ("starting", "submitted_at"),
    "finished_at": ("running", "started_at"),
    "returned_at": ("returning", "finished_at"),
}
MILESTONES = frozenset({*_PHASES, "outcome"})


def report(jobs: Iterable[Job], reached: Mapping[Attempt, set[str]]) -> None:
    """`reached` has the milestones that each attempt has just been given."""
    for attempt, milestones in reached.items():
        for name in milestones & _PHASES.keys():
            phase, start = _PHASES[name]
            _observe(phase, attempt.cluster_name, getattr(attempt, start), getattr(attempt, name))
        if "started_at" in milestones:
            _log(attempt, "started")
        if "outcome" in milestones:
            _log(attempt, attempt.outcome, attempt.message)
            if attempt.outcome == Outcome.FAILED:
                ATTEMPTS_FAILED.add(attempt.reason, attempt.cluster_name)
            if attempt.preempted_by and attempt.reason == Reason.PREEMPTED:
                PREEMPTIONS.add(_queue_name(attempt.job.queue_id), attempt.cluster_name)
    for job in (each for each in jobs if each.state in FINAL):
        JOBS_ENDED.add(job.state, _queue_name(job.queue_id), job.cluster)
        if job.state == JobState.SUCCEEDED:
            _observe("total", job.cluster, job.created_at, job.ended_at)


def _observe(phase: str, cluster: str, start: datetime | None, end: datetime | None) -> None:
    if start and end:
        PHASE_SECONDS.observe(max((end - start).total_seconds(), 0), phase, cluster)


def _log(attempt: Attempt, what: str, why: str = "") -> None:
    sentence = f"Attempt {attempt.number} of job {attempt.job_id} {what} on {attempt.cluster_name}. {why}"
    logger.info("%s", " ".join(sentence.split()), extra=attempt.log_fields)


@cache
def _queue_name(queue_id: int) -> str:
    """Caching is safe, because a queue is never renamed and its id is never reused."""
    return Queue.objects.values_list("name", flat=True).get(pk=queue_id)
