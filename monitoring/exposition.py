"""What /metrics answers. Any web process gives the figures of the whole installation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from math import inf

from django.conf import settings
from django.db.models import Count, Min, Q
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

import storage.transfers.meter  # noqa: F401  Nothing else in a web process has to load it.
from clusters.models import Cluster, ClusterStatus, Health
from clusters.resources import in_cpus
from events.models import Delivery, WebhookStatus
from inference.metrics import CODES, REQUESTS
from inference.models import Instance, Service
from inference.states import GONE, InstanceState
from inference.traffic import Traffic
from jcs_common.db import database
from jcs_common.runtime import metrics
from jcs_common.runtime.broker import BROKER_DOWN
from jcs_common.runtime.steps import STEP_ERRORS, STEP_SECONDS
from jobs.metrics import ATTEMPTS_FAILED
from jobs.models import Job, Queue
from jobs.services import measured
from jobs.states import JobState, Reason
from monitoring import heartbeats, utilisation

Values = Mapping[tuple[str, ...], float]


class _Everything(Collector):
    def collect(self) -> Iterator[Metric]:
        clusters, queues = list(Cluster.objects.order_by("name")), list(Queue.objects.order_by("name"))
        services = list(Service.objects.filter(deleted_at=None).select_related("project").order_by("pk"))
        yield _gauge("jcs_info", "Always 1.", "version", {(settings.JCS_VERSION,): 1})
        yield from _jobs(queues)
        yield from _clusters(clusters)
        yield from _queues(queues)
        yield from _measured()
        yield from _services(services)
        yield from _shared(_names_what_is_gone(clusters, services), _watched_series(clusters, services))


def render() -> bytes:
    return generate_latest(_Everything())


def _gauge(name: str, about: str, labels: str, values: Values) -> Metric:
    family = GaugeMetricFamily(name, about, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _jobs(queues: list[Queue]) -> Iterator[Metric]:
    names = {queue.pk: queue.name for queue in queues}
    counts: dict[tuple[str, ...], float] = {(JobState.QUEUED, name, ""): 0 for name in names.values()}
    counts |= {(state, names.get(queue, ""), at): n for (state, queue, at), n in utilisation.unfinished_jobs().items()}
    yield _gauge("jcs_jobs", "Unfinished jobs.", "state queue cluster", counts)
    now = database.now()
    oldest = dict(Job.objects.filter(state=JobState.QUEUED).values_list("queue").annotate(Min("queued_at")))
    waits: Values = {(name,): (now - oldest.get(pk, now)).total_seconds() for pk, name in names.items()}
    yield _gauge("jcs_queue_oldest_wait_seconds", "Of the job that has been queued for longest.", "queue", waits)
    age = utilisation.job_loop_age()
    yield _gauge("jcs_job_loop_age_seconds", "Since the job loop last ran.", "", {(): inf if age is None else age})
    unsent = Delivery.objects.filter(due_at__isnull=False, webhook__status=WebhookStatus.ACTIVE).count()
    yield _gauge("jcs_webhook_deliveries_pending", "Of active webhooks.", "", {(): unsent})


def _clusters(clusters: list[Cluster]) -> Iterator[Metric]:
    healthy: Values = {(each.name,): each.health == Health.HEALTHY for each in clusters}
    yield _gauge("jcs_cluster_healthy", "1 if its last contact succeeded.", "cluster", healthy)
    statuses: Values = {(each.name, name): each.status == name for each in clusters for name in ClusterStatus.values}
    yield _gauge("jcs_cluster_status", "1 for the status that it has been given.", "cluster status", statuses)
    uses = [(each.cluster.name, use) for each in utilisation.of_clusters(clusters) for use in each.uses]
    yield from _uses("cluster", uses, "capacity")


def _queues(queues: list[Queue]) -> Iterator[Metric]:
    found = utilisation.of_queues(queues)
    yield from _uses("queue", [(each.queue.name, use) for each in found for use in each.uses], "quota")
    borrowed, _ = _values((each.queue.name, use) for each in found for use in each.borrowed)
    yield _gauge("jcs_queue_borrowed", "The part of its use that is above its quota.", "queue resource", borrowed)
    spent, budget = _values((each.queue.name, use) for each in found for use in each.spent)
    yield _gauge("jcs_queue_spent_hours", "Of its budget, in this week or month.", "queue resource", spent)
    yield _gauge("jcs_queue_budget_hours", "For each week or month.", "queue resource", budget)


def _measured() -> Iterator[Metric]:
    """A job counts in both figures or in neither, so that one can be divided by the other."""
    used, granted = defaultdict[tuple[str, ...], float](float), defaultdict[tuple[str, ...], float](float)
    idle = defaultdict[tuple[str, ...], float](float)
    for each in measured.current(list(measured.running())):
        labels = each.attempt.job.project.name, each.attempt.job.queue.name, each.attempt.cluster_name
        if not (now := each.latest):
            continue
        has = each.granted
        for resource, amount, times, whole in (
            ("cpu", now.cpus, 1, has.cpus),
            ("memory", now.memory, has.nodes, (has.memory or 0) * has.nodes),
            ("gpu", now.gpu_utilisation, has.gpus, has.gpus),
        ):
            if amount is not None and whole:
                used[*labels, resource] += amount * times
                granted[*labels, resource] += whole
        idle[labels] += has.gpus if each.idle_seconds else 0
    names = "project queue cluster"
    yield _gauge("jcs_measured_used", "CPUs, bytes and GPUs that running jobs really use.", f"{names} resource", used)
    yield _gauge("jcs_measured_granted", "What those jobs were granted.", f"{names} resource", granted)
    yield _gauge("jcs_idle_gpus", "GPUs of running jobs that use none of theirs.", names, idle)


def _uses(noun: str, uses: Iterable[tuple[str, utilisation.Use]], limit: str) -> Iterator[Metric]:
    used, limits = _values(uses)
    yield _gauge(f"jcs_{noun}_used", "CPUs, bytes and devices that our jobs hold.", f"{noun} resource", used)
    yield _gauge(f"jcs_{noun}_{limit}", "CPUs, bytes and devices.", f"{noun} resource", limits)


def _values(uses: Iterable[tuple[str, utilisation.Use]]) -> tuple[Values, Values]:
    used, limits = dict[tuple[str, ...], float](), dict[tuple[str, ...], float]()
    for name, use in uses:
        for values, amount in ((used, use.used), (limits, use.limit)):
            if amount is not None:
                values[name, use.resource] = in_cpus({use.resource: amount})[use.resource]
    return used, limits


def _services(services: list[Service]) -> Iterator[Metric]:
    keys, traffic = {each.pk: (each.project.name, each.name) for each in services}, Traffic.read(database.now())
    present = Instance.objects.filter(~Q(state__in=GONE), service__in=keys)
    counts: dict[tuple[str, ...], float] = {(*key, InstanceState.READY): 0 for key in keys.values()}
    counts |= {(*keys[pk], state): n for pk, state, n in present.values_list("service", "state").annotate(Count("pk"))}
    yield _gauge("jcs_service_instances", "Those that have not ended.", "project service state", counts)
    wanted: Values = {keys[each.pk]: each.wanted for each in services}
    yield _gauge("jcs_service_instances_wanted", "Just now.", "project service", wanted)
    loads: Values = {key: traffic.load_of(pk).in_flight for pk, key in keys.items()}
    yield _gauge("jcs_gateway_requests_in_flight", "Or waiting; the mean of a few seconds.", "project service", loads)
    yield _gauge("jcs_gateways", "Those that have reported lately.", "", {(): len(traffic.fresh)})


def _names_what_is_gone(clusters: list[Cluster], services: list[Service]) -> Callable[[dict[str, str]], bool]:
    def is_gone(labels: dict[str, str]) -> bool:
        # Asked again, in case it was made after this scrape began.
        if "service" in labels and (labels["project"], labels["service"]) not in served:
            return not Service.objects.filter(
                project__name=labels["project"], name=labels["service"], deleted_at=None
            ).exists()
        return labels.get("cluster", "") not in names and not Cluster.objects.filter(name=labels["cluster"]).exists()

    names, served = {"", *(each.name for each in clusters)}, {(each.project.name, each.name) for each in services}
    return is_gone


def _watched_series(clusters: list[Cluster], services: list[Service]) -> dict[metrics.Counter, list[metrics.Labels]]:
    """Series to export from zero, since an alert would miss the first increase of a series that was absent."""
    faults = (Reason.LOST, Reason.REJECTED, Reason.STAGING_FAILED)
    return {
        ATTEMPTS_FAILED: [(reason, each.name) for each in clusters for reason in faults],
        REQUESTS: [(each.project.name, each.name, code) for each in services for code in CODES],
    }


def _shared(
    is_gone: Callable[[dict[str, str]], bool], watched: dict[metrics.Counter, list[metrics.Labels]]
) -> Iterator[Metric]:
    """Metrics kept in Redis. They are omitted while Redis is down, since zeros would look like a counter reset."""
    try:
        totals, alive = metrics.totals(is_gone), Counter(each.role for each in heartbeats.heard() if each.is_alive)
    except BROKER_DOWN:
        totals = None
    yield _gauge("jcs_broker_up", "1 if Redis answers.", "", {(): totals is not None})
    if totals is None:
        return
    for each, series in (watched | {STEP_ERRORS: list(totals[STEP_SECONDS.name])}).items():
        totals[each.name] = {labels: {"": 0.0} for labels in series} | totals[each.name]
    roles: Values = {(role,): alive[role] for role in heartbeats.ROLES}
    yield _gauge("jcs_processes", "Machines on which this role is alive.", "role", roles)
    for name, metric in sorted(metrics.registry.items()):
        if isinstance(metric, metrics.Histogram):
            histogram = HistogramMetricFamily(name, metric.about, labels=metric.labels)
            for labels, slots in sorted(totals[name].items()):
                counts = accumulate(slots.get(bound, 0) for bound in metric.bounds)
                histogram.add_metric(labels, list(zip(metric.bounds, counts, strict=True)), slots.get("sum", 0))
            yield histogram
        else:
            counter = CounterMetricFamily(name, metric.about, labels=metric.labels)
            for labels, slots in sorted(totals[name].items()):
                counter.add_metric(labels, slots[""])
            yield counter
