from django.conf import settings

from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from jcs_common.db.leases import lease_due
from jcs_common.db.sql import Columns
from jobs import celery_tasks
from jobs.models import Attempt, Job
from jobs.states import Outcome, Phase
from jobs.steps import batches
from jobs.transitions.unit_of_work import UnitOfWork

_JOB = Columns(Job, only=["created_at"])
_FIELDS = *Attempt.REF_FIELDS, "phase", "left_checkpoint", "checkpoint_suffix", "outcome"
_ATTEMPT = Columns(Attempt, only=_FIELDS, related={"job": _JOB})
_TO_CLEAN = "cluster_id = %(cluster)s AND phase = 'cleaning'"


def clean(cluster: Cluster) -> None:
    """Remove what returned attempts left. A failure here never touches their jobs."""
    with lease_due(Attempt, _TO_CLEAN, batches.BATCH, cluster=cluster.pk) as lease:
        attempts = batches.leased(lease, _ATTEMPT)
        if not attempts:
            return
        # A retry or a rerun may want a checkpoint, so `tidy` removes it later, unless the site keeps none.
        spent = [each.checkpoint_key for each in attempts if each.left_checkpoint and each.outcome == Outcome.SUCCEEDED]
        try:
            driver = cluster.connect()
            failures = driver.cleanup([attempt.ref for attempt in attempts])
            if spent and not settings.JCS_KEEP_CHECKPOINTS_SECONDS:
                driver.shell.run(driver.workdir.remove_checkpoints(spent), REMOVAL_TIMEOUT)
        except Exception as error:
            batches.postpone(attempts, lease.token, error)
            return
        for attempt in attempts:
            if attempt.key in failures:
                batches.postpone([attempt], lease.token, failures[attempt.key])
        batches.record([each for each in attempts if each.key not in failures], [Phase.CLEANING], lease.token, close)
    if len(lease.ids) == batches.BATCH:
        celery_tasks.enqueue(celery_tasks.CLEAN, cluster)


def close(unit: UnitOfWork, attempt: Attempt) -> None:
    unit.move_attempt(attempt, Phase.CLOSED)
