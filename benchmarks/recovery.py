"""How long after a kill -9 the jobs that were in flight have all ended."""

import statistics
import time
from contextlib import suppress

from benchmarks.common import new_system
from jcs_client import JcsError
from jcs_client.base import Object
from tests.support.system import System
from tests.support.waiting import eventually

RUNS = 3
JOBS = 20


def has_succeeded(system: System, task: Object) -> bool:
    with suppress(JcsError):
        return bool(system.client.task(task)["state"] == "succeeded")
    return False


def time_to_finish(system: System, victim: str) -> float:
    task = system.client.submit({"jobs": [{"command": "true"}] * JOBS})
    eventually(lambda: set(system.client.task(task)["counts"]) - {"queued", "staging"}, longest_pause=0)
    began = time.monotonic()
    if victim == "everything":
        system.kill_everything()
        system.start()
    elif victim != "nothing":
        system.kill(victim)
    eventually(lambda: has_succeeded(system, task), longest_pause=0)
    return time.monotonic() - began


def main() -> None:
    print(f"{f'Killed, with {JOBS} jobs in flight':32}{'median':>10}{'longest':>10}")
    with new_system() as system:
        system.client.update_cluster("local", capacity={"cpu": JOBS})
        for victim in ("nothing", "worker", "broker", "database", "everything"):
            samples = [time_to_finish(system, victim) for _ in range(RUNS)]
            print(f"{victim:32}{statistics.median(samples):8.1f} s{max(samples):8.1f} s", flush=True)


if __name__ == "__main__":
    main()
