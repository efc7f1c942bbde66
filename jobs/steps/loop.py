"""The job loop: the safety net that enqueues whatever is due. Running it twice does no harm."""

from collections.abc import Mapping

from django.db.models import Q

from clusters import health
from clusters.models import ClusterStatus, Health
from events import delivering
from jcs_common.db import sql
from jcs_common.runtime.steps import Step
from jobs import celery_tasks, snapshots
from jobs.models import Attempt, QueueStatus
from jobs.states import POLLED, Phase, Reason
from jobs.steps import batches
from jobs.steps.build import release_attempts
from jobs.steps.clean import close
from jobs.transitions import endings, holds
from jobs.transitions.unit_of_work import UnitOfWork
from storage.celery_tasks import EVICT

# Each row is a kind of work that is due, and its cluster if it has one. An attempt's kind is its phase.
_DUE = """
SELECT phase, cluster_id FROM jobs_attempt WHERE due_at <= now()
UNION SELECT 'round', id FROM clusters_cluster cluster WHERE coalesce(poll_due_at <= now(), true) AND (
    SELECT true FROM jobs_attempt WHERE cluster_id = cluster.id AND phase IN ('pending', 'running', 'stopping') LIMIT 1
)
UNION SELECT 'probe', id FROM clusters_cluster WHERE health <> 'healthy' AND status <> 'offline'
UNION SELECT CASE state WHEN 'evicting' THEN 'eviction' ELSE 'copy' END, cluster_id FROM storage_copy
    WHERE due_at <= now() AND (is_requested OR state = 'evicting' OR EXISTS (
        SELECT FROM jobs_attempt_copies link JOIN jobs_attempt attempt ON attempt.id = link.attempt_id
        WHERE link.copy_id = storage_copy.id AND phase = 'staging'
    ))
UNION SELECT 'build', cluster_id FROM storage_build WHERE due_at <= now()
UNION SELECT 'placement', NULL WHERE EXISTS (SELECT FROM jobs_job WHERE state = 'queued' AND due_at <= now())
UNION SELECT 'move', NULL WHERE EXISTS (SELECT FROM jobs_attempt WHERE phase IN ('pending', 'stopping'))
UNION SELECT 'save', (SELECT cluster_id FROM jobs_attempt WHERE id = attempt_id) FROM jobs_checkpointfolder
    WHERE due_at <= now()
UNION SELECT 'restore', cluster_id FROM jobs_attempt WHERE phase = 'staging' AND awaits_checkpoint AND due_at <= now()
UNION SELECT 'hold', NULL WHERE EXISTS (SELECT FROM jobs_task WHERE state = 'held' AND hold_until <= now())
UNION SELECT 'delivery', NULL WHERE EXISTS (SELECT FROM events_delivery WHERE due_at <= now())
"""
# Steps that take no cluster, each with the SQL condition under which it has work.
_DUE_WHEN = {
    celery_tasks.COUNT_SPENDING: "EXISTS (SELECT FROM jobs_queue WHERE budget_due_at <= now())",
    celery_tasks.ADMIT: "EXISTS (SELECT FROM jobs_job WHERE state = 'waiting' AND due_at <= now())",
    celery_tasks.GATHER: "EXISTS (SELECT FROM jobs_sweep WHERE due_at <= now())",
}
_CLUSTER_STEPS: dict[str, Step] = {
    **dict.fromkeys([Phase.STAGING, Phase.SUBMITTING], celery_tasks.LAUNCH),
    **dict.fromkeys([*POLLED, "round"], celery_tasks.POLL),
    Phase.RETURNING: celery_tasks.RETURN,
    Phase.CLEANING: celery_tasks.CLEAN,
    "probe": celery_tasks.SYNC,
    "copy": celery_tasks.STAGE,
    "build": celery_tasks.BUILD,
    "eviction": EVICT,
    "save": celery_tasks.SAVE,
    "restore": celery_tasks.RESTORE,
}


def job_loop(of_other_apps: Mapping[Step, str] | None = None) -> None:
    due_when = {**_DUE_WHEN, **(of_other_apps or {})}
    due = sql.rows(
        _DUE + "".join(f"UNION SELECT '{step.name}', NULL WHERE {when}\n" for step, when in due_when.items())
    )
    kinds = {kind for kind, _ in due}
    if "placement" in kinds or ("move" in kinds and snapshots.stalled_jobs()):
        celery_tasks.PLACE.enqueue()
    for step in due_when:
        if step.name in kinds:
            step.enqueue()
    if steps := {(_CLUSTER_STEPS[kind], cluster) for kind, cluster in due if cluster}:
        machines = dict(sql.rows(f"SELECT id, machine FROM clusters_cluster WHERE {health.IS_CONTACTABLE}"))
        for step, cluster_id in steps:
            if cluster_id in machines:
                step.enqueue(cluster_id, machine=machines[cluster_id])
    if Phase.STAGING in kinds:
        stopped = ~Q(cluster__status=ClusterStatus.ONLINE) | Q(cluster__health=Health.UNREACHABLE)
        stopped |= Q(job__queue__status=QueueStatus.PAUSED)
        batches.record(_some(stopped, Phase.STAGING), [Phase.STAGING], None, _withdraw)
        release_attempts()
    if (Phase.CLEANING, None) in due:
        batches.record(_some(Q(cluster=None), Phase.CLEANING), [Phase.CLEANING], None, close)
    if "hold" in kinds:
        holds.expire()
    if "delivery" in kinds:
        delivering.enqueue_due()
    sql.rows("UPDATE jobs_installation SET job_loop_at = now()")


def _some(condition: Q, phase: Phase) -> list[Attempt]:
    return list(Attempt.objects.filter(condition, phase=phase).only("phase")[: batches.BATCH])


def _withdraw(unit: UnitOfWork, attempt: Attempt) -> None:
    """A staging attempt gives its room back when its queue or its cluster can start nothing."""
    status = attempt.cluster.status if attempt.cluster else ClusterStatus.OFFLINE
    if attempt.job.queue.status == QueueStatus.PAUSED:
        endings.withdraw(unit, attempt, Reason.QUEUE_PAUSED, f"The queue {attempt.job.queue} is paused.")
    elif status == ClusterStatus.ONLINE:
        endings.withdraw(unit, attempt, Reason.CLUSTER_UNREACHABLE, f"{attempt.cluster_name} became unreachable.")
    else:
        endings.withdraw(unit, attempt, Reason.NO_CLUSTER, f"{attempt.cluster_name} is {status}.")
