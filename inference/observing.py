"""Reads the database into the inputs of `inference.decisions`."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from math import inf

from django.db.models import Prefetch, QuerySet

from clusters.drivers.wrapper import warning_lead
from clusters.models import Cluster, ClusterStatus, Health
from inference.decisions.lifecycle import Seen
from inference.models import Checkup, Instance, Service
from inference.states import GONE, InstanceState, Intent
from inference.traffic import Traffic
from jcs_common.db import database
from jobs.models import Attempt
from jobs.services.operate import is_unheard
from jobs.states import FINAL, LIVE, JobState, Phase


def with_attempts(instances: QuerySet[Instance]) -> QuerySet[Instance]:
    current = Attempt.objects.filter(is_current=True).select_related("cluster", "checkup").defer("cluster__inventory")
    rows = instances.select_related("revision", "job").defer("revision__template", "job__requirements")
    return rows.prefetch_related(Prefetch("job__attempts", current, "current")).order_by("pk")


def attempt_of(instance: Instance) -> Attempt | None:
    """The current attempt of an instance that was loaded by `with_attempts`."""
    return next(iter(instance.job.current), None)  # type: ignore[attr-defined]


def checkup_of(instance: Instance) -> Checkup | None:
    attempt = attempt_of(instance)
    return getattr(attempt, "checkup", None) if attempt and attempt.phase == Phase.RUNNING else None


@dataclass(frozen=True)
class World:
    services: list[Service]
    instances: dict[int, list[Instance]]  # By service.
    traffic: Traffic
    unusable: frozenset[str]  # Clusters that are not online and healthy.
    now: datetime

    @classmethod
    def read(cls, services: QuerySet[Service]) -> "World":
        found, now = list(services.select_related("project", "revision", "stable").order_by("pk")), database.now()
        instances: defaultdict[int, list[Instance]] = defaultdict(list)
        if not found:
            return cls([], instances, Traffic([], now), frozenset(), now)
        for instance in with_attempts(Instance.objects.filter(service__in=found).exclude(state__in=GONE)):
            instances[instance.service_id].append(instance)
        unusable = Cluster.objects.exclude(status=ClusterStatus.ONLINE, health=Health.HEALTHY)
        return cls(found, instances, Traffic.read(now), frozenset(unusable.values_list("name", flat=True)), now)

    def see(self, instance: Instance) -> Seen:
        job, attempt, checkup = instance.job, attempt_of(instance), checkup_of(instance)
        started = attempt.started_at if attempt and attempt.phase == Phase.RUNNING else None
        limit = attempt.time_limit if attempt else None
        return Seen(
            InstanceState(instance.state),
            Intent(instance.intent),
            instance.state_since.timestamp(),
            job.created_at.timestamp(),
            job_ending=_ending(instance),
            running_since=started.timestamp() if started else None,
            warned_at=started.timestamp() + _time_to_warning(instance, limit) if started and limit else None,
            lost_for=self._lost_for(attempt),
            passed_at=checkup.passed_at.timestamp() if checkup and checkup.passed_at else None,
            failures=checkup.failures if checkup else 0,
            failing_for=checkup.failing_for if checkup else 0,
            health_message=checkup.message if checkup else "",
            is_let_go=self.traffic.has_let_go(instance),
        )

    def _lost_for(self, attempt: Attempt | None) -> float | None:
        if not (attempt and attempt.phase in LIVE and is_unheard(attempt)):
            return None
        since = attempt.silent_since or (attempt.cluster.unreachable_since if attempt.cluster else None)
        return (self.now - since).total_seconds() if since else inf


def _time_to_warning(instance: Instance, limit: int) -> float:
    return limit - warning_lead(limit, instance.job.get_run_spec().grace_within(limit))


def _ending(instance: Instance) -> str:
    job = instance.job
    if job.state not in FINAL:
        return ""
    return "The command ended, with exit code 0." if job.state == JobState.SUCCEEDED else job.message or job.state
