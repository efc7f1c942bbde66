"""What every driver promises. Calls take many attempts at once, and every one has a timeout."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from clusters.attach.base import Attachment, CannotAttach
from clusters.drivers import relayed, tails
from clusters.drivers.tails import Source, Tail, Tails, Wanted
from clusters.endpoints import EVERYWHERE, Endpoint, Location, Way
from clusters.errors import ClusterError, Unavailable
from clusters.resources import Node, Resources
from clusters.shells.base import Shell
from clusters.workdir import LogName, Workdir
from jcs_common.formats.schema import Schema

# Where attempts go on a cluster without a workdir: inside each one's own container or node.
PRIVATE_WORKDIR = "/tmp/jcs-work"
_SHORT_LOGS_AT_ONCE = 100
_RELAYED_WITHIN = 1 << 20


@dataclass(frozen=True)
class ClusterConfig:
    workdir: str
    machine: str = ""
    capacity: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    ssh: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # A private folder on this machine, for connections. It is removed when the cluster is edited or deleted.
    scratch: str = ""
    # A FIFO to which a wrapper writes its key when it ends, where it can reach one.
    wake_fifo: str = ""
    # Nodes that the last probe could not use.
    down: frozenset[str] = frozenset()
    # Whether JCS's machines can connect to its nodes' own addresses.
    direct_instances: bool = False
    inventory: Sequence[Mapping[str, Any]] = ()  # The nodes that the last probe found, for `Node.from_json`.
    default_resources: Mapping[str, str] = field(default_factory=dict)
    max_time_limit: int | None = None


@dataclass(frozen=True)
class Abilities:
    """What a cluster can do, for placement."""

    data: bool = True  # The cluster has a shell, so jobs can have inputs and output.
    secrets: bool = True
    several_nodes: bool = True
    images: bool = True
    pulls_images: bool = False  # It can use an image's `reference`.
    needs_image: bool = False
    picks_nodes: bool = True  # Its own scheduler chooses nodes and devices.
    needs_this_machine: bool = False  # Only the machine that the cluster belongs to can call it.


@dataclass(frozen=True)
class Share:
    """What one rank was given, on a cluster that does not pick nodes itself."""

    node: str
    # Device ids, for every kind that the node has, so that a kind with none granted is hidden.
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)


class LaunchMode(StrEnum):
    PER_NODE = "per_node"
    ONCE = "once"  # On the first node, whose command starts the other ranks.


class StopSignal(StrEnum):
    TERM = "TERM"
    INT = "INT"
    HUP = "HUP"
    QUIT = "QUIT"
    USR1 = "USR1"
    USR2 = "USR2"


class StopScope(StrEnum):
    PROGRAM = "program"
    ALL = "all"


@dataclass(frozen=True)
class Launch:
    key: str
    command: str | Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    cluster_setup: str = ""
    setup: str = ""
    shell: Sequence[str] = ()
    bootstrap: str = ""  # A script that is given the command and the variables as arguments.
    image: str = ""  # As the cluster calls it.
    code: str = ""  # A folder to start in a private copy of.
    inputs: Sequence[str] = ()  # Folders that must exist.
    copies: Sequence[str] = ()  # The inputs that are cached copies, which the wrapper checks for missing files.
    checkpoint: str = ""
    resources: Resources = field(default_factory=Resources)  # Per node, with the site's names for accelerator types.
    nodes: int = 1
    shares: Sequence[Share] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # The job's options, which override the cluster's.
    time_limit: int | None = None
    grace: float = 30
    listen_on: str = ""  # If set, the command is given this as JCS_HOST, and a free PORT.
    # Variables that are built on the node, in order. Each is a name, then literal text alternating with variable names.
    node_env: Sequence[Sequence[str]] = ()
    default_env: Mapping[str, str] = field(default_factory=dict)  # `env` and the cluster's setup win over these.
    arguments: Sequence[str] = ()  # For a command whose #! line names another interpreter than sh or bash.
    strict: bool = False
    stop_signal: StopSignal = StopSignal.TERM
    stop_scope: StopScope = StopScope.PROGRAM
    mode: LaunchMode = LaunchMode.PER_NODE
    tasks_per_node: int = 1  # With `LaunchMode.ONCE`.
    resumes: bool = False  # Its checkpoint folder is expected to have something in it.
    environment: str = ""  # One of `copies`, whose script `activate` is sourced before the job's setup.
    writable: Sequence[str] = ()  # More folders that a container must be able to write.
    apps: Mapping[str, str] = field(default_factory=dict)  # By name: web programs that run beside the first rank.

    @property
    def ref(self) -> "Ref":
        return Ref(self.key, "", self.nodes, tuple(share.node for share in self.shares))


@dataclass(frozen=True)
class Ref:
    """Identifies an attempt on a cluster.

    The fields other than `handle` are stored before any submit, and are enough to find the attempt.
    """

    key: str
    handle: str = ""
    ranks: int = 1
    nodes: tuple[str, ...] = ()  # By rank, where JCS picked them.
    wants_usage: bool = False  # A poll should also say what the attempt uses, if the driver can.


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"  # No process of the attempt runs, and none can still start.
    ABSENT = "absent"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why an attempt finished."""

    EXITED = "exited"
    SETUP_FAILED = "setup_failed"
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    IMAGE_UNAVAILABLE = "image_unavailable"
    ENVIRONMENT_UNUSABLE = "environment_unusable"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    REJECTED = "rejected"
    INPUT_MISSING = "input_missing"
    START_FAILED = "start_failed"
    PEER_FAILED = "peer_failed"  # For a single rank: it was stopped because another rank failed.
    LOST = "lost"


