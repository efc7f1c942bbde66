from functools import cache
from importlib.metadata import entry_points

from clusters.drivers.base import Driver

# Drivers that a later release will bring.
RESERVED = ("ssh", "slurm", "kubernetes", "ray")


@cache
def drivers() -> dict[str, type[Driver]]:
    return {entry.name: entry.load() for entry in entry_points(group="jcs.drivers")}
