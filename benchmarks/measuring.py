"""What it costs a host to measure 1,000 running jobs: the processor time of polls that do, less that of others."""

import ctypes
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import psutil

from benchmarks.common import compare, seldom
from clusters.drivers.base import ClusterConfig, Driver, Launch, Observation, Ref, Share
from clusters.drivers.local import LocalDriver
from clusters.drivers.readings import LONGEST_REST, REST_FOR_EACH

RUNNING, ROUNDS, AT_ONCE = 1000, 5, 100
_PR_SET_CHILD_SUBREAPER = 36


def _spent() -> float:
    """By this process and all that it has started and that has ended, orphans included."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def _poll_seconds(driver: Driver, refs: Sequence[Ref]) -> float:
    before = _spent()
    driver.poll(refs)
    time.sleep(4)  # On a busy machine, a measurement outlasts its poll.
    return _spent() - before


def _start(driver: Driver, launches: Sequence[Launch]) -> list[Ref]:
    answers = driver.submit(launches)
    return [replace(e.ref, handle=seen.handle) for e in launches if isinstance(seen := answers[e.key], Observation)]


def _kill_jobs() -> None:
    """They are orphans, and so this process's children. A cancel of so many would take a minute."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A measurement is detached from its poll.
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        driver = LocalDriver(ClusterConfig(folder, machine="here"))
        driver.probe(may_create=True)
        launches = [Launch(f"bench-{n}-1", "sleep 3600; :", shares=[Share("here")]) for n in range(RUNNING)]
        try:
            refs = [ref for n in range(0, RUNNING, AT_ONCE) for ref in _start(driver, launches[n : n + AT_ONCE])]
            measured = [replace(ref, wants_usage=True) for ref in refs]
            seldom(lambda: sum(bool(each.usage) for each in driver.poll(measured).values()) == RUNNING, pause=4)
            time.sleep(4)
            pairs = [(_poll_seconds(driver, measured), _poll_seconds(driver, refs)) for _ in range(ROUNDS)]
        finally:
            _kill_jobs()
    with_it, without = map(statistics.median, zip(*pairs, strict=True))
    every = min(RUNNING * REST_FOR_EACH, LONGEST_REST)
    print(f"A poll of {RUNNING:,} jobs takes {without:.2f} s of processor time, and {with_it:.2f} s if it measures.")
    compare(f"Measuring every {every:g} s", 100 * (with_it - without) / every, 2, "% of a core", "the target")


if __name__ == "__main__":
    main()