class NoteKind(StrEnum):
    FAILED_LINE = "failed_line"  # LINE:STATUS of a failed line that the script ignored.
    FAILED_STAGE = "failed_stage"  # The same, of an earlier stage of its last pipeline.
    NEW_FILE = "new_file"  # A path in the working folder.
    CHECKPOINT_MISSING = "checkpoint_missing"
    CHECKPOINT_DROPPED = "checkpoint_dropped"  # The cluster has no workdir to keep it in.
    LOG_GAP = "log_gap"  # The disk was full for a while.


class Note(NamedTuple):
    """What a wrapper noticed, for the job's warnings."""

    kind: str
    value: str = ""


@dataclass(frozen=True)
class Reading:
    """What a rank or an attempt has used so far. None is unknown. Memory is in bytes, and without the page cache."""

    clock: float | None = None  # When it was taken, in seconds from any moment. Only differences mean anything.
    cpu_seconds: float | None = None
    memory: int | None = None
    peak_memory: int | None = None
    peak_with_cache: int | None = None  # The kernel's own count, which is the true peak once memory has run out.
    gpu_memory: int | None = None
    peak_gpu_memory: int | None = None
    gpu_busy_seconds: float = 0  # The part of `gpu_seconds` in which the GPUs worked.
    gpu_seconds: float = 0  # For how long their utilisation has been known.
    idle_seconds: float = 0  # For how long all of them are known to have been unused, up to now.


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
    nodes: str = ""  # The nodes that the cluster's scheduler chose, for display.
    notes: Sequence[Note] = ()
    checkpoint_size: int = 0  # Bytes on disk, if the wrapper measured them.
    usage: Reading | None = None
    has_metrics: bool = False  # Its first rank has made a metrics file, or the driver must read it to know.


@dataclass(frozen=True)
class LogChunk:
    data: bytes
    size: int  # The size of the whole log when the chunk was read.

    @classmethod
    def cut_from(cls, log: Iterable[bytes], offset: int, limit: int) -> "LogChunk":
        kept, size = bytearray(), 0
        for piece in log:
            kept += piece[max(offset - size, 0) : max(offset + limit - size, 0)]
            size += len(piece)
        return cls(bytes(kept), size)


class ClusterWarning(NamedTuple):
    """What a probe found that does not stop every job. The message says what to change."""

    code: str
    message: str


class NoOptions(Schema):
    pass


