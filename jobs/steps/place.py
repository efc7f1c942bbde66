from datetime import timedelta

from django.db import transaction

from clusters.health import explain
from clusters.models import Cluster
from jcs_common.definitions import lock_definitions
from jobs import nudges, snapshots
from jobs.models import Job
from jobs.placement.planner import plan
from jobs.states import JobState, Reason
from jobs.steps.batches import BATCH, log_failure, together_or_singly
from jobs.transitions import placing
from jobs.transitions.ledger import changing, explain_wait

_RETRY_AFTER_ERROR = timedelta(seconds=30)


@transaction.atomic
def place() -> None:
    """One bounded pass. The lock makes its snapshot the only one that capacity is handed out from."""
    lock_definitions()
    lines = snapshots.queued_lines(BATCH)
    if not lines:
        return
    clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
    decided = plan(snapshots.current_snapshot(clusters.values()), lines, BATCH)
    together_or_singly(
        list(decided.placed),
        lambda ids: placing.place({job: decided.placed[job] for job in ids}, clusters),
        _postpone,
    )
    for shape, wait in decided.waits.items():
        explain_wait(shape, wait.reason, wait.message)
    if len(decided.placed) == BATCH:
        nudges.PLACE.nudge()


def _postpone(job_id: int, error: Exception) -> None:
    log_failure(f"Could not place job {job_id}", error)
    rows = Job.objects.filter(pk=job_id, state=JobState.QUEUED)
    with changing(rows.values_list("task", flat=True)) as ledger:
        for job in ledger.jobs(rows):
            ledger.note(job, due_at=ledger.now + _RETRY_AFTER_ERROR, reason=Reason.DELAYED, message=explain(error))
