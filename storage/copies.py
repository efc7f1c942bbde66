"""Which package versions are wanted, or present, on which cluster."""

from collections.abc import Collection, Iterable

from django.db.models import QuerySet
from django.db.models.functions import Now

from clusters.models import Cluster
from jcs_common.backoff import backoff
from jcs_common.leases import Lease, update_unlocked
from storage.models import Copy, CopyState, Version


def want(cluster: Cluster, version_ids: Collection[int]) -> dict[int, Copy]:
    """The copy of each version, asked for if nobody has yet. However many jobs ask, there is one."""
    if not version_ids:
        return {}
    Copy.objects.bulk_create(
        [Copy(cluster=cluster, workdir=cluster.workdir, version_id=each, due_at=Now()) for each in sorted(version_ids)],
        ignore_conflicts=True,
    )
    return {copy.version_id: copy for copy in on(cluster).filter(version__in=version_ids)}


def record(cluster: Cluster, version: Version) -> None:
    """For a new version, which was made on the cluster."""
    version.copies.create(cluster=cluster, workdir=cluster.workdir, state=CopyState.READY, ready_at=Now())


def on(cluster: Cluster) -> QuerySet[Copy]:
    return Copy.objects.filter(cluster=cluster, workdir=cluster.workdir)


def mark_ready(lease: Lease[Copy]) -> None:
    lease.held().update(state=CopyState.READY, ready_at=Now(), failures=0, message="", due_at=None, lease_token=None)


def postpone(lease: Lease[Copy], failures: int, message: str) -> bool:
    due_at = Now() + backoff(failures, longest=10)
    return bool(lease.held().update(failures=failures, message=message, due_at=due_at, lease_token=None))


def doubt(copy_ids: Iterable[int]) -> None:
    """Have these looked for again, because a job found one of them gone."""
    ready = Copy.objects.filter(pk__in=copy_ids, state=CopyState.READY)
    update_unlocked(ready, state=CopyState.WANTED, due_at=Now())
