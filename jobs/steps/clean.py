from clusters import health
from clusters.errors import ClusterError
from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from jcs_common.leases import lease_due
from jobs import nudges
from jobs.models import Attempt
from jobs.states import Outcome, Phase
from jobs.steps import batches
from jobs.transitions.ledger import Ledger
from storage.models import Store


def clean(cluster: Cluster) -> None:
    """Remove what returned attempts left. A failure here never touches their jobs."""
    with lease_due(cluster.attempts.filter(phase=Phase.CLEANING), batches.BATCH) as lease:
        attempts = list(lease.held().select_related("job").defer("job__recipe"))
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


def close(ledger: Ledger, attempt: Attempt) -> None:
    ledger.move_attempt(attempt, Phase.CLOSED)


def tidy() -> None:
    """Remove what killed processes left half-made."""
    for store in Store.objects.all():
        store.connect().remove_abandoned_drafts()
    for cluster in health.contactable():
        nudges.nudge(nudges.TIDY_CLUSTER, cluster)


def tidy_cluster(cluster: Cluster) -> None:
    if not cluster.abilities.data:
        return
    try:
        driver = cluster.connect()
        driver.shell.run(driver.workdir.tidy(), REMOVAL_TIMEOUT)
    except ClusterError as error:
        batches.log_failure(f"Could not tidy {cluster}", error)
