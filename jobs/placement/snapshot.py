"""All that placement knows."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from clusters.resources import Node, Resources


@dataclass(frozen=True)
class Demand:
    """What a job needs of a cluster. It is stored, so new fields need defaults."""

    resources: Mapping[str, str] = field(default_factory=dict)
    per_cluster: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    clusters: Sequence[str] | None = None
    time_limit: int | None = None
    strategy: str | None = None
    # What earlier attempts taught.
    prefer: str = ""
    avoid: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def shape(self, queue_id: int) -> str:
        """Jobs of one shape fit in the same places, so one that must wait answers for them all."""
        return hashlib.sha256(json.dumps([queue_id, self.to_json()], sort_keys=True).encode()).hexdigest()[:32]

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


@dataclass(frozen=True)
class QueueView:
    name: str
    clusters: frozenset[str] | None = None  # None allows all.
    paused: bool = False


@dataclass(frozen=True)
class Grant:
    """Part of a node, held by an attempt or about to be."""

    cluster: str
    node: str
    cpu: int
    memory: int
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)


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
