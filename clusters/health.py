"""A cluster's health and inventory. A failed contact changes these, never a job."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from math import ceil
from typing import Any

from django.db import transaction
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from clusters.drivers.base import ClusterWarning, Driver
from clusters.errors import Busy, ClusterError
from clusters.inventory import as_declared
from clusters.models import WORKDIR_FULL, Cluster, ClusterStatus, Health
from clusters.occupancy import occupancy_of
from events import outbox
from events.models import Event, subject_of
from jcs_common.db import database
from jcs_common.db.sql import Columns
from jcs_common.formats.quantities import format_size
from jcs_common.runtime.backoff import backoff

logger = logging.getLogger(__name__)

LONGEST_RETRY = 10
# Neither offline nor backing off after a failure.
IS_CONTACTABLE = "status <> 'offline' AND coalesce(retry_at <= statement_timestamp(), true)"
_CLUSTER = Columns(Cluster)
# Caps the back-off, so that a long `poll_every` does not delay cancels and returns.
_LONGEST_PAUSE = timedelta(minutes=1)


def contactable() -> QuerySet[Cluster]:
    return Cluster.objects.filter(RawSQL(IS_CONTACTABLE, [], BooleanField()))


def if_contactable(cluster_id: int) -> list[Cluster]:
    return _CLUSTER.select(f"WHERE id = %(id)s AND {IS_CONTACTABLE}", id=cluster_id)


def probe(cluster: Cluster, *, review: bool = False) -> bool:
    """Refresh health, inventory and warnings. Only this makes a cluster healthy."""
    before = occupancy_of(cluster.pk)
    try:
        driver = cluster.connect()
        found = driver.probe(may_create=not before.submitted)
        warnings = [*driver.probe_warnings, *_if_full(cluster, driver)]
        device_ids = cluster.options.get("devices")
        nodes = as_declared(found, cluster.capacity, device_ids, cluster.accelerator_names, cluster.node_groups)
    except Exception as error:
        record_failure(cluster, error)
        return False
    seen = sum((Counter(node.used) for node in nodes if not node.problem), Counter[str]())
    # Our jobs may have started or ended during the probe. Count those as ours, so that the cluster does not look busier
    # with other people's work than it is.
    ours = before.running | occupancy_of(cluster.pk).running
    _record(
        cluster,
        health=Health.HEALTHY,
        message="",
        failures=0,
        unreachable_since=None,
        retry_at=None,
        probed_at=database.now(),
        inventory=[node.to_json() for node in nodes],
        others={name: ceil(amount) for name, amount in (seen - ours).items()},
        probe_warnings=_stored(warnings),
    )
    if review or cluster.review_warnings is None:
        _review(cluster)
    return True


def check_room(cluster: Cluster, driver: Driver) -> str:
    """After a failed submit: why the workdir takes no job, or nothing. Only a probe lifts the warning."""
    if (found := _if_full(cluster, driver)) and not cluster.is_full:
        _record(cluster, probe_warnings=[*(cluster.probe_warnings or []), *_stored(found)])
    return found[0].message if found else ""


def _if_full(cluster: Cluster, driver: Driver) -> list[ClusterWarning]:
    try:
        problem = driver.workdir.try_writing(driver.shell) if cluster.abilities.data else ""
    except ClusterError:  # One host of a pool may have just gone down. The probe decides what that means.
        return []
    if not problem:
        return []
    message = f"Nothing can be written to {cluster.workdir}: {problem}. It takes no new jobs until there is room."
    kept = cluster.attempts.filter(kept_until__gt=database.now(), bytes_total__gt=0).order_by("-bytes_total")
    for task, job, size in kept.values_list("job__task", "job__name", "bytes_total")[:1]:
        message += f" A failed job's output takes {format_size(size)}: `jcs fetch {task}/{job}` moves it to the store."
    return [ClusterWarning(WORKDIR_FULL, message)]


def _review(cluster: Cluster) -> None:
    try:
        warnings = cluster.connect().review()
    except Exception as error:
        logger.warning("Could not review %s", cluster, exc_info=None if isinstance(error, ClusterError) else error)
        warnings = [ClusterWarning("not_reviewed", f"The site's settings could not be read: {explain(error)}")]
    _record(cluster, review_warnings=_stored(warnings))


def _stored(warnings: Sequence[ClusterWarning]) -> list[dict[str, str]]:
    return [{"code": code, "message": database.storable(message)} for code, message in warnings]


def check_if_possible(cluster: Cluster) -> None:
    """Probe and review from this process, so that an operator has the answer at once."""
    if cluster.status != ClusterStatus.OFFLINE and cluster.reachable_from_here:
        probe(cluster, review=True)


def record_failure(cluster: Cluster, error: Exception) -> None:
    if isinstance(error, database.DATABASE_DOWN):
        raise error
    if isinstance(error, Busy):
        logger.warning("Cluster %s: %s", cluster, error)
        return
    if not isinstance(error, ClusterError):
        logger.error("The driver of %s raised", cluster, exc_info=error)
    now = database.now()
    _record(
        cluster,
        health=Health.UNREACHABLE,
        message=explain(error),
        failures=cluster.failures + 1,
        unreachable_since=cluster.unreachable_since or now,
        retry_at=now
        + max(backoff(cluster.failures + 1, longest=LONGEST_RETRY), min(cluster.least_pause, _LONGEST_PAUSE)),
    )


def explain(error: Exception) -> str:
    return database.storable(str(error) or type(error).__name__)


@transaction.atomic
def _record(cluster: Cluster, **observed: Any) -> None:
    stored = Cluster.objects.filter(pk=cluster.pk, revision=cluster.revision)
    before = stored.select_for_update(no_key=True).values_list("health", flat=True).first()
    if before is None:
        return  # The cluster was edited or deleted meanwhile, so the observation is stale.
    stored.update(**observed)
    for name, value in observed.items():
        setattr(cluster, name, value)
    if before != observed.get("health", before):
        if Health.UNREACHABLE in (before, cluster.health):
            logger.warning("Cluster %s is %s. %s", cluster, cluster.health, cluster.message)
        data = {"cluster": cluster.name, "health": cluster.health, "message": cluster.message}
        outbox.write(
            [Event(type=f"cluster.{cluster.health}", timestamp=database.now(), subject=subject_of(cluster), data=data)]
        )
