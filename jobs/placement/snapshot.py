"""All that placement knows. Times are seconds since the epoch."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from math import inf
from typing import Any, NamedTuple

from clusters.drivers.base import Abilities, Share
from clusters.resources import WHOLE, Node, Resources, device_amount, total_of

FORMAT = 2  # Of the requirements and run specs that this version can honour.
_WITH_ENVIRONMENTS = 2
DEFAULT_MIN_RUN = 60


@dataclass(frozen=True)
class Requirements:
    """What a job needs of a cluster. It is stored, so new fields need defaults."""

    resources: Mapping[str, str] = field(default_factory=dict)
    per_cluster: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    clusters: Sequence[str] | None = None
    time_limit: int | None = None
    strategy: str | None = None
    nodes: int = 1
    # These three are by cluster, where "" stands for all the others.
    images: Mapping[str, str] = field(default_factory=dict)
    environments: Mapping[str, str] = field(default_factory=dict)  # Their digests.
    moves_data: Sequence[str] = ()
    pools: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By cluster.
    references: Mapping[str, str] = field(default_factory=dict)  # By cluster: an image that is in no catalogue.
    has_secrets: bool = False
    project: str = ""
    # Clusters whose max_time_limit the job exceeded at submit time. This gives such jobs their own scheduling key.
    too_long_for: Sequence[str] = ()
    # Clusters that its inputs may not leave, for the same purpose.
    anchored_to: Sequence[str] = ()
    # From earlier attempts: the cluster with the checkpoint, and those where it failed quickly.
    prefer: str = ""
    avoid: Sequence[str] = ()
    move_to: str = ""  # A user has asked for its next attempt to run there.
    preemptible: bool = False
    is_service: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | ({"min_format": _WITH_ENVIRONMENTS} if self.environments else {})

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Requirements":
        """Keys that a later version has added are ignored. Where they must not be, it also sets `min_format`."""
        if data.get("min_format", FORMAT) > FORMAT:
            raise ValueError("This job needs a later version of JCS.")
        return cls(**{name: data[name] for name in data.keys() & cls.__dataclass_fields__.keys()})

    def scheduling_key(self, queue_id: int, user_id: int) -> str:
        """Jobs with one key differ only in priority, time limit and data, so when one finds no room, none would."""
        alike = self.to_json() | {"time_limit": bool(self.time_limit)}
        return hashlib.sha256(json.dumps([queue_id, user_id, alike], sort_keys=True).encode()).hexdigest()[:32]

    def image_on(self, cluster: str) -> str:
        return self.images.get(cluster) or self.images.get("", "")

    def environment_on(self, cluster: str) -> str:
        return self.environments.get(cluster) or self.environments.get("", "")

    def reference_on(self, cluster: "ClusterView") -> str:
        """What that cluster calls the job's image."""
        return self.references.get(cluster.name) or cluster.images.get(self.image_on(cluster.name), "")

    def resources_on(self, cluster: "ClusterView") -> Resources:
        own = self.per_cluster.get(cluster.name, {})
        return Resources.parse({**cluster.default_resources, **self.resources, **own})


@dataclass(frozen=True)
class ClusterView:
    name: str
    nodes: Sequence[Node] | None  # None until it has been probed.
    status: str = "online"
    unreachable: bool = False
    machine: str = ""
    default_resources: Mapping[str, str] = field(default_factory=dict)
    max_time_limit: int | None = None
    abilities: Abilities = field(default_factory=Abilities)
    images: Mapping[str, str] = field(default_factory=dict)  # The cluster's own reference for each image.
    others: Mapping[str, int] = field(default_factory=dict)  # What jobs that are not ours use there.
    max_pending: int = 10
    cache_size: int | None = None
    projects: frozenset[str] | None = None  # None allows all.
    is_full: bool = False  # Its workdir's disk.

    @cached_property
    def total(self) -> Counter[str]:
        return total_of(node for node in self.nodes or [] if not node.problem)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """For answers that depend on nothing but this view and a scheduling key."""
        return {}


@dataclass(frozen=True)
class QueueView:
    name: str
    clusters: frozenset[str] | None = None  # None allows all.
    paused: bool = False
    # Thousandths of CPUs, bytes and devices. What is left out has no limit.
    quota: Mapping[str, int] = field(default_factory=dict)
    user_quota: Mapping[str, int] = field(default_factory=dict)
    weight: float = 1
    borrow: Mapping[str, int] = field(default_factory=dict)  # How far above the quota preemptible jobs may go.
    min_run: float = DEFAULT_MIN_RUN
    spent_until: float = 0  # While its budget is spent: when that is renewed.


class Owner(NamedTuple):
    queue: str
    user: str = ""  # Empty for the queue as a whole.


class Progress(Enum):
    STARTING = auto()
    PENDING = auto()  # In the cluster's own queue.
    STALLED = auto()  # There for too long.
    RUNNING = auto()


@dataclass(frozen=True)
class Occupant:
    """The job behind an allocation that preemption can count on: it is stopping, or may be stopped."""

    job: int
    queue: QueueView
    priority: int = 0
    started_at: float = 0  # Or when it was placed, if it has not started.
    saved_at: float = 0  # Stopping it now may lose the work since then.
    grace: float = 0
    is_stopping: bool = False

    @property
    def safe_until(self) -> float:
        return 0 if self.is_stopping else self.started_at + self.queue.min_run


