"""The steps, by name. Those that take a cluster's id handle all that is due on that cluster."""

from clusters.models import Cluster
from jcs_common.runtime.queues import WorkerQueue
from jcs_common.runtime.steps import Step
from storage.celery_tasks import BUILD as BUILD
from storage.celery_tasks import STAGE as STAGE
from storage.celery_tasks import UPKEEP, by_size
from storage.sizes import SizeClass

# On beat.
JOB_LOOP = Step("jcs.job_loop")
SYNC_CLUSTERS = Step("jcs.sync_clusters")
TIDY = Step("jcs.tidy", WorkerQueue.TRANSFERS, limiter=UPKEEP)

PLACE = Step("jcs.place")
COUNT_SPENDING = Step("jcs.count_spending")
ADMIT = Step("jcs.admit", WorkerQueue.TRANSFERS)  # Whatever gates jobs runs this.
GATHER = Step("jcs.gather", WorkerQueue.TRANSFERS)

# For one cluster.
LAUNCH = Step("jcs.launch")
POLL = Step("jcs.poll")
RETURN_BY_SIZE = by_size("jcs.return")
RETURN = RETURN_BY_SIZE[SizeClass.SMALL]
CLEAN = Step("jcs.clean", WorkerQueue.TRANSFERS, limiter=UPKEEP)
SAVE_BY_SIZE = by_size("jcs.save_checkpoint")
SAVE = SAVE_BY_SIZE[SizeClass.SMALL]
RESTORE_BY_SIZE = by_size("jcs.restore_checkpoint")
RESTORE = RESTORE_BY_SIZE[SizeClass.SMALL]
SYNC = Step("jcs.sync")
TIDY_CLUSTER = Step("jcs.tidy_cluster", WorkerQueue.TRANSFERS, limiter=UPKEEP)


def enqueue(step: Step, cluster: Cluster) -> None:
    step.enqueue(cluster.pk, machine=cluster.machine)
