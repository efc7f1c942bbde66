"""What is on a cluster. Only the apps above this one know, so they plug the answer in."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Occupancy:
    unfinished: int = 0  # Attempts that still need the cluster.
    submitted: int = 0  # Those of them that may have something in its workdir.
    used: Counter[str] = field(default_factory=Counter)  # Thousandths of CPUs, bytes and devices.
    running: Counter[str] = field(default_factory=Counter)  # The part of that which has left the cluster's own queue.


_sources: list[Callable[[int, Occupancy], None]] = []


def register(add_to: Callable[[int, Occupancy], None]) -> None:
    _sources.append(add_to)


def occupancy_of(cluster_id: int) -> Occupancy:
    occupancy = Occupancy()
    for add_to in _sources:
        add_to(cluster_id, occupancy)
    return occupancy