class Driver(ABC):
    options_schema: ClassVar[type[Schema]] = NoOptions
    secret_options: ClassVar[tuple[str, ...]] = ()  # Stored encrypted, and never shown.
    job_options: ClassVar[tuple[str, ...]] = ()  # The options that `allow_options` may list.
    place_options: ClassVar[tuple[str, ...]] = ()  # The options that cannot change while there are unfinished jobs.
    takes_ssh: ClassVar[bool] = False
    needs_workdir: ClassVar[bool] = True
    longest_poll: ClassVar[float] = 5  # The longest interval between polls of an attempt, in seconds.
    has_login_shells: ClassVar[bool] = False  # Its jobs read the account's profile.
    tells_ends: ClassVar[bool] = False  # The wrappers run on this machine, and write to `wake_fifo`.

    def __init__(self, config: ClusterConfig) -> None:
        """Must not contact the cluster, because every step creates a new driver."""
        self.config = config
        self.workdir = Workdir(config.workdir or PRIVATE_WORKDIR)
        self.probe_warnings: list[ClusterWarning] = []  # `probe` appends to this list.

    @classmethod
    @abstractmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        """What a cluster with this config can do. Pure. Here and in `check_config`, credentials are placeholders."""

    @classmethod  # noqa: B027
    def check_config(cls, config: ClusterConfig) -> None:
        """Raise `Invalid` if the cluster's fields disagree. Pure."""

    @classmethod
    def place(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The values, by field, that say where jobs run.

        They cannot change while the cluster has unfinished jobs, or JCS would lose track of those jobs.
        """
        return {f"options.{name}": options.get(name) for name in cls.place_options}

    @classmethod
    def default_workdir(cls, config: ClusterConfig) -> str:
        return ""

    @classmethod
    def pools(cls, job_options: Mapping[str, Any]) -> Sequence[str]:
        """The pools of nodes that a job's own options choose; none for the default. Pure."""
        return ()

    @classmethod
    def external_id(cls, ref: Ref) -> str:
        """What the cluster's own tools call the attempt; empty if they do not know it. Pure."""
        return ""

    @classmethod
    def default_image(cls, options: Mapping[str, Any]) -> str:
        """The image of jobs that name none. Pure."""
        return ""

    def without_queue(self) -> "Driver | None":
        """A driver that starts work here without the cluster's own queue. Default: detached processes in `shell`."""
        return None

    @property
    def shell(self) -> Shell:
        """The shell that runs scripts in the workdir. Used only if the cluster's abilities include `data`."""
        raise Unavailable("This cluster has no workdir that JCS can reach.")

    def validate(self, launch: Launch) -> str | None:
        """Why this driver cannot run the launch. Pure."""
        return None

    @abstractmethod
    def probe(self, *, may_create: bool) -> list[Node]:
        """Test access, workdir and scheduler, and return the nodes found.

        An error says how to fix what fails.

        A missing workdir is created only if `may_create`, which means that it cannot have held an unfinished attempt.
        """

    def review(self) -> Sequence[ClusterWarning]:
        """Look for settings of the site that would surprise users. It runs after an edit and at a check, not often."""
        return ()

    @abstractmethod
    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation | ClusterError]:
        """Make sure that the cluster has an attempt for each key.

        However often this is called, a key's command starts at most once.

        Raise `Unavailable` only if this call has certainly started nothing, because the jobs are then placed elsewhere.
        """

    @abstractmethod
    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        """Observe each attempt, by key. A key that is left out counts as unknown."""

    @abstractmethod
    def cancel(self, refs: Sequence[Ref]) -> None:
        """Ask each attempt to stop within its grace, and keep it from ever starting.

        Only `poll` confirms that it has stopped.
        """

    def read_logs(self, ref: Ref, offset: int, limit: int, rank: int = 0) -> LogChunk:
        size_line, _, data = self.shell.run(self.workdir.read_log(ref.key, rank, offset, limit)).partition(b"\n")
        size = int(size_line)
        return LogChunk(data[: max(size - offset, 0)], size)

    def read_short_logs(self, refs: Sequence[Ref], limit: int) -> Mapping[LogName, bytes]:
        """The logs of ended attempts, in one call. Any log may be left out; the caller then uses `read_logs`."""
        logs = [(ref.key, rank) for ref in refs for rank in range(ref.ranks)][:_SHORT_LOGS_AT_ONCE]
        if not (logs and self.abilities(self.config).data):
            return {}
        return self.workdir.read_short_logs(self.shell, logs, limit)

    def read_tails(self, refs: Mapping[str, Ref], wanted: Sequence[Wanted], limit: int) -> Tails:
        """At most about `limit` bytes of each file. `refs` is by key. A file that is left out is asked for again."""
        if self.abilities(self.config).data:
            return tails.through_shell(self.shell, self.workdir, wanted, limit)

        def read(each: Wanted) -> Tail:
            if each.source == Source.METRICS:
                return self.read_relayed_metrics(refs[each.key])
            start, chunk = each.offset, self.read_logs(refs[each.key], each.offset, limit)
            if chunk.size - start > limit:
                chunk = self.read_logs(refs[each.key], start := chunk.size - limit, limit)
            return Tail(start, chunk.data, chunk.size)

        return tails.one_by_one(wanted, read)

    def read_relayed_metrics(self, ref: Ref) -> Tail:
        """For a cluster without a workdir: the end of the metrics file, which the wrapper sends through the log."""
        size = self.read_logs(ref, 0, 1).size
        return relayed.tail_from([self.read_logs(ref, max(size - _RELAYED_WITHIN, 0), _RELAYED_WITHIN).data])

    def list_owned(self) -> list[str]:
        """The keys that have anything left on the cluster, those of other installations too."""
        return self.shell.run(self.workdir.list_attempts()).decode(errors="replace").splitlines()

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, ClusterError]:
        """Remove finished attempts' files, but not their claims. Returns the failures, by key."""
        return self.workdir.remove_attempts(self.shell, [ref.key for ref in refs])

    def attach(self, ref: Ref, rank: int) -> Attachment:
        """A way into a running rank, which is not open yet. Pure."""
        raise CannotAttach("This cluster's driver has no way into running jobs.")

    @property
    def listen_on(self) -> str:
        """The address that a job must listen on, for `locate` to lead to it."""
        return EVERYWHERE

    def locate(self, ref: Ref, port: int) -> Location:
        """Where to reach `port` on the first rank of a running attempt."""
        return Location(Way.TUNNEL if self.has_tunnels else Way.DIRECT, self.host_of(ref), port)

    @property
    def has_tunnels(self) -> bool:
        return bool(self.config.ssh) and not self.config.direct_instances

    def host_of(self, ref: Ref) -> str:
        raise Unavailable("This cluster's driver cannot say where a job runs, so it cannot run services.")

    def open_way(self, location: Location) -> Endpoint:
        """An endpoint for the location. Idempotent: call it again once the endpoint has failed, or is a minute old."""
        tunnel = self.gate_to(location).tunnel(location.host, location.port) if location.way == Way.TUNNEL else None
        return Endpoint(f"http://{location.authority}", tunnel)

    def gate_to(self, location: Location) -> Shell:
        return self.shell
