"""Which checkpoint an attempt starts from, and which copy of one the store keeps. All of it holds the task's lock."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from django.db.models import Case, F, Q, Value, When

from jobs import celery_tasks, checkpoints
from jobs.checkpoints import Whereabouts
from jobs.models import Attempt, Checkpoint, CheckpointFolder, FolderState, Job
from jobs.states import FINAL, LIVE, JobState, Outcome
from jobs.transitions.unit_of_work import UnitOfWork
from jobs.warnings import WarningCode
from storage.celery_tasks import COLLECT_GARBAGE
from storage.sizes import SizeClass, class_of
from storage.transfers import stats
from storage.transfers.snapshots import Snapshot

TRIES = 3
_KEPT = 2
_WARN_AFTER = 2
_RETRY_WANTED, _RETRY_PERIODIC = timedelta(seconds=2), timedelta(minutes=1)


def assign_folders(unit: UnitOfWork, attempts: Sequence[Attempt]) -> None:
    """Give each new attempt its folder, or leave that to the step that restores checkpoints."""
    later = [each for each in attempts if each.number > 1 or each.job.resumes_from]
    found_for = checkpoints.whereabouts([each.job for each in later])
    for attempt in later:
        found, attempt.checkpoint_suffix = found_for[attempt.job_id], attempt.own_suffix
        if found.holder and not found.stored and can_go_on_in_place(found, attempt):
            attempt.checkpoint_suffix = found.holder.checkpoint_suffix
        elif found.holder or found.stored or attempt.job.resumes_from:
            attempt.awaits_checkpoint = True
            unit.enqueue(celery_tasks.RESTORE, attempt)


def can_go_on_in_place(found: Whereabouts, attempt: Attempt) -> bool:
    """A folder that a rerun starts from must stay as it is until it has been saved."""
    is_awaited = found.folder and found.folder.is_wanted and found.folder.reruns.exists()
    return found.home == attempt.cluster_name and not is_awaited


def release(unit: UnitOfWork, attempt: Attempt, suffix: str) -> None:
    """The attempt has its folder, and may be launched."""
    transfer = {"size_class": 0, "bytes_total": 0, "bytes_done": 0, "is_direct": False, "failures": 0}
    unit.note(attempt, awaits_checkpoint=False, checkpoint_suffix=suffix, lease_token=None, due_at=unit.now, **transfer)
    unit.note(attempt.job, reason="", message="")
    if attempt.job.resumes_from:
        attempt.job.awaited_folders.clear()
        if suffix == attempt.own_suffix:
            message = f"Attempt {attempt.number} starts without the checkpoint that it resumes, since that is gone."
            unit.warn(attempt.job, WarningCode.CHECKPOINT_UNAVAILABLE, message)
    unit.enqueue(celery_tasks.LAUNCH, attempt)


def schedule_saves(unit: UnitOfWork, periods: Sequence[tuple[Attempt, int]]) -> None:
    rows = (CheckpointFolder(attempt=each, due_at=unit.now + timedelta(seconds=every)) for each, every in periods)
    CheckpointFolder.objects.bulk_create(rows, ignore_conflicts=True)


def want_saved(unit: UnitOfWork, attempts: Collection[Attempt]) -> None:
    """Have these attempts' folders saved now. Asking again does not shorten the wait after a failure."""
    CheckpointFolder.objects.bulk_create((CheckpointFolder(attempt=each) for each in attempts), ignore_conflicts=True)
    states = FolderState.UNSAVED, FolderState.FAILED
    rows = CheckpointFolder.objects.filter(attempt__in=attempts, state__in=states, is_wanted=False)
    due_at = Case(When(lease_token=None, then=Value(unit.now)), default=F("due_at"))
    rows.update(is_wanted=True, state=FolderState.UNSAVED, failures=0, message="", due_at=due_at)
    for attempt in attempts:
        unit.enqueue(celery_tasks.SAVE, attempt)


def save_for_move(unit: UnitOfWork, jobs: Sequence[Job]) -> None:
    """These jobs are leaving their clusters, so their checkpoints need not wait until there is room elsewhere."""
    found = checkpoints.whereabouts(jobs).values()
    want_saved(unit, [each.holder for each in found if each.holder and not each.obstacle])


def has_stopped(attempt: Attempt) -> bool:
    """Whether a save would be its last. Nothing more is expected of an attempt that was left on a silent host."""
    return attempt.phase not in LIVE or bool(attempt.silent_since and not attempt.is_current)


def may_save(attempt: Attempt) -> bool:
    """Once a later attempt has been given its checkpoint, this one's could only take the job backwards."""
    later = Attempt.objects.filter(job=attempt.job_id, number__gt=attempt.number)
    # One that waits to go on in the same folder has been given nothing else.
    later = later.exclude(cluster=attempt.cluster_id, checkpoint_suffix=attempt.checkpoint_suffix)
    return checkpoints.whereabouts_of(attempt.job).holder == attempt and not (
        later.filter(is_current=True, awaits_checkpoint=False).exists()
    )


def record_save(
    unit: UnitOfWork, folder: CheckpointFolder, snapshot: Snapshot | None, taken_at: datetime, is_last: bool
) -> None:
    """`snapshot` is None if the folder had nothing new."""
    attempt = folder.attempt
    if snapshot:
        saved = {"saved_at": taken_at, "size": snapshot.tree.size, "tree": snapshot.tree}
        _keep(Checkpoint(job=attempt.job, attempt=attempt.number, stats=stats.packed(snapshot.stats), **saved))
    folder.failures, folder.message = 0, ""
    if is_last:
        folder.state = FolderState.SAVED
        if newest := attempt.job.checkpoints.order_by("pk").values_list("pk", flat=True).last():
            _pass_on(dict.fromkeys(folder.reruns.only("pk"), newest))
    elif has_stopped(attempt):  # It may have saved again on its way out.
        put_off(unit, folder, timedelta())
        return
    _finish(unit, folder)


