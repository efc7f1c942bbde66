"""The scheduler alone: jobs a second through every state, with a long backlog and many others running."""

import tempfile
import time
from pathlib import Path

from benchmarks import common, simulated
from benchmarks.common import compare
from benchmarks.messages import message_rate
from jcs_client import Client

QUEUED, RUNNING, CLUSTERS = 100_000, 10_000, 50
SWEEP = 1000
FLOWING = 2000  # The quota of the jobs that pass through, at both sizes.
WARM_UP, MEASURED = 2000, 5000


def _submit(client: Client, jobs: int, command: str, **fields: object) -> list[int]:
    members = {"n": list(range(SWEEP))}
    return [client.run([command], sweep=members, **fields)["id"] for _ in range(jobs // SWEEP)]


def _count(client: Client, queue: str, state: str) -> int:
    return sum(task["counts"].get(state, 0) for task in client.tasks(queue=queue, limit=None))


def _when(client: Client, succeeded: int) -> tuple[float, int]:
    common.seldom(lambda: _count(client, "flowing", "succeeded") >= succeeded, pause=1)
    return time.monotonic(), _count(client, "flowing", "succeeded")


def rate(python_path: str, divisor: int) -> float:
    with common.new_system(PYTHONPATH=python_path) as system:
        client = system.client
        client.delete_cluster("local")
        cluster = {"kind": "Cluster", "driver": "simulated", "max_pending": 1000}
        queue = {"kind": "Queue", "name": "flowing", "quota": {"cpu": FLOWING}}
        client.apply(*({**cluster, "name": f"c{n}"} for n in range(CLUSTERS // divisor)), queue | {"status": "paused"})
        _submit(client, RUNNING // divisor, simulated.LASTING)
        common.seldom(lambda: _count(client, "default", "running") == RUNNING // divisor, pause=1)
        _submit(client, QUEUED // divisor, "brief", queue="flowing")
        client.apply(queue | {"status": "open"})
        began, before = _when(client, WARM_UP)
        ended, after = _when(client, before + MEASURED)
        return (after - before) / (ended - began)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        path, messages = simulated.install(Path(folder)), message_rate(Path(folder))
        tenth = rate(path, 10)
        compare("At a tenth of the size", tenth, messages, "/s", "empty Celery messages")
        whole = rate(path, 1)
        compare(f"{QUEUED:,} queued, {RUNNING:,} running", whole, messages, "/s", "empty Celery messages")
        compare("", whole, tenth, "/s", "at a tenth of the size")


if __name__ == "__main__":
    main()
