"""Cluster sync: health, inventory and orphans."""

import logging
from datetime import timedelta

from django.conf import settings
from django.db.models import Q

from clusters import connections, health
from clusters.drivers.base import Driver, Status
from clusters.errors import ClusterError
from clusters.models import Cluster, Health
from jcs_common.db import database
from jcs_common.formats.quantities import format_duration
from jobs import celery_tasks
from jobs.models import Attempt, Installation
from jobs.spec.schema import OnClusterLoss
from jobs.states import LIVE, REQUEUES, Phase
from jobs.steps import batches
from jobs.transitions import endings
from storage import cache

logger = logging.getLogger(__name__)

_ORPHANS_SHOWN = 100


def sync_clusters() -> None:
    connections.close_stale()
    for cluster in health.contactable():
        celery_tasks.enqueue(celery_tasks.SYNC, cluster)


def sync(cluster: Cluster) -> None:
    is_recent = cluster.poll_every and cluster.probed_at and cluster.probed_at + cluster.least_pause > database.now()
    if is_recent and cluster.health == Health.HEALTHY:
        return
    before = cluster.health, cluster.inventory
    is_healthy = health.probe(cluster)
    _reschedule_from(cluster)
    if not is_healthy:
        return
    if (cluster.health, cluster.inventory) != before:
        celery_tasks.PLACE.enqueue()
    if cluster.is_full:
        cache.relieve(cluster)
    try:
        _sweep_orphans(cluster, cluster.connect())
    except ClusterError as error:
        batches.log_failure(f"Could not look for orphans on {cluster}", error, cluster=cluster.name)


def _reschedule_from(cluster: Cluster) -> None:
    """Move the jobs that the probe has just failed to reach. So an outage of JCS itself moves none."""
    grace = settings.JCS_CLUSTER_LOSS_SECONDS
    cutoff = database.now() - timedelta(seconds=grace)
    phases = [Phase.SUBMITTING, Phase.PENDING, Phase.RUNNING]
    is_moving = Q(phase=Phase.STOPPING, stop_intent__in=REQUEUES, is_current=True)
    movable = cluster.attempts.filter(
        Q(phase__in=phases) | is_moving, job__run_spec__on_cluster_loss=OnClusterLoss.RESCHEDULE
    )
    if cluster.unreachable_since and cluster.unreachable_since <= cutoff:
        lost, what = list(movable), str(cluster)
    else:
        silent, down = movable.filter(silent_since__lte=cutoff), cluster.config().down
        lost, what = [each for each in silent if down.intersection(each.ref.nodes)], f"Its host on {cluster}"
    message = f"{what} has been unreachable for over {format_duration(grace)}."
    batches.record(lost, LIVE, None, lambda unit, each: endings.abandon(unit, each, message))


def _sweep_orphans(cluster: Cluster, driver: Driver) -> None:
    prefix = f"{Installation.get().key}-"
    keys = {key for key in driver.list_owned() if key.startswith(prefix)}
    known = Attempt.objects.filter(key__in=keys).only(*Attempt.REF_FIELDS, "phase", "cluster")

    # After a restore from backup these may be somebody's real work, so they are only reported.
    strangers = sorted(keys - {attempt.key for attempt in known})[:_ORPHANS_SHOWN]
    if strangers != cluster.orphans:
        logger.warning("Attempts on %s that this database does not know: %s", cluster, ", ".join(strangers) or "none")
        Cluster.objects.filter(pk=cluster.pk).update(orphans=strangers)

    # Clusters may share a workdir, and only an attempt's own can tell whether it still runs.
    if closed := [each.ref for each in known if each.phase == Phase.CLOSED and each.cluster_id == cluster.pk]:
        driver.cancel(closed)
        ended = {key for key, seen in driver.poll(closed).items() if seen.status in (Status.FINISHED, Status.ABSENT)}
        driver.cleanup([ref for ref in closed if ref.key in ended])
