from django.db.models import Exists, OuterRef

from clusters import health
from clusters.errors import ClusterError, ScriptFailed
from clusters.models import Cluster
from jcs_common.database import DATABASE_DOWN
from jcs_common.leases import Lease, lease_due
from jobs import nudges
from jobs.models import Attempt
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.transitions import endings
from jobs.transitions.ledger import Ledger
from storage import copies, transfers
from storage.folder import StoreUnavailable
from storage.models import Copy, CopyState

TRIES = 3


def stage(cluster: Cluster) -> None:
    """Make one copy that an attempt waits for. Other threads take the next, so a large one delays no other."""
    awaited = Exists(Attempt.objects.filter(copies=OuterRef("pk"), phase=Phase.STAGING))
    with lease_due(copies.on(cluster).filter(awaited, state=CopyState.WANTED), 1) as lease:
        copy = lease.held().select_related("version__package", "version__store").first()
        if copy is None:
            return
        nudges.nudge(nudges.STAGE, cluster)
        try:
            transfers.stage(cluster.connect(), copy.version)
        except DATABASE_DOWN:
            raise
        except Exception as error:
            _failed(cluster, copy, lease, error)
        else:
            copies.mark_ready(lease)
            nudges.nudge(nudges.LAUNCH, cluster)


def _failed(cluster: Cluster, copy: Copy, lease: Lease[Copy], error: Exception) -> None:
    message = f"Could not copy {copy.version} to {cluster}: {health.explain(error)}"
    batches.log_failure(f"Could not stage {copy}", error)
    lost_contact = isinstance(error, ClusterError) and not isinstance(error, ScriptFailed)
    if lost_contact:
        health.record_failure(cluster, error)
    # An outage is waited out. Anything else, such as a full disk, may go better on another cluster.
    failures = copy.failures + (not lost_contact and not isinstance(error, StoreUnavailable))

    def tell(ledger: Ledger, attempt: Attempt) -> None:
        if failures < TRIES:
            ledger.note(attempt.job, reason=batches.reason_for(error), message=message)
        else:
            ledger.move_attempt(attempt, Phase.CLOSED)
            endings.fail(ledger, attempt, Reason.STAGING_FAILED, message)

    if copies.postpone(lease, failures % TRIES, message):
        waiting = copy.attempts.filter(phase=Phase.STAGING).select_related("job")
        batches.record(list(waiting), [Phase.STAGING], None, tell)
