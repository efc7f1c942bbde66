"""The states of tasks, jobs and attempts, and the moves between them."""

from collections.abc import Collection
from enum import StrEnum


class Priority(StrEnum):
    VERY_LOW = "very_low"
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"
    VERY_HIGH = "very_high"

    @property
    def rank(self) -> int:
        return (list(Priority).index(self) - 2) * 100


class TaskState(StrEnum):
    HELD = "held"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class JobState(StrEnum):
    HELD = "held"
    WAITING = "waiting"
    QUEUED = "queued"
    STAGING = "staging"
    SUBMITTING = "submitting"
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    RETURNING = "returning"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Phase(StrEnum):
    """What is left to do for an attempt. While it is its job's current one, the job has the same state."""

    STAGING = "staging"
    SUBMITTING = "submitting"
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    RETURNING = "returning"
    CLEANING = "cleaning"
    CLOSED = "closed"


class StopIntent(StrEnum):
    """Why JCS stops an attempt. It decides what becomes of the job once the attempt has stopped."""

    CANCEL = "cancel"
    MOVE = "move"
    PREEMPT = "preempt"
    IDLE = "idle"
    PRUNE = "prune"


class When(StrEnum):
    """How the jobs that a job needs must have ended, for it to run."""

    SUCCESS = "success"
    FAILURE = "failure"
    ALWAYS = "always"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Reason(StrEnum):
    # Why a job waits.
    HELD = "held"
    DEPENDENCY = "dependency"
    ADMISSION = "admission"
    QUEUE_PAUSED = "queue_paused"
    QUOTA = "quota"
    BUDGET = "budget"
    MOVING = "moving"
    NO_CAPACITY = "no_capacity"
    NO_CLUSTER = "no_cluster"
    CLUSTER_UNREACHABLE = "cluster_unreachable"
    STORE_UNAVAILABLE = "store_unavailable"
    DELAYED = "delayed"
    # The job's own failures.
    EXIT_CODE = "exit_code"
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    IMAGE_UNAVAILABLE = "image_unavailable"
    ENVIRONMENT_FAILED = "environment_failed"
    BAD_OUTPUT = "bad_output"
    # Faults of the infrastructure.
    LOST = "lost"
    PREEMPTED = "preempted"
    REJECTED = "rejected"
    STAGING_FAILED = "staging_failed"
    # Other ends.
    CANCELLED = "cancelled"
    IDLE = "idle"
    PRUNED = "pruned"
    NOT_NEEDED = "not_needed"
    SEARCH_FAILED = "search_failed"
    DEPENDENCY_FAILED = "dependency_failed"
    HOLD_EXPIRED = "hold_expired"


_J, _P = JobState, Phase
UNSUCCESSFUL = frozenset({_J.FAILED, _J.CANCELLED, _J.SKIPPED})
FINAL = UNSUCCESSFUL | {_J.SUCCEEDED}
UNPLACED = frozenset({_J.HELD, _J.WAITING, _J.QUEUED})
FINAL_TASK_STATES = frozenset({TaskState.SUCCEEDED, TaskState.FAILED, TaskState.CANCELLED})

REQUEUES = frozenset({StopIntent.MOVE, StopIntent.PREEMPT})
ENDS_JOB = frozenset({StopIntent.CANCEL, StopIntent.IDLE, StopIntent.PRUNE})

POLLED = frozenset({_P.PENDING, _P.RUNNING, _P.STOPPING})
STARTED = frozenset({_P.RUNNING, _P.STOPPING})  # Users can get into an attempt in these phases.
LIVE = POLLED | {_P.SUBMITTING}  # The command runs, or might.
HOLDS_CAPACITY = LIVE | {_P.STAGING}
NEEDS_CLUSTER = HOLDS_CAPACITY | {_P.RETURNING}

_ENDS = {_J.QUEUED, _J.FAILED, _J.CANCELLED}
JOB_MOVES: dict[JobState, set[JobState]] = {
    _J.HELD: {_J.WAITING, _J.QUEUED, _J.FAILED, _J.CANCELLED, _J.SKIPPED},
    _J.WAITING: {_J.QUEUED, *FINAL},  # It succeeds without running if a result is reused.
    _J.QUEUED: {_J.STAGING, _J.CANCELLED},
    _J.STAGING: {_J.SUBMITTING, *_ENDS},
    _J.SUBMITTING: {_J.PENDING, _J.RUNNING, _J.STOPPING, _J.RETURNING, *_ENDS},
    _J.PENDING: {_J.RUNNING, _J.STOPPING, _J.RETURNING, *_ENDS},
    _J.RUNNING: {_J.STOPPING, _J.RETURNING, *_ENDS},
    _J.STOPPING: {_J.RETURNING, *_ENDS},
    _J.RETURNING: {_J.SUCCEEDED, *_ENDS},
}
# The only way out of a final state, and only when a user asks.
RETRY_MOVES: dict[JobState, set[JobState]] = {state: {_J.WAITING, _J.QUEUED} for state in UNSUCCESSFUL}

PHASE_MOVES: dict[Phase, set[Phase]] = {
    _P.STAGING: {_P.SUBMITTING, _P.CLOSED},
    _P.SUBMITTING: {_P.PENDING, _P.RUNNING, _P.STOPPING, _P.RETURNING, _P.CLOSED},
    _P.PENDING: {_P.RUNNING, _P.STOPPING, _P.RETURNING, _P.CLOSED},
    _P.RUNNING: {_P.STOPPING, _P.RETURNING, _P.CLOSED},
    _P.STOPPING: {_P.RETURNING, _P.CLOSED},
    _P.RETURNING: {_P.CLEANING, _P.CLOSED},
    _P.CLEANING: {_P.RETURNING, _P.CLOSED},  # Back, when a user asks for what it wrote.
}


def task_state(job_states: Collection[str]) -> TaskState:
    present = set(job_states)
    if present <= FINAL:
        if _J.FAILED in present:
            return TaskState.FAILED
        return TaskState.CANCELLED if present & UNSUCCESSFUL else TaskState.SUCCEEDED
    if _J.HELD in present:
        return TaskState.HELD
    return TaskState.QUEUED if present <= UNPLACED | UNSUCCESSFUL else TaskState.RUNNING


def is_excused(state: JobState, reason: str, *, is_trial: bool) -> bool:
    """Whether a job that ends so is left out of its task's state."""
    if state == _J.SKIPPED:
        return reason == Reason.NOT_NEEDED
    return is_trial and state in UNSUCCESSFUL and reason != Reason.CANCELLED
