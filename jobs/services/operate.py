from clusters.models import ClusterStatus, Health
from jcs_common.errors import Conflict
from jobs.models import Attempt
from jobs.states import NEEDS_CLUSTER
from jobs.transitions import endings
from jobs.transitions.ledger import changing_attempts


def write_off(attempt: Attempt, actor: str) -> None:
    """Give up on hearing from an attempt's cluster, which frees its capacity and lets its job go on."""
    with changing_attempts([attempt], NEEDS_CLUSTER, actor=actor) as (ledger, unfinished):
        if not unfinished:
            raise Conflict("It has already finished.")
        cluster = unfinished[0].cluster
        is_heard = cluster and cluster.status != ClusterStatus.OFFLINE and cluster.health != Health.UNREACHABLE
        if is_heard and not unfinished[0].silent_since:
            raise Conflict(f"{cluster} is neither unreachable nor offline. Cancel the job instead.")
        endings.write_off(ledger, unfinished[0])
