"""Gives each attempt that awaits one its job's newest checkpoint, from the store unless it is on the cluster."""

from contextlib import suppress
from functools import partial

from django.db.models.functions import Now

from clusters import health
from clusters.errors import ClusterError, is_lost_contact
from clusters.models import Cluster
from jcs_common.db import sql
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.db.leases import Lease, lease_due, update_unlocked
from jobs import celery_tasks, checkpoints
from jobs.checkpoints import Whereabouts
from jobs.models import Attempt, Checkpoint, CheckpointFolder, FolderState
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.transitions import checkpointing, endings, progress
from jobs.transitions.unit_of_work import UnitOfWork, attempts_transition
from storage.sizes import Outgrown, SizeClass, class_of
from storage.stores.base import StoreUnavailable
from storage.transfers import snapshots, stats
from storage.transfers.meter import Meter, Stopped, metered
from storage.transfers.remote import Remote
from storage.transfers.snapshots import Snapshot

_AWAITING = "cluster_id = %(cluster)s AND phase = 'staging' AND awaits_checkpoint"
# An attempt is left alone while the save that it needs is under way, on a cluster that answers.
_READY = f"""{_AWAITING} AND NOT EXISTS (
    SELECT FROM jobs_checkpointfolder folder
    JOIN jobs_attempt holder ON holder.id = folder.attempt_id
    JOIN clusters_cluster source ON source.id = holder.cluster_id
    WHERE folder.due_at IS NOT NULL AND folder.is_wanted AND folder.id = attempt.awaited_folder
        AND source.health <> 'unreachable' AND source.status <> 'offline'
)"""
_WAITING_CLASSES = f"SELECT DISTINCT size_class FROM jobs_attempt attempt WHERE {_READY} AND due_at <= now()"


def restore(cluster: Cluster, size: SizeClass = SizeClass.SMALL) -> None:
    """Deal with one attempt. Each begins as small, and is passed on if its checkpoint is larger."""
    with lease_due(Attempt, f"{_READY} AND size_class = %(size)s", 1, cluster=cluster.pk, size=size) as lease:
        for waiting in sql.column(_WAITING_CLASSES, cluster=cluster.pk):
            celery_tasks.enqueue(celery_tasks.RESTORE_BY_SIZE[SizeClass(waiting)], cluster)
        if not (lease.ids and (attempt := lease.held().select_related("job").first())):
            return
        try:
            if found := _decide(lease):
                _bring(cluster, lease, attempt, found, size)
        except DATABASE_DOWN:
            raise
        except Outgrown as outgrown:
            larger = outgrown.class_after(size)
            update_unlocked(lease.held(), size_class=larger, bytes_total=outgrown.size, lease_token=None, due_at=Now())
            celery_tasks.enqueue(celery_tasks.RESTORE_BY_SIZE[larger], cluster)
        except Stopped:
            _discard_if_closed(cluster, attempt)
        except Exception as error:
            _failed(cluster, lease, attempt, error)


def _decide(lease: Lease[Attempt]) -> Whereabouts | None:
    """Where the checkpoint is, if the attempt can have it now."""
    with attempts_transition(lease.ids, [Phase.STAGING], lease.token) as (unit, attempts):
        for attempt in attempts:
            found = checkpoints.whereabouts_of(attempt.job)
            if checkpointing.can_go_on_in_place(found, attempt):
                return found
            if found.holder and found.can_be_saved:
                _await_save(unit, attempt, found.holder)
            elif found.is_stuck:
                _wait_in_queue(unit, attempt, found)
            elif found.is_inherited and (found.state == FolderState.FAILED or not found.stored):
                _refuse_to_start_anew(unit, attempt, found)
            else:
                return found
    return None


def _await_save(unit: UnitOfWork, attempt: Attempt, holder: Attempt) -> None:
    checkpointing.want_saved(unit, [holder])
    folder = CheckpointFolder.objects.get(attempt=holder)
    unit.note(attempt, awaited_folder=folder.pk, lease_token=None, due_at=unit.now)
    unit.note(attempt.job, message=f"Its checkpoint is being saved from {holder.cluster_name}.")


def _wait_in_queue(unit: UnitOfWork, attempt: Attempt, found: Whereabouts) -> None:
    reason = Reason.CLUSTER_UNREACHABLE if found.obstacle else Reason.DELAYED
    why = found.obstacle or "it could not be saved"
    endings.withdraw(unit, attempt, reason, f"Its checkpoint cannot follow it to {attempt.cluster_name}: {why}.")


