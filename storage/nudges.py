"""The steps that storage asks for. Those that take a cluster's id handle all that is due on that cluster."""

from jcs_common.lanes import Lane
from jcs_common.nudges import Step

COLLECT_GARBAGE = Step("jcs.collect_garbage", Lane.TRANSFERS)
STAGE = Step("jcs.stage", Lane.TRANSFERS, cap=3)
EVICT = Step("jcs.evict", Lane.TRANSFERS)
