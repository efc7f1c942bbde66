"""Saves attempts' checkpoint folders to the store, and removes those that their jobs have left."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db.models.functions import Now

from clusters import health
from clusters.errors import ClusterError, ScriptFailed, is_lost_contact
from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from jcs_common.db import database, sql
from jcs_common.db.leases import Lease, lease_due
from jobs import celery_tasks, checkpoints
from jobs.models import Attempt, CheckpointFolder, FolderState
from jobs.states import LIVE, Phase
from jobs.steps import batches
from jobs.transitions import checkpointing
from jobs.transitions.unit_of_work import UnitOfWork, attempts_transition
from storage.models import Upload
from storage.sizes import Outgrown, SizeClass
from storage.stores.base import StoreUnavailable
from storage.transfers import snapshots, stats
from storage.transfers.meter import Meter, Stopped, metered
from storage.transfers.remote import Remote
from storage.transfers.snapshots import Changed, Snapshot

_ON_CLUSTER = "(SELECT cluster_id FROM jobs_attempt WHERE id = attempt_id) = %(cluster)s"
_WAITING_CLASSES = f"SELECT DISTINCT size_class FROM jobs_checkpointfolder WHERE due_at <= now() AND {_ON_CLUSTER}"
_UNTIL_STOPPED, _UNTIL_REMOVABLE = timedelta(seconds=1), timedelta(seconds=10)
_QUICK_TRIES = 3  # A small folder is read again at once, since the program was probably just saving.
_ADVICE = "Write each file under another name, rename it when it is whole, and keep logs elsewhere."


def save(cluster: Cluster, size: SizeClass = SizeClass.SMALL) -> None:
    """Deal with one folder. Every save begins as small, and is passed on if more than that has changed."""
    condition = f"{_ON_CLUSTER} AND size_class = %(size)s"
    with lease_due(CheckpointFolder, condition, 1, cluster=cluster.pk, size=size) as lease:
        for waiting in sql.column(_WAITING_CLASSES, cluster=cluster.pk):
            celery_tasks.enqueue(celery_tasks.SAVE_BY_SIZE[SizeClass(waiting)], cluster)
        if not (lease.ids and (folder := lease.held().select_related("attempt__job__store").first())):
            return
        attempt = folder.attempt
        if folder.state == FolderState.SUPERSEDED:
            _remove(cluster, lease, attempt)
        elif not cluster.abilities.data or checkpointing.is_pointless(folder) or not checkpointing.may_save(attempt):
            _record(lease, attempt, checkpointing.skip)
        elif attempt.phase == Phase.STOPPING and not checkpointing.has_stopped(attempt):  # It may be saving.
            _record(lease, attempt, partial(checkpointing.put_off, delay=_UNTIL_STOPPED))
        else:
            _save(cluster, lease, attempt, size)


def _record(
    lease: Lease[CheckpointFolder], attempt: Attempt, change: Callable[[UnitOfWork, CheckpointFolder], None]
) -> None:
    with attempts_transition([attempt.pk], list(Phase)) as (unit, attempts):
        if folder := lease.held().select_for_update(no_key=True).first():
            (folder.attempt,) = attempts
            change(unit, folder)


def _save(cluster: Cluster, lease: Lease[CheckpointFolder], attempt: Attempt, size: SizeClass) -> None:
    job, is_last, taken_at = attempt.job, checkpointing.has_stopped(attempt), database.now()
    # Every try uses the same upload, so that it finds what earlier tries have stored.
    upload_id = uuid.uuid5(uuid.NAMESPACE_OID, f"checkpoint {attempt.key}")
    upload, _ = Upload.objects.get_or_create(pk=upload_id, project_id=job.project_id, store=job.store)
    try:
        snapshot = _take(cluster, lease, attempt, upload, size)
    except database.DATABASE_DOWN:
        raise
    except Outgrown as outgrown:
        larger = outgrown.class_after(size)
        lease.held().update(size_class=larger, lease_token=None, due_at=Now())
        celery_tasks.enqueue(celery_tasks.SAVE_BY_SIZE[larger], cluster)
    except Stopped:
        lease.held().update(lease_token=None, due_at=Now())
    except Exception as error:
        _failed(cluster, lease, attempt, error)
    else:

        def keep(unit: UnitOfWork, folder: CheckpointFolder) -> None:
            if checkpointing.may_save(folder.attempt):
                checkpointing.record_save(unit, folder, snapshot, taken_at, is_last)
            else:
                checkpointing.skip(unit, folder)
            upload.delete()

        _record(lease, attempt, keep)


def _take(
    cluster: Cluster, lease: Lease[CheckpointFolder], attempt: Attempt, upload: Upload, size: SizeClass
) -> Snapshot | None:
    """None if the folder has nothing new."""
    newest = attempt.job.checkpoints.select_related("tree__store", "tree__layout").order_by("pk").last()
    base = Snapshot(newest.tree, stats.unpacked(newest.stats)) if newest else None
    remote = Remote(cluster.connect())
    with metered(Meter(cluster.name, "out"), remote.shell, lambda _: lease.held().exists()) as meter:
        path = remote.workdir.checkpoint(attempt.checkpoint_key)
        take = partial(snapshots.take, cluster, remote, path, upload, base, meter, size)
        for _ in range(_QUICK_TRIES - 1 if size == SizeClass.SMALL else 0):
            with suppress(Changed, ScriptFailed):
                return None if (taken := take()) is base else taken
        return None if (taken := take()) is base else taken


def _failed(cluster: Cluster, lease: Lease[CheckpointFolder], attempt: Attempt, error: Exception) -> None:
    lost_contact = is_lost_contact(error)
    if lost_contact:
        health.record_failure(cluster, error)
    if not isinstance(error, Changed):
        batches.log_failure(f"Could not save the checkpoint of {attempt.key}", error, **attempt.log_fields)
    problem = attempt.mask().text(health.explain(error)) + (f" {_ADVICE}" if isinstance(error, Changed) else "")
    is_outage = lost_contact or isinstance(error, StoreUnavailable)
    _record(lease, attempt, partial(checkpointing.record_failure, problem=problem, is_outage=is_outage))


def _remove(cluster: Cluster, lease: Lease[CheckpointFolder], attempt: Attempt) -> None:
    """Folders are told apart by name alone, because clusters may share a workdir."""
    is_done = attempt.phase not in LIVE
    if is_done and cluster.abilities.data:
        used = checkpoints.folders_in_use([attempt.job])[attempt.job_id]
        if attempt.checkpoint_suffix not in used:
            try:
                driver = cluster.connect()
                script = driver.workdir.remove_checkpoints(
                    [attempt.checkpoint_key], with_restores=attempt.awaits_checkpoint
                )
                driver.shell.run(script, REMOVAL_TIMEOUT)
            except ClusterError as error:
                batches.log_failure(f"Could not remove the checkpoint of {attempt.key}", error, **attempt.log_fields)
                is_done = isinstance(error, ScriptFailed)  # The hourly tidy tries that again.
    lease.held().update(lease_token=None, due_at=None if is_done else Now() + _UNTIL_REMOVABLE)
