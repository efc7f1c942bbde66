"""A driver whose cluster costs nothing, so that only JCS is measured."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from clusters.drivers.base import Abilities, Cause, ClusterConfig, Driver, Launch, LogChunk, Observation, Ref, Status
from clusters.resources import Node

LASTING = "lasting"
NODES, CPUS = 10, 100
# A handle is all that is known of a job: each poll takes it one state further.
_NEXT = {
    "": Observation(Status.ABSENT),
    "pending": Observation(Status.RUNNING, "running"),
    "running": Observation(Status.FINISHED, "running", Cause.EXITED, 0),
    LASTING: Observation(Status.RUNNING, LASTING),
}


class SimulatedDriver(Driver):
    needs_workdir = False

    @classmethod
    def abilities(cls, config: ClusterConfig) -> Abilities:
        return Abilities(data=False)

    def probe(self, *, may_create: bool) -> list[Node]:
        return [Node(f"n{number}", CPUS * 1000, 1 << 40) for number in range(NODES)]

    def submit(self, launches: Sequence[Launch]) -> Mapping[str, Observation]:
        return {
            each.key: Observation(Status.QUEUED, LASTING if each.command[0] == LASTING else "pending")
            for each in launches
        }

    def poll(self, refs: Sequence[Ref]) -> Mapping[str, Observation]:
        return {ref.key: _NEXT[ref.handle] for ref in refs}

    def cancel(self, refs: Sequence[Ref]) -> None:
        raise NotImplementedError("The benchmark cancels nothing.")

    def read_logs(self, ref: Ref, offset: int, limit: int, rank: int = 0) -> LogChunk:
        return LogChunk(b"", 0)

    def list_owned(self) -> list[str]:
        return []

    def cleanup(self, refs: Sequence[Ref]) -> Mapping[str, Exception]:
        return {}


def install(folder: Path) -> str:
    """As a site's own driver would be. Returns the PYTHONPATH under which JCS finds it."""
    (metadata := folder / "simulated-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: simulated\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[jcs.drivers]\nsimulated = {__name__}:SimulatedDriver\n")
    return f"{folder}:{Path(__file__).parent.parent}"
