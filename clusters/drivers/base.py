"""What every driver promises. Calls take many attempts at once, and every one has a timeout."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from clusters.errors import ClusterError
from clusters.resources import Node, Resources
from clusters.shells.base import Shell
from clusters.workdir import Workdir
from jcs_common.schema import Schema


@dataclass(frozen=True)
class ClusterConfig:
    workdir: str
    machine: str = ""
    capacity: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    # A FIFO to which a wrapper writes its key when it ends, where it can reach one.
    wake_fifo: str = ""


@dataclass(frozen=True)
class Launch:
    key: str
    command: str | Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    setups: Sequence[str] = ()
    shell: Sequence[str] = ()
    code: str = ""  # A folder to start in a private copy of.
    inputs: Sequence[str] = ()  # Folders that must exist.
    checkpoint: str = ""
    resources: Resources = field(default_factory=Resources)
    node: str = ""
    time_limit: int | None = None
    grace: float = 30


@dataclass(frozen=True)
class Ref:
    """An attempt on a cluster. The key alone is enough to find it."""

    key: str
    handle: str = ""


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"  # Nothing of it runs, and nothing of it can still start.
    ABSENT = "absent"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why an attempt finished."""

    EXITED = "exited"
    SETUP_FAILED = "setup_failed"
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    INPUT_MISSING = "input_missing"
    START_FAILED = "start_failed"
    LOST = "lost"


@dataclass(frozen=True)
class Observation:
    status: Status
    handle: str = ""
    cause: Cause | None = None
    exit_code: int | None = None
    message: str = ""
    # Seconds before now, which needs no agreement between the cluster's clock and ours.
    started_ago: float | None = None
    finished_ago: float | None = None
    left_checkpoint: bool = False


@dataclass(frozen=True)
class LogChunk:
    data: bytes
    size: int  # Of the whole log, when the chunk was read.


class NoOptions(Schema):
    pass


class Driver(ABC):
    options_schema: ClassVar[type[Schema]] = NoOptions
    # Whether only the machine that the cluster belongs to can make these calls.
    bound_to_machine: ClassVar[bool] = False

    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self.workdir = Workdir(config.workdir)

    @property
    @abstractmethod
    def shell(self) -> Shell: ...

    @classmethod  # noqa: B027
    def check_config(cls, config: ClusterConfig) -> None:
        """Raise `Invalid` if the cluster's fields disagree. Pure."""

    def validate(self, launch: Launch) -> str | None:
        """Why this driver cannot run the launch. Pure."""
        return None

    @abstractmethod
    def probe(self, *, may_create: bool) -> list[Node]:
        """The cluster's nodes. A missing workdir is made only if `may_create`: no attempt may be lost with it."""

    @abstractmethod
    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        """Make sure that each key exists. However often it is called, a key's command starts at most once."""

    @abstractmethod
    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        """What became of each key. One that is left out is unknown."""

    @abstractmethod
    def cancel(self, refs: Sequence[Ref]) -> None:
        """Ask each to stop, with its launch's grace, and keep it from ever starting. Only `poll` confirms."""

    @abstractmethod
    def read_logs(self, ref: Ref, offset: int, limit: int) -> LogChunk: ...

    @abstractmethod
    def list_owned(self) -> list[str]:
        """The keys that have anything left on the cluster, those of other installations too."""

    @abstractmethod
    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        """Remove what finished attempts left, but not their claims. Returns those that failed."""
