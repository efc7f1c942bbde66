"""Deletes logs and tasks that have been kept for long enough. A task's packages and its usage stay."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, ProtectedError, Q, QuerySet
from django.db.models.functions import Coalesce, Now

from clusters.models import ClusterStatus, Health
from jcs_common.formats.packing import Background
from jobs import checkpoints
from jobs.models import Attempt, AttemptLog, Checkpoint, CheckpointFolder, PastUsage, Task
from jobs.models.totals import TOTALS
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.transitions.unit_of_work import transition
from storage.models import Store
from storage.stores.base import StoreUnavailable

_BATCH = 1000
_TIME_TO_TIDY = timedelta(days=1)


def expire_logs(logs: QuerySet[AttemptLog]) -> None:
    for store in Store.objects.all():
        try:
            objects = store.connect()
            while names := dict(logs.filter(store=store).values_list("pk", "name")[:_BATCH]):
                with Background() as background:
                    for name in names.values():
                        background.start(partial(objects.delete, name))
                AttemptLog.objects.filter(pk__in=names).update(store=None)
        except StoreUnavailable as error:
            batches.log_failure("Leaving old logs for later", error)


def expire_checkpoints() -> None:
    """Under the tasks' locks, so that a retry or a rerun comes wholly before or after."""
    unreachable = CheckpointFolder.objects.filter(due_at__isnull=False, attempt__cluster=None)  # It has been deleted.
    unreachable.update(due_at=None, is_wanted=False)
    old = Checkpoint.objects.filter(job__in=checkpoints.expired())
    while tasks := set(old.values_list("job__task", flat=True)[:_BATCH]):
        with transition(tasks):
            old.filter(job__task__in=tasks).delete()


def expire_tasks(cutoff: datetime) -> None:
    # A checkpoint is found on its cluster by its job, so the job must outlast it.
    keeps_checkpoint = Q(left_checkpoint=True, ended_at__gt=Now() - _checkpoints_kept())
    is_stored = Exists(Checkpoint.objects.filter(job__task=OuterRef("pk")))
    keeps_checkpoint |= Q(checkpoint_folder__is_wanted=True)
    # One that was written off may still run. Once its cluster is back, the orphan sweep stops it only if it is known.
    is_away = Q(cluster__status=ClusterStatus.OFFLINE) | Q(cluster__health=Health.UNREACHABLE)
    may_run = ~Q(phase=Phase.CLOSED) | (Q(reason__in=[Reason.LOST, Reason.CLUSTER_UNREACHABLE]) & is_away)
    needed = Attempt.objects.filter(may_run | keeps_checkpoint, job__task=OuterRef("pk"))
    expired = Task.objects.filter(~Exists(needed), ~is_stored, finished_at__lt=cutoff).order_by("pk")
    after = 0
    while ids := _next_batch(expired.filter(pk__gt=after)):
        expire_logs(AttemptLog.objects.filter(attempt__job__task__in=ids))
        batches.together_or_singly(ids, partial(_delete, expired), _leave)
        after = ids[-1]


def _checkpoints_kept() -> timedelta:
    return (
        timedelta(seconds=max(settings.JCS_KEEP_FAILED_SECONDS, settings.JCS_KEEP_CHECKPOINTS_SECONDS)) + _TIME_TO_TIDY
    )


def _next_batch(tasks: QuerySet[Task]) -> list[int]:
    ids, jobs = [], 0
    for task_id, job_count in tasks.values_list("pk", "job_count")[:_BATCH]:
        ids.append(task_id)
        if (jobs := jobs + job_count) >= _BATCH:
            break
    return ids


@transaction.atomic
def _delete(expired: QuerySet[Task], ids: Sequence[int]) -> None:
    """The tasks are locked, so that a retry comes wholly before or after the deletion."""
    has_logs = Exists(AttemptLog.objects.filter(attempt__job__task=OuterRef("pk"), store__isnull=False))
    ids = list(expired.filter(~has_logs, pk__in=ids).select_for_update().values_list("pk", flat=True))
    ran = Attempt.objects.filter(job__task__in=ids, started_at__isnull=False, finished_at__isnull=False)
    owner = {"project_id": F("job__project"), "user": F("job__task__user__username"), "queue": F("job__queue__name")}
    held = "cluster_name", "cpu", "memory", "shares", "gpu_share", "is_borrowed", "preempted_by"
    used = {f"used_{name}": Coalesce(name, f"meter__{name}") for name in TOTALS}
    rows = ran.values(*held, "started_at", "finished_at", **owner, **used)
    kept = (PastUsage(**{name.removeprefix("used_"): value for name, value in row.items()}) for row in rows)
    PastUsage.objects.bulk_create(kept, _BATCH)
    Task.objects.filter(pk__in=ids).only("pk").delete()


def _leave(task_id: int, error: Exception) -> None:
    if not isinstance(error, ProtectedError):  # A service still lists it among its latest instances.
        batches.log_failure(f"Could not delete task {task_id}", error)
