"""Cluster sync: health, inventory and orphans."""

import logging
from datetime import timedelta

from django.conf import settings

from clusters import health
from clusters.drivers.base import Driver, Ref, Status
from clusters.errors import ClusterError
from clusters.models import Cluster
from jcs_common import database
from jcs_common.quantities import format_duration
from jobs import nudges
from jobs.models import Attempt, Installation
from jobs.spec.schema import OnClusterLoss
from jobs.states import Phase
from jobs.steps import batches
from jobs.transitions import endings

logger = logging.getLogger(__name__)

_ORPHANS_SHOWN = 100


def sync_clusters() -> None:
    for cluster in health.contactable():
        nudges.nudge(nudges.SYNC, cluster)


def sync(cluster: Cluster) -> None:
    before = cluster.health, cluster.inventory
    if not health.probe(cluster):
        _reschedule_from(cluster)
        return
    if (cluster.health, cluster.inventory) != before:
        nudges.PLACE.nudge()
    try:
        _sweep_orphans(cluster, cluster.connect())
    except ClusterError as error:
        batches.log_failure(f"Could not look for orphans on {cluster}", error)


def _reschedule_from(cluster: Cluster) -> None:
    """Called only after a failed contact, so our own downtime alone never moves a job."""
    grace = settings.JCS_CLUSTER_LOSS_SECONDS
    if not cluster.unreachable_since or database.now() - cluster.unreachable_since < timedelta(seconds=grace):
        return
    phases = [Phase.SUBMITTING, Phase.PENDING, Phase.RUNNING]
    movable = cluster.attempts.filter(phase__in=phases, job__recipe__on_cluster_loss=OnClusterLoss.RESCHEDULE)
    message = f"{cluster} has been unreachable for over {format_duration(grace)}."
    batches.record(
        list(movable.select_related("job")),
        phases,
        None,
        lambda ledger, each: endings.abandon(ledger, each, message),
    )


def _sweep_orphans(cluster: Cluster, driver: Driver) -> None:
    prefix = f"{Installation.get().key}-"
    keys = {key for key in driver.list_owned() if key.startswith(prefix)}
    phases = dict(Attempt.objects.filter(key__in=keys).values_list("key", "phase"))

    # After a restore from backup these may be somebody's real work, so they are only reported.
    strangers = sorted(keys - phases.keys())[:_ORPHANS_SHOWN]
    if strangers != cluster.orphans:
        logger.warning("Attempts on %s that this database does not know: %s", cluster, ", ".join(strangers) or "none")
        Cluster.objects.filter(pk=cluster.pk).update(orphans=strangers)

    if closed := [Ref(key) for key, phase in phases.items() if phase == Phase.CLOSED]:
        driver.cancel(closed)
        ended = driver.poll(closed)
        driver.cleanup([Ref(key) for key, seen in ended.items() if seen.status in (Status.FINISHED, Status.ABSENT)])
