from collections.abc import Collection
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db.models import QuerySet

from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from jcs_common.leases import claiming, holding
from jcs_common.prepared import Statement, prepared
from jobs import nudges
from jobs.models import Attempt
from jobs.states import Outcome, Phase
from jobs.steps import batches
from jobs.transitions.ledger import Ledger

_ENOUGH_TO_CLEAN = (*Attempt.REF_FIELDS, "phase", "left_checkpoint", "outcome", "job__task", "job__created_at")


def clean(cluster: Cluster) -> None:
    """Remove what returned attempts left. A failure here never touches their jobs."""
    with holding(Attempt, partial(_claim, cluster.pk)) as lease:
        attempts = _leased(lease.ids, lease.token)
        if not attempts:
            return
        # Only success ends a job for good; after anything else, a retry may want the checkpoint.
        spent = [each.checkpoint_key for each in attempts if each.left_checkpoint and each.outcome == Outcome.SUCCEEDED]
        try:
            driver = cluster.connect()
            failures = driver.cleanup([attempt.ref for attempt in attempts])
            if spent:
                driver.shell.run(driver.workdir.remove_checkpoints(spent), REMOVAL_TIMEOUT)
        except Exception as error:
            batches.postpone(attempts, lease.token, error)
            return
        for attempt in attempts:
            if attempt.key in failures:
                batches.postpone([attempt], lease.token, failures[attempt.key])
        batches.record([each for each in attempts if each.key not in failures], [Phase.CLEANING], lease.token, close)
    if len(lease.ids) == batches.BATCH:
        nudges.nudge(nudges.CLEAN, cluster)


@prepared
def _claim(cluster_id: int, token: UUID, lasting: timedelta) -> Statement:
    return claiming(Attempt.objects.filter(cluster=cluster_id, phase=Phase.CLEANING), batches.BATCH, token, lasting)


@prepared
def _leased(ids: Collection[int], token: UUID) -> QuerySet[Attempt]:
    return batches.leased(ids, token).only(*_ENOUGH_TO_CLEAN)


def close(ledger: Ledger, attempt: Attempt) -> None:
    ledger.move_attempt(attempt, Phase.CLOSED)
