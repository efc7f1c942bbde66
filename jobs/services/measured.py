"""What attempts really use, beside what they were granted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import QuerySet

from clusters.resources import WHOLE
from jcs_common.db import database
from jcs_common.errors import NotFound
from jobs.models import Attempt, Job, Sample
from jobs.models.totals import TOTALS
from jobs.states import Phase

# An older sample says nothing of the present, as on a cluster that is out of reach.
_FRESH_FOR = timedelta(minutes=5)


@dataclass(frozen=True)
class Granted:
    nodes: int
    cpus: float  # Over all nodes.
    memory: int | None  # On each node.
    gpus: float  # Over all nodes.

    @classmethod
    def to(cls, attempt: Attempt) -> "Granted":
        nodes, gpus = len(attempt.shares), len(attempt.shares[0]["devices"].get("gpu", ()))
        return cls(nodes, nodes * attempt.cpu / 1000, attempt.memory or None, nodes * gpus * attempt.gpu_share / WHOLE)


@dataclass(frozen=True)
class Series:
    attempt: Attempt | None
    granted: Granted | None
    samples: Sequence[Sample]


@dataclass(frozen=True)
class Current:
    attempt: Attempt
    granted: Granted
    latest: Sample | None
    idle_seconds: float | None


def series_of(job: Job, number: int | None = None) -> Series:
    """Of the latest attempt, unless `number` names another."""
    attempts = job.attempts.select_related("meter").order_by("number")
    attempt = (attempts.filter(number=number) if number else attempts).last()
    if attempt:
        return Series(attempt, Granted.to(attempt), list(attempt.samples.order_by("at")))
    if number:
        raise NotFound(f"{job.name} has no attempt {number}.")
    return Series(None, None, [])


def running() -> QuerySet[Attempt]:
    attempts = Attempt.objects.filter(phase__in=[Phase.RUNNING, Phase.STOPPING], is_current=True).exclude(
        started_at=None
    )
    own = "number", "cluster_name", "cpu", "memory", "shares", "gpu_share", "started_at", *TOTALS
    meter = (f"meter__{name}" for name in ("idle_seconds", "gpu_seconds", *TOTALS))
    names = "job__name", "job__queue__name", "job__project__name", "job__task__name", "job__task__user__username"
    return attempts.select_related("meter", "job__queue", "job__project", "job__task__user").only(*own, *meter, *names)


def current(attempts: Sequence[Attempt]) -> list[Current]:
    if not attempts:
        return []
    recent = Sample.objects.filter(attempt__in=attempts, at__gt=database.now() - _FRESH_FOR)
    latest = {each.attempt_id: each for each in recent.order_by("attempt_id", "-at").distinct("attempt_id")}
    return [Current(each, Granted.to(each), latest.get(each.pk), _idle(each, each.pk in latest)) for each in attempts]


def _idle(attempt: Attempt, is_fresh: bool) -> float | None:
    return round(attempt.meter.idle_seconds) if is_fresh and attempt.meter.gpu_seconds else None
