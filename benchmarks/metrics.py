"""What 1,000 jobs that each write 10 lines a second do to the start of other jobs, and how much is stored of them.

The same jobs write by turns to $JCS_METRICS and to a file that JCS does not read. An argument sets their number.
"""

import os
import random
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Event, Process
from multiprocessing.synchronize import Event as Flag
from pathlib import Path

import psutil

from benchmarks import common
from benchmarks.common import compare
from jcs_client import Client
from tests.support.system import System

JOBS, LINES_A_SECOND = 1000, 10
UNREAD_SECONDS, READ_SECONDS = 30, 70  # Each job is read at least twice.
_STORED = """
from django.db import connection
with connection.cursor() as cursor:
    cursor.execute('''
        SELECT pg_column_size(job.*) + (SELECT sum(pg_column_size(points) + length(name) + 64)
            FROM experiments_series WHERE job_id = job.job_id)
        FROM experiments_jobmetrics job ORDER BY job_id
    ''')
    print(*(row[0] for row in cursor.fetchall()))
"""
# The most names, of the greatest length, with as many points as are kept. It pauses so that no line is passed over.
_WORST = """
import json, os, random, time
names = [os.urandom(100).hex() for _ in range(200)]
with open(os.environ["JCS_METRICS"], "a", buffering=1) as file:
    for step in range(1000):
        print(json.dumps({"step": step + random.random(), **{name: random.random() for name in names}}), file=file)
        time.sleep(0.03)
"""


def _write(paths: Sequence[Path], stop: Flag) -> None:
    """One process appends for all the jobs. A writer in each would take the two cores by itself."""
    files = [os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT) for path in paths]
    began, step = time.monotonic(), 0
    while not stop.wait(max(began + step / LINES_A_SECOND - time.monotonic(), 0)):
        line = b'{"step": %d, "loss": %.6f, "accuracy": %.4f}\n' % (step, random.random(), random.random())
        for file in files:
            os.write(file, line)
        step += 1


def _delays(client: Client, paths: Sequence[Path], seconds: float) -> list[float]:
    """From submit to start, of short jobs, while the files are written."""
    stop, delays, deadline = Event(), [], time.monotonic() + seconds
    (writer := Process(target=_write, args=(paths, stop))).start()
    try:
        while time.monotonic() < deadline:
            time.sleep(random.uniform(0, 0.5))
            submitted = time.time()
            task = client.run(common.NOW)
            common.seldom(lambda task=task: client.task(task["id"])["state"] == "succeeded")
            delays.append(float(client.logs(task).split()[-1]) - submitted)
    finally:
        stop.set()
        writer.join()
    return delays


def _stored(system: System) -> list[int]:
    return [int(each) for each in system.manage("shell", "--verbosity=0", "-c", _STORED).split()]


def _end_jobs(folder: Path) -> None:
    """Each job has noted its process. A cancel of so many would take a minute."""
    for pid in (folder / "pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            for each in (process.parent(), process):
                each.kill()


def _worst_case() -> int:
    with common.new_system() as system:
        task = system.client.run([sys.executable, "-c", _WORST])
        common.seldom(lambda: system.client.task(task["id"])["state"] == "succeeded", pause=1)
        return _stored(system)[0]


def main(jobs: int) -> None:
    with common.new_system() as system:
        client, folder = system.client, system.folder
        client.update_cluster("local", capacity={"cpu": jobs + common.SLOTS})
        command = f'echo "$JCS_METRICS" >>{folder}/paths; echo $$ >>{folder}/pids; exec sleep 900'
        sweep = client.run(command, sweep={"n": list(range(jobs))}, append_params=False)
        try:
            common.seldom(lambda: client.task(sweep["id"])["counts"].get("running") == jobs, pause=3)
            common.seldom(lambda: len((folder / "pids").read_text().split()) == jobs)
            paths = [Path(line) for line in (folder / "paths").read_text().splitlines()]
            others = [path.with_name("unread") for path in paths]
            _delays(client, others, UNREAD_SECONDS)  # Young jobs are polled more often, so these do not count.
            unread, read = _delays(client, others, UNREAD_SECONDS), _delays(client, paths, READ_SECONDS)
            written = len(paths[0].read_bytes().splitlines())
            behind = [written - 1 - _last_step(system, job) for job in sweep["jobs"][:: max(jobs // 20, 1)]]
            sizes = _stored(system)
        finally:
            _end_jobs(folder)
    for what, summary in (("median", statistics.median), ("mean", statistics.fmean)):
        compare(f"Submit to start, {what}", summary(read) * 1000, summary(unread) * 1000, "ms", "with unread files")
    print(f"{len(read)} and {len(unread)} samples. {len(sizes):,} of {jobs:,} jobs had been read.")
    print(f"Their metrics were at most {max(behind) / LINES_A_SECOND:.0f} s behind.")
    print(f"Stored for a job with 2 metrics and {written:,} lines: {statistics.median(sizes):,.0f} bytes.")
    print(f"Stored for a job with 200 metrics of 1,000 points: {_worst_case():,} bytes.")


def _last_step(system: System, job: dict[str, int]) -> int:
    answer = system.http.get(f"{system.url}/api/v1/jobs/{job['id']}/metrics/", headers=system.bearer, timeout=30)
    return int(answer.json()["series"]["loss"][-1]["step"])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else JOBS)