def _refuse_to_start_anew(unit: UnitOfWork, attempt: Attempt, found: Whereabouts) -> None:
    """A rerun that was asked to resume must not begin at step 0. Its next attempt asks for the folder again."""
    assert found.holder
    assert found.folder
    why = f"{found.obstacle}." if found.obstacle else found.folder.message or "It has been removed, or was never saved."
    CheckpointFolder.objects.filter(pk=found.folder.pk).exclude(state=FolderState.SUPERSEDED).update(
        state=FolderState.UNSAVED
    )
    unit.move_attempt(attempt, Phase.CLOSED)
    message = f"The checkpoint of {found.holder.job} cannot be had from {found.holder.cluster_name}. {why}"
    endings.fail(unit, attempt, Reason.STAGING_FAILED, message)


def _bring(cluster: Cluster, lease: Lease[Attempt], attempt: Attempt, found: Whereabouts, size: SizeClass) -> None:
    holder, stored = found.holder, found.stored if cluster.abilities.data else None
    suffix, restored = attempt.own_suffix, None
    if holder and found.home == cluster.name and (not stored or _is_there(cluster, holder)):
        suffix = holder.checkpoint_suffix
    elif stored:
        # The id is in the name, so that a folder that an earlier try has made is known to hold this very checkpoint.
        attempt.checkpoint_suffix = suffix = f"{attempt.own_suffix}-{stored.pk}"
        restored = _transfer(cluster, lease, attempt, stored, size)

    def record(unit: UnitOfWork, fresh: Attempt) -> None:
        if checkpoints.whereabouts_of(fresh.job).stored != found.stored:  # A newer one has been saved meanwhile.
            unit.note(fresh, lease_token=None, due_at=unit.now)
            return
        if stored and restored:
            Checkpoint.objects.filter(pk=stored.pk).update(stats=stats.packed(restored))
        checkpointing.release(unit, fresh, suffix)

    batches.record([attempt], [Phase.STAGING], lease.token, record)
    if restored:
        _discard_if_closed(cluster, attempt)


def _is_there(cluster: Cluster, holder: Attempt) -> bool:
    remote = Remote(cluster.connect())
    return snapshots.has_entries(remote, remote.workdir.checkpoint(holder.checkpoint_key))


def _transfer(
    cluster: Cluster, lease: Lease[Attempt], attempt: Attempt, stored: Checkpoint, size: SizeClass
) -> stats.Stats:
    tree = stored.tree
    if class_of(tree.size, tree.file_count + tree.folder_count) > size:
        raise Outgrown(tree.size)

    def report(meter: Meter) -> bool:
        amounts = {"bytes_total": tree.size, "bytes_done": min(meter.done, tree.size)}
        update_unlocked(lease.held(), **amounts, is_direct=meter.is_direct)
        return lease.held().exists()

    remote = Remote(cluster.connect())
    with metered(Meter(cluster.name, "in"), remote.shell, report) as meter:
        folder = remote.workdir.checkpoint(attempt.checkpoint_key)
        return snapshots.restore(cluster, remote, Snapshot(tree, stats.unpacked(stored.stats)), folder, meter)


def _discard_if_closed(cluster: Cluster, attempt: Attempt) -> None:
    """Remove what was brought for an attempt that has been given up."""
    if Attempt.objects.filter(pk=attempt.pk, phase=Phase.CLOSED, awaits_checkpoint=True).exists():
        with suppress(ClusterError):
            driver, key = cluster.connect(), attempt.job_checkpoint_key + attempt.own_suffix
            driver.shell.run(driver.workdir.remove_checkpoints([key], with_restores=True))


def _failed(cluster: Cluster, lease: Lease[Attempt], attempt: Attempt, error: Exception) -> None:
    batches.log_failure(f"Could not restore the checkpoint of {attempt.key}", error, **attempt.log_fields)
    lost_contact = is_lost_contact(error)
    if lost_contact:
        health.record_failure(cluster, error)
    is_outage = lost_contact or isinstance(error, StoreUnavailable)
    batches.record(
        [attempt], [Phase.STAGING], lease.token, partial(_postpone_or_fail, error=error, is_outage=is_outage)
    )
    _discard_if_closed(cluster, attempt)


def _postpone_or_fail(unit: UnitOfWork, attempt: Attempt, error: Exception, is_outage: bool) -> None:
    """An outage is waited out. Anything else, such as a full disk, may go better on another cluster."""
    message = f"Could not copy its checkpoint to {attempt.cluster_name}: {health.explain(error)}"
    if is_outage or attempt.failures + 1 < checkpointing.TRIES:
        progress.postpone(unit, attempt, batches.reason_for(error), message)
    else:
        unit.move_attempt(attempt, Phase.CLOSED)
        endings.fail(unit, attempt, Reason.STAGING_FAILED, message)
