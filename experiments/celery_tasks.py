from jcs_common.runtime.limiter import Limiter
from jcs_common.runtime.queues import WorkerQueue
from jcs_common.runtime.steps import Step

READ_METRICS = Step("jcs.read_metrics", WorkerQueue.TRANSFERS, limiter=Limiter(4))  # For one cluster.
PRUNE = Step("jcs.prune", WorkerQueue.TRANSFERS, limiter=Limiter(2))  # For one search, by its sweep's id.
RUN_SCHEDULES = Step("jcs.run_schedules")
SEND_NOTICES = Step("jcs.send_notices")
