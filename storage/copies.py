"""Which trees are wanted, or present, on which cluster."""

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from accounts.models import Project
from clusters.models import Cluster
from jcs_common.db import audit
from jcs_common.db.definitions import lock_definitions
from jcs_common.db.leases import Lease, update_unlocked
from jcs_common.errors import Conflict, Forbidden, NotFound
from jcs_common.formats.quantities import describe_size
from jcs_common.runtime.backoff import backoff
from storage import cache, celery_tasks, references
from storage.models import Copy, CopyState, Tree, Version

# A copy last verified longer ago than this is verified again before a job uses it.
_TRUSTED_FOR = timedelta(minutes=10)


def current() -> QuerySet[Copy]:
    """Copies of trees that are in their cluster's current workdir and are not being evicted."""
    return Copy.objects.filter(workdir=F("cluster__workdir"), tree__isnull=False)


def is_present() -> Q:
    """Matches copies that need no new transfer: ready, linkable from other copies, or already awaited by a job."""
    return Q(state=CopyState.READY) | ~Q(parts={}) | references.is_awaited()


def want(cluster: Cluster, trees: Collection[Tree]) -> dict[int, Copy]:
    """The cluster's one copy of each tree, by tree id. Missing copies are requested.

    The caller holds `lock_definitions` until it has pinned the copies, so that they are not evicted first.
    """
    if not trees:
        return {}
    new = [Copy(cluster=cluster, workdir=cluster.workdir, tree=each, size=each.size, due_at=Now()) for each in trees]
    Copy.objects.bulk_create(sorted(new, key=lambda copy: copy.tree_id or 0), ignore_conflicts=True)
    rows = cache.on(cluster).filter(tree__in=trees)
    rows.filter(state=CopyState.FAILED).update(state=CopyState.WANTED, message="")
    mark_used(rows)
    return {copy.tree_id: copy for copy in rows if copy.tree_id}


def mark_used(rows: QuerySet[Copy]) -> None:
    """Jobs are about to use these. One that has not been seen whole for a while is verified first."""
    rows.filter(state=CopyState.READY, checked_at__lt=Now() - _TRUSTED_FOR).update(state=CopyState.WANTED, due_at=Now())
    touch(rows)


def touch(rows: QuerySet[Copy]) -> None:
    update_unlocked(rows, used_at=Now())


@transaction.atomic
def request(project: Project, version: Version, cluster: Cluster) -> None:
    """Warm a cluster ahead of its jobs."""
    lock_definitions()
    cluster.refresh_from_db()
    require_usable(project, cluster)
    tree = version.content
    if tree.cluster_id == cluster.pk:
        return
    if tree.no_copy:
        raise Conflict(f"{version} is registered on {tree.cluster} with --no-copy.", code="no_copy")
    in_use = sum(cache.pinned(cluster).exclude(tree=tree).values_list("size", flat=True))
    if cluster.cache_size is not None and in_use + tree.size > cluster.cache_size:
        size, limit, used = map(describe_size, (tree.size, cluster.cache_size, in_use))
        detail = f"{version} has {size}. The cache of {cluster} holds {limit}, of which {used} is in use."
        raise Conflict(detail, code="cache_full")
    copy = want(cluster, [tree])[tree.pk]
    mark_unverified([copy.pk])
    Copy.objects.filter(pk=copy.pk, state=CopyState.WANTED).update(is_requested=True)
    audit.record("stage", version, project, cluster=cluster.name)
    celery_tasks.STAGE.enqueue(cluster.pk, machine=cluster.machine)


def withdraw(version: Version, cluster: Cluster) -> None:
    if version.content.cluster_id == cluster.pk:
        raise Conflict(f"{version} is registered on {cluster}, and JCS never removes that.", code="registered")
    if not (copy := cache.on(cluster).filter(tree=version.tree).first()):
        raise NotFound(f"{cluster} has no copy of {version}.")
    evict(copy)


