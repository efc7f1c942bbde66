"""The front page."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import Count, Q
from django.http import HttpRequest

from clusters.models import Cluster
from console import history, own_work
from console.base import Context, frame_for
from console.templatetags.console import span
from inference.models import Instance, Service
from inference.states import InstanceState, ServiceState
from inference.traffic import Traffic
from jcs_common.db import database
from jcs_common.runtime.broker import BROKER_DOWN
from jcs_common.runtime.queues import WorkerQueue
from jobs.models import Queue, Task
from jobs.states import UNPLACED, JobState
from monitoring import heartbeats, utilisation

_SERVICES_SHOWN = 12
_TITLES = {
    WorkerQueue.STEPS.value: "Step workers",
    WorkerQueue.TRANSFERS.value: "Transfer workers",
    heartbeats.BEAT: "Beat",
}


@dataclass(frozen=True)
class Vital:
    name: str
    tone: str
    detail: str


def add_overview(request: HttpRequest, context: Context) -> Context:
    """It spans all projects, so anyone but an operator gets their own work instead."""
    context["frame"] = frame_for(request)
    if not request.user.is_superuser:
        return context | {"own": own_work.of(request)}
    period = asked if (asked := request.GET.get("period", "")) in history.PERIODS else "day"
    clusters, traffic, states = list(Cluster.objects.order_by("name")), Traffic.read(database.now()), Counter[str]()
    for (state, _, _), count in utilisation.unfinished_jobs().items():
        states[state] += count
    return context | {
        "vitals": list(_vitals(traffic)),
        "first_steps": _first_steps(request, clusters),
        "active": sum(count for state, count in states.items() if state not in UNPLACED),
        "active_query": ",".join(state for state in utilisation.UNFINISHED if state not in UNPLACED),
        "queued": states[JobState.QUEUED],
        "clusters": utilisation.of_clusters(clusters),
        "queues": utilisation.of_queues(list(Queue.objects.order_by("name"))),
        "period": period,
        "periods": history.PERIODS,
        "history": history.of_last(period),
        "services": _services(traffic),
    }


def _first_steps(request: HttpRequest, clusters: list[Cluster]) -> dict[str, bool] | None:
    """Whether each is done, until all are or the operator hides them."""
    if "hide_first_steps" in request.COOKIES:
        return None
    done = {"task": Task.objects.exists(), "cluster": len(clusters) > 1, "team": User.objects.count() > 1}
    return None if all(done.values()) else done


def _vitals(traffic: Traffic) -> Iterator[Vital]:
    try:
        heard = heartbeats.heard()
    except BROKER_DOWN:
        yield Vital("Redis", "bad", "not answering, so nothing starts")
    else:
        for role, title in _TITLES.items():
            alive = [each.machine for each in heard if each.role == role and each.is_alive]
            silent = [
                f"{each.machine} silent for {span(each.age)}"
                for each in heard
                if each.role == role and not each.is_alive
            ]
            words = [f"alive on {alive[0] if len(alive) == 1 else f'{len(alive)} machines'}"] if alive else []
            tone = "bad" if not alive else "warn" if silent else "good"
            yield Vital(title, tone, ", ".join([*words, *silent]) or "not running")
    age = utilisation.job_loop_age()
    is_late = age is None or age > utilisation.JOB_LOOP_MAX_AGE
    detail = "has never run" if age is None else f"last ran {span(age)} ago" if is_late else "running"
    yield Vital("Job loop", "bad" if is_late else "good", detail)
    count = len(traffic.fresh)
    yield Vital("Gateways", "good" if count else "warn", f"{count} alive" if count else "not running")


def _services(traffic: Traffic) -> list[tuple[Service, int, float]]:
    """Those in trouble first, each with its ready instances and its load."""
    is_well = ~Q(state__in=[ServiceState.FAILED, ServiceState.DEGRADED])
    rows = Service.objects.filter(deleted_at=None).select_related("project").annotate(is_well=is_well)
    services = list(rows.order_by("is_well", "is_stopped", "name")[:_SERVICES_SHOWN])
    serving = Instance.objects.filter(service__in=services, state=InstanceState.READY)
    ready = dict(serving.values_list("service").annotate(Count("pk")))
    return [(each, ready.get(each.pk, 0), traffic.load_of(each.pk).in_flight) for each in services]
