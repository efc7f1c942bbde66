"""The steps that storage asks for. Those that take a cluster's id handle all that is due on that cluster."""

from jcs_common.runtime.limiter import Limiter
from jcs_common.runtime.queues import WorkerQueue
from jcs_common.runtime.steps import Step
from storage.sizes import SizeClass

# Work that may take hours gets only some of a worker's threads, so that small transfers always have the rest.
UPKEEP, _MEDIUM, _LARGE = Limiter(6), Limiter(6), Limiter(12)


def by_size(name: str) -> dict[SizeClass, Step]:
    """A step for each size class. Enqueue the small step, which hands larger transfers on to the others."""
    return {
        SizeClass.SMALL: Step(name, WorkerQueue.TRANSFERS, cap=3),
        SizeClass.MEDIUM: Step(f"{name}_medium", WorkerQueue.TRANSFERS, cap=2, limiter=_MEDIUM),
        SizeClass.LARGE: Step(f"{name}_large", WorkerQueue.TRANSFERS, cap=2, limiter=_LARGE),
    }


COLLECT_GARBAGE = Step("jcs.collect_garbage", WorkerQueue.TRANSFERS, limiter=UPKEEP)
STAGE_BY_SIZE = by_size("jcs.stage")
STAGE = STAGE_BY_SIZE[SizeClass.SMALL]
BUILD = Step("jcs.build", WorkerQueue.TRANSFERS, cap=3)
EVICT = Step("jcs.evict", WorkerQueue.TRANSFERS, limiter=UPKEEP)