@dataclass(frozen=True)
class Allocation:
    """Part of a node for each rank, held by an attempt or about to be.

    Where the cluster's own scheduler picks nodes, the shares only keep count of what JCS has sent there.
    """

    cluster: str
    cpu: int
    memory: int
    shares: Sequence[Share]
    site_types: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By kind, if the job asked for a type.
    image: str = ""
    owner: Owner | None = None  # None once its job has gone on without it.
    ends_at: float = inf  # At the latest.
    progress: Progress = Progress.RUNNING
    gpu_share: int = WHOLE  # Of each of its GPUs.
    is_borrowed: bool = False  # When it was placed, it took its queue above its quota.
    preemptible: bool = False
    occupant: Occupant | None = None
    twins: Sequence[float] = ()  # The `ends_at` of other allocations that are otherwise equal to this one.

    @property
    def count(self) -> int:
        return 1 + len(self.twins)

    def share_of(self, kind: str) -> int:
        return self.gpu_share if kind == "gpu" else WHOLE

    @cached_property
    def amounts(self) -> Counter[str]:
        ranks = len(self.shares) * self.count
        amounts = Counter(cpu=self.cpu * ranks, memory=self.memory * ranks)
        for share in self.shares:
            for kind, ids in share.devices.items():
                amounts[kind] += device_amount(len(ids) * self.count, self.share_of(kind))
        return amounts


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    package: str  # name:version
    size: int
    present: frozenset[str] = frozenset()  # Clusters that have a copy, or are getting one.
    cluster: str = ""  # The only one that this is for, in place of the input of the same name.
    content: int = 0  # The same for inputs that share a copy.
    home: str = ""  # The cluster that it is registered on, where it needs no copy.
    no_copy: bool = False
    is_built: bool = False  # An environment or a checkpoint. No room is kept for either in the cache.


@dataclass(frozen=True, slots=True)
class Waiting:
    """A queued job, with only the fields that differ within a backlog."""

    id: int  # Lower is older.
    priority: int = 0
    time_limit: int | None = None
    inputs: Sequence[Input] = ()

    def inputs_on(self, cluster: str) -> Iterable[Input]:
        return {each.name: each for scope in ("", cluster) for each in self.inputs if each.cluster == scope}.values()

    def cached_on(self, cluster: str) -> dict[int, int]:
        """What it takes of that cluster's cache: bytes, by content."""
        return {
            each.content: each.size for each in self.inputs_on(cluster) if each.home != cluster and not each.is_built
        }


@dataclass(frozen=True)
class Backlog:
    """The queued jobs with one scheduling key."""

    scheduling_key: str
    queue: QueueView
    requirements: Requirements
    jobs: Iterable[Waiting] = ()  # By priority, then age. It is read only as far as needed.
    user: str = "someone"

    @cached_property
    def owner(self) -> Owner:
        return Owner(self.queue.name, self.user)

    @cached_property
    def amounts(self) -> Mapping[str, int]:
        """What one of its jobs asks for, before any cluster's defaults."""
        return _amounts(tuple(self.requirements.resources.items()), self.requirements.nodes)


@lru_cache(maxsize=4096)
def _amounts(resources: tuple[tuple[str, str], ...], nodes: int) -> Mapping[str, int]:
    return {name: amount * nodes for name, amount in Resources.parse(dict(resources)).amounts().items()}


@dataclass(frozen=True)
class Stalled:
    """A job that has been pending in a cluster's own queue for too long."""

    backlog: Backlog
    job: Waiting
    allocation: Allocation
    is_leaving: bool = False  # Its cancel has yet to be confirmed.


@dataclass(frozen=True)
class Promise:
    """The room that a job gets once its victims have stopped."""

    job: int
    cluster: str
    shares: Sequence[Share]
    site_types: Mapping[str, Sequence[str]]
    victims: Sequence[int]  # Job ids.


@dataclass(frozen=True)
class SchedulerState:
    """What one pass leaves for the next. It is stored, and losing it costs only some fairness."""

    at: float = 0
    # By `queue/user`: the dominant share held when jobs were last left waiting, and its fading sum over time.
    shares: Mapping[str, float] = field(default_factory=dict)
    history: Mapping[str, float] = field(default_factory=dict)
    holders: Sequence[int] = ()  # Jobs that room is being kept for, and that go first.
    passed_over: Mapping[str, float] = field(default_factory=dict)  # By job id: when it first let a later job pass.
    promises: Sequence[Promise] = ()  # Their jobs are among the holders.


@dataclass(frozen=True)
class Snapshot:
    clusters: Sequence[ClusterView]
    allocations: Sequence[Allocation] = ()
    now: float = 0
    scheduler_state: SchedulerState = field(default_factory=SchedulerState)
    holders: Sequence[tuple[Backlog, Waiting]] = ()  # The jobs in `scheduler_state.holders` that are still queued.
    stalled: Sequence[Stalled] = ()
    # By cluster that has a cache_size: the bytes of each content that is in use there.
    pinned: Mapping[str, Mapping[int, int]] = field(default_factory=dict)

    @property
    def held(self) -> int:
        return sum(allocation.count for allocation in self.allocations)
