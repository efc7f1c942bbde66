"""Keeps each cluster's cache within its limit by evicting the least recently used copies that no job uses."""

import logging
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Now

from clusters import health
from clusters.errors import ClusterError
from clusters.models import Cluster
from jcs_common.db.definitions import lock_definitions
from jcs_common.db.leases import lease_due
from jcs_common.runtime.backoff import backoff
from storage import celery_tasks, references
from storage.models import Copy, CopyState
from storage.transfers.remote import Disk, Remote

logger = logging.getLogger(__name__)

_BATCH = 100
_CHECKED_EVERY = timedelta(hours=12)
_DRAFTS_KEPT = timedelta(days=1)
_IN_USE_PAUSE = timedelta(seconds=5)
_EVICTING = "cluster_id = %(cluster)s AND workdir = %(workdir)s AND state = 'evicting'"


def on(cluster: Cluster) -> QuerySet[Copy]:
    return Copy.objects.filter(cluster=cluster, workdir=cluster.workdir)


def pinned(cluster: Cluster) -> QuerySet[Copy]:
    return on(cluster).filter(references.is_pinned(), tree__isnull=False)


def _unused(rows: QuerySet[Copy]) -> QuerySet[Copy]:
    return rows.filter(~references.is_pinned()).exclude(state=CopyState.EVICTING)


def limit_of(cluster: Cluster, disk: Disk) -> float:
    return (disk.size // 2 or float("inf")) if cluster.cache_size is None else cluster.cache_size


def evict(rows: QuerySet[Copy]) -> None:
    """Schedule these copies for removal. The caller holds `lock_definitions`, so no job can pin them meanwhile."""
    for cluster_id, machine in rows.values_list("cluster", "cluster__machine").distinct():
        celery_tasks.EVICT.enqueue(cluster_id, machine=machine)
    keys = set(rows.values_list("key", flat=True))
    linkable = Copy.objects.filter(cluster__in=rows.values("cluster")).exclude(parts={}).values_list("pk", "parts")
    Copy.objects.filter(pk__in=[pk for pk, parts in linkable if keys.intersection(parts.values())]).update(parts={})
    rows.exclude(workdir=F("cluster__workdir")).delete()  # JCS cannot remove copies in a former workdir.
    fresh = {"is_requested": False, "failures": 0, "message": "", "lease_token": None, "due_at": Now()}
    rows.update(state=CopyState.EVICTING, tree=None, build=None, **fresh)


@transaction.atomic
def evict_unused(rows: QuerySet[Copy]) -> None:
    lock_definitions()
    evict(_unused(rows))


def make_room(cluster: Cluster, disk: Disk, incoming: int = 0) -> bool:
    """Evict copies to stay within the limit and fit `incoming` more bytes on disk. False if those will not fit."""
    counted = on(cluster).filter(Q(state=CopyState.READY) | Q(state=CopyState.WANTED, parts={}))
    shortage = max(incoming - disk.free, 0) if disk.size else 0
    if not shortage and _total(counted) <= limit_of(cluster, disk):
        return True
    with transaction.atomic():
        lock_definitions()
        unused = _unused(counted)
        will_fit = shortage <= _total(unused) + _total(_leaving(cluster))
        excess = max(_total(counted) - limit_of(cluster, disk), shortage if will_fit else 0)
        victims = []
        # Unfinished copies are evicted first.
        for copy_id, size in unused.order_by("-state", "used_at").values_list("pk", "size"):
            if excess <= 0:
                break
            victims.append(copy_id)
            excess -= size
        evict(Copy.objects.filter(pk__in=victims))
    return will_fit


def relieve(cluster: Cluster) -> None:
    """For a workdir that is full: evict the least recently used copy, unless one is on its way out already."""
    if not is_evicting(cluster):
        unused = _unused(on(cluster)).order_by("used_at")
        evict_unused(Copy.objects.filter(pk__in=list(unused.values_list("pk", flat=True)[:1])))


def _total(rows: QuerySet[Copy]) -> int:
    return int(rows.aggregate(total=Sum("size"))["total"] or 0)


def remove_evicted(cluster: Cluster) -> None:
    """Remove evicted copies from the cluster."""
    while True:
        with lease_due(Copy, _EVICTING, _BATCH, cluster=cluster.pk, workdir=cluster.workdir) as lease:
            if not lease.ids:
                return
            # A damaged environment is replaced at once, but the jobs that already run in it keep it.
            lease.held().filter(references.users().hold_copy()).update(lease_token=None, due_at=Now() + _IN_USE_PAUSE)
            if not (rows := list(lease.held().values_list("key", "failures"))):
                continue
            try:
                problems = Remote(cluster.connect()).discard([key for key, _ in rows])
            except ClusterError as error:
                problems = {key: str(error) for key, _ in rows}
            lease.held().exclude(key__in=problems).delete()
            for key, failures in (row for row in rows if row[0] in problems):
                logger.warning("Could not evict %s from %s: %s", key, cluster, problems[key])
                lease.held().filter(key=key).update(
                    failures=failures + 1,
                    message=health.explain(ClusterError(problems[key])),
                    lease_token=None,
                    due_at=Now() + backoff(failures + 1, longest=600),
                )


def is_evicting(cluster: Cluster) -> bool:
    return _leaving(cluster).exists()


def _leaving(cluster: Cluster) -> QuerySet[Copy]:
    return on(cluster).filter(~references.users().hold_copy(), state=CopyState.EVICTING, failures=0)


def tidy(cluster: Cluster) -> None:
    """Evict copies that the site purged or that were abandoned unfinished, then enforce the current cache limit."""
    remote = Remote(cluster.connect())
    due = on(cluster).filter(state=CopyState.READY, checked_at__lt=Now() - _CHECKED_EVERY).order_by("checked_at")
    keys = list(due.values_list("key", flat=True)[: 100 * _BATCH])
    remote.ask("tidy_environments")
    whole, disk = remote.inspect(keys)
    on(cluster).filter(key__in=whole).update(checked_at=Now())
    is_left = Q(state__in=[CopyState.WANTED, CopyState.FAILED], parts={}, used_at__lt=Now() - _DRAFTS_KEPT)
    evict_unused(on(cluster).filter(is_left | (Q(key__in=set(keys) - whole) & Q(pk__in=due.values("pk")))))
    make_room(cluster, disk)