@transaction.atomic
def evict(copy: Copy) -> None:
    """Remove a copy, or stop it on its way."""
    lock_definitions()
    rows = Copy.objects.filter(pk=copy.pk)
    if rows.filter(references.users().hold_copy()).exists():
        raise Conflict(f"A job on {copy.cluster} uses this copy. Wait for it, or cancel it.", code="in_use")
    cache.evict(rows)
    if version := copy.tree.versions.last() if copy.tree else None:
        audit.record("evict", version, version.package.project, cluster=copy.cluster.name)
    else:
        audit.record("evict", copy)


def require_usable(project: Project, cluster: Cluster) -> None:
    if not cluster.is_open_to(project.name):
        raise Forbidden(f"The cluster {cluster.name!r} is not open to the project {project.name!r}.")
    if not references.users().may_use(project, cluster):
        raise Forbidden(f"No queue that is open to the project {project.name!r} has the cluster {cluster.name!r}.")
    if not cluster.abilities.data:
        raise Conflict(f"{cluster} has no workdir that JCS can reach, so it holds no data.", code="no_workdir")


def record(cluster: Cluster, tree: Tree, key: str) -> None:
    """Record that a folder made on the cluster is now the copy of `tree` under `key`."""
    here = {"cluster": cluster, "workdir": cluster.workdir, "key": key, "size": tree.size}
    made = Copy(**here, tree=tree, state=CopyState.READY, bytes_done=tree.size, checked_at=Now())
    Copy.objects.bulk_create([made], ignore_conflicts=True)
    disown(cluster, key)  # Takes effect only if the cluster had that tree already.


def disown(cluster: Cluster, key: str) -> None:
    """Schedule the removal of any copy that was made under `key` but never recorded."""
    spare = Copy(cluster=cluster, workdir=cluster.workdir, key=key, size=0, state=CopyState.EVICTING, due_at=Now())
    Copy.objects.bulk_create([spare], ignore_conflicts=True)


def record_linkable(tree: Tree, parts: Mapping[str, Tree]) -> None:
    """A cluster that has all of a tree's subfolders can make it without moving anything."""
    found: dict[tuple[int, str], dict[int | None, str]] = {}
    for copy in current().filter(tree__in=parts.values(), state=CopyState.READY):
        found.setdefault((copy.cluster_id, copy.workdir), {})[copy.tree_id] = copy.key
    for (cluster_id, workdir), keys in found.items():
        if all(part.pk in keys for part in parts.values()):
            by_name = {name: keys[part.pk] for name, part in parts.items()}
            copy = Copy(cluster_id=cluster_id, workdir=workdir, tree=tree, size=tree.size, parts=by_name, due_at=Now())
            Copy.objects.bulk_create([copy], ignore_conflicts=True)


def mark_ready(lease: Lease[Copy], **fields: object) -> None:
    _settle(lease, CopyState.READY, "", checked_at=Now(), bytes_done=F("size"), due_at=None, **fields)


def mark_failed(lease: Lease[Copy], message: str) -> bool:
    """Mark the copy as failed. It stays due, in case an attempt has started waiting for it meanwhile."""
    return _settle(lease, CopyState.FAILED, message, bytes_done=0, due_at=Now())


def _settle(lease: Lease[Copy], state: CopyState, message: str, **fields: object) -> bool:
    done = {"is_requested": False, "failures": 0, "parts": {}, "lease_token": None, "used_at": Now()}
    return bool(lease.held().update(state=state, message=message, **done, **fields))


def postpone(lease: Lease[Copy], failures: int, message: str) -> bool:
    due_at = Now() + backoff(failures, longest=10)
    return bool(lease.held().update(failures=failures, message=message, due_at=due_at, lease_token=None))


def mark_unverified(copy_ids: Iterable[int]) -> None:
    """Have these copies verified again before they are used."""
    ready = Copy.objects.filter(pk__in=copy_ids, state=CopyState.READY)
    update_unlocked(ready, state=CopyState.WANTED, due_at=Now())
