"""The steps, by name. Those that take a cluster's id handle all that is due on that cluster."""

from clusters.models import Cluster
from jcs_common.lanes import Lane
from jcs_common.nudges import Step
from jobs.states import Phase
from storage.nudges import STAGE as STAGE

# On beat.
JOB_LOOP = Step("jcs.job_loop")
SYNC_CLUSTERS = Step("jcs.sync_clusters")
TIDY = Step("jcs.tidy", Lane.TRANSFERS)

PLACE = Step("jcs.place")
GATHER = Step("jcs.gather", Lane.TRANSFERS)

# For one cluster.
LAUNCH = Step("jcs.launch")
POLL = Step("jcs.poll")
RETURN = Step("jcs.return", Lane.TRANSFERS, cap=3)
CLEAN = Step("jcs.clean", Lane.TRANSFERS)
SYNC = Step("jcs.sync")
TIDY_CLUSTER = Step("jcs.tidy_cluster", Lane.TRANSFERS)

STEPS_OF_PHASE: dict[str, tuple[Step, ...]] = {
    Phase.STAGING: (STAGE, LAUNCH),
    Phase.SUBMITTING: (LAUNCH,),
    Phase.PENDING: (POLL,),
    Phase.RUNNING: (POLL,),
    Phase.STOPPING: (POLL,),
    Phase.RETURNING: (RETURN,),
    Phase.CLEANING: (CLEAN,),
}


def nudge(step: Step, cluster: Cluster) -> None:
    step.nudge(cluster.pk, machine=cluster.machine)
