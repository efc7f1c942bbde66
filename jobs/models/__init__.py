from jobs.models.attempt import Attempt, AttemptLog
from jobs.models.backlog import BacklogWait
from jobs.models.checkpoint import Checkpoint, CheckpointFolder, FolderState
from jobs.models.installation import Installation
from jobs.models.job import Dependency, Job, JobInput
from jobs.models.meter import Meter, Sample
from jobs.models.queue import DEFAULT_QUEUE, Queue, QueueStatus
from jobs.models.sweep import Sweep
from jobs.models.task import Label, Task, labelled
from jobs.models.usage import PastUsage

__all__ = [
    "DEFAULT_QUEUE",
    "Attempt",
    "AttemptLog",
    "BacklogWait",
    "Checkpoint",
    "CheckpointFolder",
    "Dependency",
    "FolderState",
    "Installation",
    "Job",
    "JobInput",
    "Label",
    "Meter",
    "PastUsage",
    "Queue",
    "QueueStatus",
    "Sample",
    "Sweep",
    "Task",
    "labelled",
]
