import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from functools import cache

from django.db import transaction

from clusters.health import explain
from clusters.models import Cluster
from jcs_common.db import database, sql
from jcs_common.db.definitions import lock_definitions
from jobs import celery_tasks, snapshots
from jobs.backlogs import queued_backlogs
from jobs.models import BacklogWait, Job
from jobs.placement.planner import plan
from jobs.placement.snapshot import Allocation
from jobs.placement.strategies import Wait
from jobs.states import JobState, Reason
from jobs.steps.batches import BATCH, log_failure, together_or_singly
from jobs.transitions import placing, preempting
from jobs.transitions.unit_of_work import lock_tasks_of_jobs, transition

_RETRY_AFTER_ERROR = timedelta(seconds=30)
_MOST_IN_A_PASS = 1000


def place_and_rest() -> None:
    """Placement takes at most a third of the time, so jobs go in batches, which cost little more than one job."""
    began = time.monotonic()
    if place():
        time.sleep(min(2 * (time.monotonic() - began), 1))


@transaction.atomic
def place() -> bool:
    """Run one pass. Returns whether it placed some jobs, but fewer than its limit."""
    lock_definitions()  # So that no other pass hands out the same capacity.
    backlogs = queued_backlogs(_postpone_after_commit)
    # Stored shares count as use, so a pass must clear them even when nothing waits.
    if not (backlogs or snapshots.stalled_jobs() or snapshots.stored_scheduler_state().shares):
        _store_waits({})
        return False
    clusters = {cluster.name: cluster for cluster in snapshots.all_clusters()}
    snapshot = snapshots.current_snapshot(clusters.values())
    # The more that runs, the more a snapshot costs, and the more jobs must share that cost.
    limit = min(max(BATCH, snapshot.held // 10), _MOST_IN_A_PASS)
    decided = plan(snapshot, backlogs, limit)
    placed = decided.placed
    _start(placed, clusters)
    if decided.moves:  # After the commit, since a second round of task locks could deadlock.
        database.after_commit(placing.start_moves, decided.moves)
    if decided.victims:
        database.after_commit(preempting.stop_victims, decided.victims)
    _store_waits(decided.waits)
    sql.rows("UPDATE jobs_installation SET scheduler_state = %(new)s", new=json.dumps(asdict(decided.scheduler_state)))
    if len(placed) >= limit:
        celery_tasks.PLACE.enqueue()
    return 0 < len(placed) < limit


def _start(placed: Mapping[int, Allocation], clusters: Mapping[str, Cluster]) -> None:
    lock_all = cache(lambda: lock_tasks_of_jobs(placed.keys()))

    def start(ids: Sequence[int]) -> None:
        if len(ids) < len(placed):  # The batch has failed. Job by job, tasks would be locked out of order.
            lock_all()
        placing.place({job: placed[job] for job in ids}, clusters)

    together_or_singly(list(placed), start, _postpone_after_commit)


def _store_waits(waits: Mapping[str, Wait]) -> None:
    rows = sql.rows("SELECT scheduling_key, reason, message FROM jobs_backlogwait")
    stored = {key: Wait(Reason(reason), message) for key, reason, message in rows}
    if outdated := [key for key, wait in stored.items() if waits.get(key) != wait]:
        BacklogWait.objects.filter(scheduling_key__in=outdated).delete()
    fresh = (BacklogWait(key, wait.reason, wait.message) for key, wait in waits.items() if stored.get(key) != wait)
    BacklogWait.objects.bulk_create(fresh)


def _postpone_after_commit(job_id: int, error: Exception) -> None:
    database.after_commit(_postpone, job_id, error)


def _postpone(job_id: int, error: Exception) -> None:
    log_failure(f"Could not place job {job_id}", error, job=job_id)
    rows = Job.objects.filter(pk=job_id, state=JobState.QUEUED)
    with transition(rows.values_list("task", flat=True)) as unit:
        for job in unit.jobs(rows):
            unit.note(job, due_at=unit.now + _RETRY_AFTER_ERROR, reason=Reason.DELAYED, message=explain(error))
