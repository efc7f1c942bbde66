"""The job loop: the safety net that nudges whatever is due. Running it twice does no harm."""

from django.db.models import Q
from django.db.models.functions import Now

from clusters import health
from clusters.models import ClusterStatus, Health
from events import delivering
from events.models import Delivery
from jcs_common.prepared import Statement, any_row_of, prepared, updating
from jobs import nudges, snapshots
from jobs.models import Attempt, Installation, Job, QueueStatus, Sweep, Task
from jobs.states import JobState, Phase, Reason, TaskState
from jobs.steps import batches
from jobs.steps.clean import close
from jobs.transitions import endings, holds
from jobs.transitions.ledger import Ledger
from storage.models import Copy, CopyState
from storage.nudges import EVICT

_UNATTENDED = Q(is_requested=True) | Q(state=CopyState.EVICTING)


def job_loop() -> None:
    if _is_there_work():
        _nudge_what_is_due()
    _note_the_time()


@prepared
def _note_the_time() -> Statement:
    return updating(Installation.objects.all(), job_loop_at=Now())


@prepared
def _is_there_work() -> Statement:
    """Spares an idle system a dozen queries a second. It must cover all that the loop looks for."""
    is_due = Q(due_at__lte=Now())
    return any_row_of(
        *(model.objects.filter(is_due) for model in (Attempt, Sweep, Delivery)),
        Job.objects.filter(is_due, state=JobState.QUEUED),
        Attempt.objects.filter(phase__in=[Phase.PENDING, Phase.STOPPING]),
        Copy.objects.filter(is_due, _UNATTENDED),
        Task.objects.filter(state=TaskState.HELD, hold_until__lte=Now()),
        health.contactable().exclude(health=Health.HEALTHY),
    )


def _nudge_what_is_due() -> None:
    if Job.objects.filter(state=JobState.QUEUED, due_at__lte=Now()).exists() or snapshots.stalled_jobs():
        nudges.PLACE.nudge()
    if Sweep.objects.filter(due_at__lte=Now()).exists():
        nudges.GATHER.nudge()
    clusters = {cluster.pk: cluster for cluster in health.contactable().only("machine", "health")}
    due = list(Attempt.objects.filter(due_at__lte=Now()).values_list("cluster", "phase").distinct())
    steps = {(step, cluster) for cluster, phase in due if cluster in clusters for step in nudges.STEPS_OF_PHASE[phase]}
    steps |= {(nudges.SYNC, cluster.pk) for cluster in clusters.values() if cluster.health != Health.HEALTHY}
    unattended = Copy.objects.filter(_UNATTENDED, due_at__lte=Now())
    for cluster, state in unattended.filter(cluster__in=clusters).values_list("cluster", "state").distinct():
        steps.add((EVICT if state == CopyState.EVICTING else nudges.STAGE, cluster))
    for step, cluster_id in steps:
        nudges.nudge(step, clusters[cluster_id])

    if any(phase == Phase.STAGING for _, phase in due):
        stopped = ~Q(cluster__status=ClusterStatus.ONLINE) | Q(cluster__health=Health.UNREACHABLE)
        stopped |= Q(job__queue__status=QueueStatus.PAUSED)
        batches.record(_some(stopped, Phase.STAGING), [Phase.STAGING], None, _withdraw)
    if any(cluster is None for cluster, _ in due):
        batches.record(_some(Q(cluster=None), Phase.CLEANING), [Phase.CLEANING], None, close)
    holds.expire()
    delivering.nudge_due()


def _some(condition: Q, phase: Phase) -> list[Attempt]:
    return list(Attempt.objects.filter(condition, phase=phase).select_related("job")[: batches.BATCH])


def _withdraw(ledger: Ledger, attempt: Attempt) -> None:
    """Its queue or its cluster starts nothing now, so it should hold no room."""
    status = attempt.cluster.status if attempt.cluster else ClusterStatus.OFFLINE
    if attempt.job.queue.status == QueueStatus.PAUSED:
        endings.withdraw(ledger, attempt, Reason.QUEUE_PAUSED, f"The queue {attempt.job.queue} is paused.")
    elif status == ClusterStatus.ONLINE:
        endings.withdraw(ledger, attempt, Reason.CLUSTER_UNREACHABLE, f"{attempt.cluster_name} became unreachable.")
    else:
        endings.withdraw(ledger, attempt, Reason.NO_CLUSTER, f"{attempt.cluster_name} is {status}.")
