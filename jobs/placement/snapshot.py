"""All that placement knows."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from clusters.drivers.base import Abilities, Share
from clusters.resources import Node, Resources


@dataclass(frozen=True)
class Demand:
    """What a job needs of a cluster. It is stored, so new fields need defaults."""

    resources: Mapping[str, str] = field(default_factory=dict)
    per_cluster: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    clusters: Sequence[str] | None = None
    time_limit: int | None = None
    strategy: str | None = None
    nodes: int = 1
    # These three are by cluster, where "" stands for all the others.
    images: Mapping[str, str] = field(default_factory=dict)
    moves_data: Sequence[str] = ()
    pools: Mapping[str, Sequence[str]] = field(default_factory=dict)
    has_secrets: bool = False
    # What earlier attempts taught.
    prefer: str = ""
    avoid: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def shape(self, queue_id: int) -> str:
        """Jobs of one shape fit in the same places, so one that must wait answers for them all."""
        return hashlib.sha256(json.dumps([queue_id, self.to_json()], sort_keys=True).encode()).hexdigest()[:32]

    def image_on(self, cluster: str) -> str:
        return self.images.get(cluster) or self.images.get("", "")

    def resources_on(self, cluster: "ClusterView") -> Resources:
        return Resources.parse(
            {**cluster.default_resources, **self.resources, **self.per_cluster.get(cluster.name, {})}
        )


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
    images: Mapping[str, str] = field(default_factory=dict)  # What it calls each that it has.


@dataclass(frozen=True)
class QueueView:
    name: str
    clusters: frozenset[str] | None = None  # None allows all.
    paused: bool = False


@dataclass(frozen=True)
class Grant:
    """Part of a node for each rank, held by an attempt or about to be.

    Where the cluster's own scheduler picks nodes, the shares only keep count of what JCS has sent there.
    """

    cluster: str
    cpu: int
    memory: int
    shares: Sequence[Share]
    site_types: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By kind, if the job asked for a type.
    image: str = ""


@dataclass(frozen=True)
class Snapshot:
    clusters: Sequence[ClusterView]
    grants: Sequence[Grant] = ()


@dataclass(frozen=True)
class Line:
    """The first queued jobs of one shape."""

    shape: str
    queue: QueueView
    demand: Demand
    jobs: Sequence[tuple[int, int]]  # Priority and id.