def inherit(unit: UnitOfWork, sources: Mapping[Job, Whereabouts]) -> None:
    """Give each rerun what the store has, and have its original's folder saved for it if that may be newer."""
    holders = {}
    for job, found in sources.items():
        unit.note(job, resumes_from=found.job.pk)
        if found.holder and (found.state != FolderState.SAVED or not found.stored):
            holders[job] = found.holder
    _pass_on({job: found.stored.pk for job, found in sources.items() if found.stored})
    want_saved(unit, set(holders.values()))
    folder_of = dict(CheckpointFolder.objects.filter(attempt__in=holders.values()).values_list("attempt", "pk"))
    link = CheckpointFolder.reruns.through
    link.objects.bulk_create(link(job=job, checkpointfolder_id=folder_of[each.pk]) for job, each in holders.items())


def _pass_on(checkpoint_ids: Mapping[Job, int]) -> None:
    """Each rerun gets a row of its own for the same content, so that it outlasts the original's."""
    originals = Checkpoint.objects.in_bulk(set(checkpoint_ids.values()))
    pairs = ((job, originals[pk]) for job, pk in checkpoint_ids.items())
    Checkpoint.objects.filter(job__in=checkpoint_ids).delete()
    Checkpoint.objects.bulk_create(
        Checkpoint(job=job, saved_at=each.saved_at, size=each.size, tree_id=each.tree_id, stats=each.stats)
        for job, each in pairs
    )


def _keep(checkpoint: Checkpoint) -> None:
    checkpoint.save()
    older = dict(checkpoint.job.checkpoints.order_by("-pk").values_list("pk", "size")[_KEPT:])
    Checkpoint.objects.filter(pk__in=older).delete()
    if class_of(sum(older.values())) > SizeClass.SMALL:  # Small ones can wait for the hourly collection.
        COLLECT_GARBAGE.enqueue()


def record_failure(unit: UnitOfWork, folder: CheckpointFolder, problem: str, is_outage: bool) -> None:
    """A job that waits for the save waits out an outage. Any other failure is tried only a few times."""
    attempt, is_last = folder.attempt, has_stopped(folder.attempt)
    folder.failures, folder.message = folder.failures + (not (is_outage and folder.is_wanted)), problem
    if folder.failures >= _WARN_AFTER and attempt.job.state not in FINAL:
        message = f"The checkpoint of attempt {attempt.number} was not saved, {folder.failures} times in a row."
        unit.warn(attempt.job, WarningCode.CHECKPOINT_NOT_SAVED, f"{message} {problem}")
    if folder.is_wanted and folder.failures < TRIES:
        put_off(unit, folder, _RETRY_WANTED)
        return
    if folder.is_wanted and is_last:
        folder.state = FolderState.FAILED
    _finish(unit, folder, _RETRY_PERIODIC * folder.failures)


def skip(unit: UnitOfWork, folder: CheckpointFolder) -> None:
    if folder.is_wanted and folder.reruns.exists():
        folder.state, folder.message = FolderState.FAILED, "A later attempt has gone on from it."
    _finish(unit, folder)


def put_off(unit: UnitOfWork, folder: CheckpointFolder, delay: timedelta | None) -> None:
    folder.lease_token, folder.size_class = None, SizeClass.SMALL
    folder.due_at = None if delay is None else unit.now + delay
    folder.save()


def _finish(unit: UnitOfWork, folder: CheckpointFolder, at_most: timedelta = timedelta.max) -> None:
    """Wake the attempts that waited for this save, and set the time of the next."""
    attempt = folder.attempt
    if folder.is_wanted:
        waiting = Q(job=attempt.job_id) | Q(job__in=folder.reruns.all())
        for each in Attempt.objects.filter(waiting, is_current=True, awaits_checkpoint=True).select_related("cluster"):
            unit.enqueue(celery_tasks.RESTORE, each)
    folder.is_wanted = False
    every = attempt.job.get_run_spec().checkpoint_every if attempt.is_current and attempt.phase in LIVE else None
    put_off(unit, folder, min(timedelta(seconds=every), at_most) if every else None)


def is_pointless(folder: CheckpointFolder) -> bool:
    """Whether a periodic save has been overtaken by the job's success."""
    attempt = folder.attempt
    has_succeeded = attempt.outcome == Outcome.SUCCEEDED or attempt.job.state == JobState.RETURNING
    return has_succeeded and not folder.is_wanted


def supersede_folders(unit: UnitOfWork, started: Sequence[Attempt]) -> None:
    """Have the folders removed that these attempts' jobs have now left behind."""
    newest = {each.job_id: each for each in started}
    was_restored = Q(awaits_checkpoint=True) | Q(checkpoint_suffix__regex="-.*-")
    rows = Attempt.objects.filter(checkpoints.MAY_HAVE_WRITTEN | was_restored, job__in=newest, cluster__isnull=False)
    rows = rows.exclude(checkpoint_folder__state=FolderState.SUPERSEDED).select_related("cluster")
    left = [
        each
        for each in rows.defer("cluster__inventory")
        if each.number < newest[each.job_id].number and each.checkpoint_suffix != newest[each.job_id].checkpoint_suffix
    ]
    fresh = {"state": FolderState.SUPERSEDED, "is_wanted": False, "size_class": 0, "lease_token": None}
    CheckpointFolder.objects.bulk_create(
        (CheckpointFolder(attempt=each, due_at=unit.now, **fresh) for each in left),
        update_conflicts=True,
        unique_fields=["attempt"],
        update_fields=["due_at", *fresh],
    )
