import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from jcs_client import Client
from tests.support.system import System

SLOTS = 8
NOW = "date +%s.%N"  # The trivial command. What it prints is when it started.


class Delays(NamedTuple):
    """Seconds from the submit."""

    to_start: float
    to_finished: float


@contextmanager
def new_system(**settings: str) -> Iterator[System]:
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        system = System(Path(folder), from_scratch=True, **settings)
        try:
            system.start()
            yield system
        finally:
            system.stop()


def medians(samples: Sequence[Delays]) -> Delays:
    return Delays(*map(statistics.median, zip(*samples, strict=True)))


def seldom(condition: Callable[[], object], pause: float = 0.25) -> None:
    """Waits without taking the cores from what is measured."""
    deadline = time.monotonic() + 900
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def one_job(client: Client, **fields: object) -> Delays:
    """Finished is when it was recorded as succeeded, with its log stored."""
    submitted = time.time()
    task = client.run(NOW, **fields)
    finished = all_finished(client, 1)
    return Delays(float(client.logs(task).split()[-1]) - submitted, finished - submitted)


def all_finished(client: Client, tasks: int) -> float:
    """When the last of the latest tasks succeeded."""
    time.sleep(0.25)
    seldom(lambda: not client.tasks(state=["queued", "running"], limit=1))
    latest = client.tasks(limit=tasks)
    assert {task["state"] for task in latest} == {"succeeded"}
    return max(datetime.fromisoformat(task["finished_at"]).timestamp() for task in latest)


def rate_one_by_one(client: Client, jobs: int, **fields: object) -> float:
    began = time.time()
    for _ in range(jobs):
        client.run(NOW, **fields)
    return jobs / (all_finished(client, jobs) - began)


def rate_of_a_sweep(client: Client, jobs: int, **fields: object) -> float:
    began = time.time()
    client.run(f"{NOW}; :", sweep={"n": list(range(jobs))}, **fields)
    return jobs / (all_finished(client, 1) - began)


def compare(what: str, ours: float, theirs: float, unit: str, whose: str) -> None:
    print(f"{what:36}{ours:10,.1f} {unit:4}{theirs:10,.1f} {unit:4} {whose:24}ratio {ours / theirs:.3g}", flush=True)
