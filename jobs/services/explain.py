"""Placement's reasons, for people. Nothing here stores anything."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from math import inf
from typing import Any

from django.db.models import Q
from django.db.models.functions import Coalesce

from accounts.access import Caller
from clusters.models import Cluster
from jobs import backlogs, snapshots
from jobs.models import Job
from jobs.placement.cluster_state import ClusterState
from jobs.placement.fit import Fit, Verdict
from jobs.placement.forecast import Estimate, forecast
from jobs.placement.planner import foresee, state_with_reservations
from jobs.placement.snapshot import Backlog, Snapshot, Waiting
from jobs.placement.strategies import Decision, Wait, decide, some_of
from jobs.services.rows import CheckedTask
from jobs.services.waits import is_due
from jobs.states import FINAL, UNPLACED, JobState, Reason


def explain(job: Job) -> dict[str, Any]:
    """What placement would say of the job now. Once it has been placed, its cluster is the chosen one."""
    reason, message = job.reason, job.message
    verdicts, reservation, waits_for = [], "", list[int]()
    if reason == Reason.DEPENDENCY and (needed := _unfinished_needs(job)):
        message = f"Waiting for the jobs that it needs: {some_of(needed, ', ')}."
    estimate = _without_forecast(job)
    position = _position(job)
    if readable := backlogs.as_waiting([job.pk]).get(job.pk):
        backlog, waiting = readable
        snapshot = snapshots.current_snapshot(Cluster.objects.all())
        if job.state in UNPLACED:
            decision, state = foresee(snapshot, backlogs.queued_backlogs(), backlog, waiting)
            verdicts, reservation = decision.verdicts, _reservation(job, state)
            if is_due(job) and isinstance(decision.outcome, Wait):
                reason, message = decision.outcome.reason, decision.outcome.message
            waits_for = [v for each in snapshot.scheduler_state.promises if each.job == job.pk for v in each.victims]
            if position:
                estimate = _estimate(job, position, decision, snapshot)
        else:
            # Or it would be judged against the quota that it holds itself.
            backlog = replace(backlog, queue=replace(backlog.queue, quota={}, user_quota={}, borrow={}))
            decision = decide(backlog, waiting, state_with_reservations(snapshot))
            verdicts = [_after_placing(verdict, job) for verdict in decision.verdicts]
    stopped = job.attempts.filter(preempted_by__isnull=False, reason=Reason.PREEMPTED)
    preempted = stopped.only("preempted_by", "message", "job").order_by("number").last()
    return {
        "job": job.pk,
        "state": job.state,
        "reason": reason,
        "message": message,
        "queue": job.queue.name,
        "position": position,
        "quota": next((each.quota for each in verdicts if each.quota), ""),
        "reservation": reservation,
        "clusters": verdicts,
        "waits_for": waits_for,
        "preempted_by": preempted.preempted_by if preempted else None,
        "preemption": preempted.message if preempted else "",
        "estimated_start": estimate.starts_at and datetime.fromtimestamp(estimate.starts_at, UTC),
        "estimate": estimate.basis,
    }


def _unfinished_needs(job: Job) -> list[str]:
    rows = job.dependencies.exclude(Q(needs__state__in=FINAL) | Q(needs_sweep__is_complete=True)).order_by("pk")
    return list(rows.values_list(Coalesce("needs__name", "needs_sweep__name"), flat=True))


def _without_forecast(job: Job) -> Estimate:
    if job.state in (JobState.HELD, JobState.WAITING):
        return Estimate(None, "It is not in the queue yet.")
    if job.state == JobState.PENDING:
        return Estimate(None, f"That is up to the scheduler of {job.cluster}.")
    if job.state in (JobState.STAGING, JobState.SUBMITTING):
        return Estimate(None, f"It is on its way to {job.cluster}.")
    return Estimate(None, "")


def _estimate(job: Job, position: int, decision: Decision, snapshot: Snapshot) -> Estimate:
    if isinstance(outcome := decision.outcome, Wait) and not decision.awaited:
        if outcome.reason == Reason.BUDGET:
            return Estimate(job.queue.view().spent_until, "At the earliest: its queue's budget is renewed then.")
        return Estimate(None, "What it waits for does not end by itself.")
    if job.due_at and not is_due(job):
        return Estimate(job.due_at.timestamp(), "At the earliest: it is tried again then.")
    if not isinstance(outcome, Wait) and not decision.starts_now:
        return Estimate(None, f"That is up to the scheduler of {outcome.cluster}.")
    return forecast(snapshot, backlogs.queued_backlogs(), job.pk, job.queue.name, position)


def _position(job: Job) -> int | None:
    if job.state != JobState.QUEUED:
        return None
    ahead = Q(priority__gt=job.priority) | Q(priority=job.priority, pk__lt=job.pk)
    return Job.objects.filter(ahead, queue=job.queue_id, state=JobState.QUEUED).count() + 1


def _reservation(job: Job, state: ClusterState) -> str:
    for cluster, kept in state.reservations.items():
        if kept.job == job.pk and kept.starts_at == inf:
            return f"Room is kept for it on {cluster}, where it waits for jobs that have no time limit."
        if kept.job == job.pk:
            when = datetime.fromtimestamp(kept.starts_at, UTC)
            return f"Room is kept for it on {cluster}, where the jobs in its way end by {when:%Y-%m-%d %H:%M} UTC."
    return ""


def _after_placing(verdict: Verdict, job: Job) -> Verdict:
    if verdict.cluster == job.cluster:
        own_reason = f". {job.message}" if job.state == JobState.PENDING and job.message else ""
        return Verdict(verdict.cluster, Fit.CHOSEN, f"was chosen for attempt {job.attempt_count}{own_reason}")
    return Verdict(verdict.cluster, Fit.FITS, verdict.detail) if verdict.fit == Fit.CHOSEN else verdict


def dry_run(checked: CheckedTask, caller: Caller) -> Iterator[dict[str, Any]]:
    """Where each job would go now. Those that wait for others are judged as if they could start."""
    snapshot = snapshots.current_snapshot(checked.clusters.values())
    # A job that waits is not judged against those of its task that start now, since it may run after them.
    for_later, state = state_with_reservations(snapshot), state_with_reservations(snapshot)
    for_later.copying = state.copying
    queued = {job: checked.as_waiting(job, caller.user.username) for job in checked.jobs}
    for job, member in checked.members():
        planned = _planned(*queued[job], for_later if job.needs else state, takes_room=not job.needs)
        yield {"name": job.name + member.ending} | planned


def _planned(backlog: Backlog, job: Waiting, state: ClusterState, takes_room: bool) -> dict[str, Any]:
    decision = decide(backlog, job, state)
    answer = {"cluster": None, "reason": "", "message": "", "copies": [], "clusters": decision.verdicts}
    if isinstance(outcome := decision.outcome, Wait):
        return answer | {"reason": outcome.reason, "message": outcome.message}
    copies = [{"package": each.package, "size": each.size} for each in state.missing(job, outcome.cluster)]
    state.start_copies(job, outcome.cluster)
    if takes_room:
        state.add(outcome)
    return answer | {"cluster": outcome.cluster, "copies": copies}
