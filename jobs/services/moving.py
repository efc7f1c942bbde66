"""Moves jobs to other clusters on request. A job that could not run there is left alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from clusters.models import Cluster, ClusterStatus
from jcs_common.db import audit
from jcs_common.db.definitions import by_name
from jcs_common.errors import Conflict
from jobs import backlogs, snapshots
from jobs.models import Attempt, Job
from jobs.placement.cluster_state import ClusterState
from jobs.placement.fit import Fit, assess
from jobs.placement.snapshot import Backlog, Snapshot, Waiting
from jobs.states import ENDS_JOB, FINAL, HOLDS_CAPACITY, UNPLACED, JobState, Phase, Reason, StopIntent
from jobs.transitions import checkpointing, endings
from jobs.transitions.unit_of_work import UnitOfWork, attempts_transition, transition

_BATCH = 200
Placeable = tuple[Backlog, Waiting]


@dataclass
class Eviction:
    moving: list[int] = field(default_factory=list)
    staying: list[dict[str, object]] = field(default_factory=list)


def move(job: Job, cluster_name: str, actor: str) -> None:
    """A job that runs is warned and stopped. Its next attempt waits for room on that cluster."""
    target = by_name(Cluster.objects.all(), cluster_name, "cluster")
    if job.task.owner:
        raise Conflict(f"The task {job.task.name!r} belongs to {job.task.owner}, which places its own.", code="owned")
    objection = _objection(job, backlogs.as_waiting([job.pk]), snapshots.empty_snapshot([target]))
    with transition([job.task_id], actor) as unit:
        (job,) = unit.jobs(Job.objects.filter(pk=job.pk))
        attempt = next(iter(unit.attempts(job.attempts.filter(is_current=True))), None)
        if job.state in (*FINAL, JobState.RETURNING) or (attempt and attempt.stop_intent in ENDS_JOB):
            raise Conflict(f"The job {job.name!r} cannot be moved: its state is {job.state}.", code="not_movable")
        if job.is_trial and not job.params:  # Every later trial is a copy of it.
            raise Conflict(f"The trial {job.name!r} cannot be moved until it has its params.", code="not_movable")
        if attempt and attempt.cluster_id == target.pk:
            raise Conflict(f"The job {job.name!r} is already on {target}.", code="already_there", attr="cluster")
        if objection:
            raise Conflict(f"The job {job.name!r} cannot be moved: {objection}.", code="cannot_fit", attr="cluster")
        audit.record("move", job, job.task.project, cluster=target.name)
        endings.set_requirements(unit, job, move_to=target.name)
        _send_away(unit, job, attempt, f"Moved to {target} by {actor}.")


def evict(cluster: Cluster, actor: str) -> Eviction:
    """Move each job of a draining cluster that another cluster could run."""
    if cluster.status != ClusterStatus.DRAINING:
        detail = f"{cluster} is {cluster.status}. Only a draining cluster's jobs can be evicted."
        raise Conflict(detail, code="not_draining")
    others, eviction = snapshots.empty_snapshot(Cluster.objects.exclude(pk=cluster.pk)), Eviction()
    held = cluster.attempts.filter(is_current=True, phase__in=HOLDS_CAPACITY).exclude(stop_intent__in=ENDS_JOB)
    rows = list(held.order_by("pk").values_list("pk", "job"))
    for start in range(0, len(rows), _BATCH):
        batch = dict(rows[start : start + _BATCH])
        placeable = backlogs.as_waiting(list(batch.values()))
        with attempts_transition(batch, HOLDS_CAPACITY, actor=actor) as (unit, attempts):
            for attempt in (each for each in attempts if each.is_current and each.stop_intent not in ENDS_JOB):
                job, owner = attempt.job, attempt.job.task.owner
                if why := f"it belongs to {owner}" if owner else _objection(job, placeable, others):
                    eviction.staying.append({"job": job.pk, "name": str(job), "message": why})
                else:
                    _send_away(unit, job, attempt, f"Evicted from {cluster} by {actor}.")
                    eviction.moving.append(job.pk)
    _save_for_queued(cluster)
    audit.record("evict", cluster, moving=len(eviction.moving), staying=len(eviction.staying))
    return eviction


def _save_for_queued(cluster: Cluster) -> None:
    """Jobs between two attempts must not depend on the cluster either."""
    queued = Job.objects.filter(state__in=UNPLACED, requirements__prefer=cluster.name)
    with transition(set(queued.values_list("task", flat=True))) as unit:
        checkpointing.save_for_move(unit, unit.jobs(queued))


def _send_away(unit: UnitOfWork, job: Job, attempt: Attempt | None, message: str) -> None:
    if attempt is None or attempt.phase == Phase.STAGING:
        if attempt:
            endings.withdraw(unit, attempt, Reason.MOVING, message)
        unit.defer(checkpointing.save_for_move, job)
    elif attempt.stop_intent != StopIntent.PREEMPT:  # The job that it is stopping for still counts on its room.
        endings.stop(unit, attempt, StopIntent.MOVE, message)


def _objection(job: Job, placeable: Mapping[int, Placeable], snapshot: Snapshot) -> str:
    """Why none of these clusters could run the job now, even if it were empty."""
    if job.pk not in placeable:
        return "it needs a later version of JCS"
    backlog, waiting = placeable[job.pk]
    if backlog.queue.spent_until and job.state not in UNPLACED:
        return f"the queue {backlog.queue.name} has spent its budget, so it could not start again"
    waiting = replace(waiting, inputs=[each for each in waiting.inputs if each.name != backlogs.CHECKPOINT])
    state = ClusterState(snapshot)
    verdicts = [assess(backlog, waiting, cluster, state) for cluster in snapshot.clusters]
    if any(each.prospect or each.fit == Fit.FULL for each in verdicts):
        return ""
    return "; ".join(f"{each.cluster} {each.detail}" for each in verdicts[:5]) or "there is no other cluster"
