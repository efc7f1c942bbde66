"""What the data benchmarks share: generated folders, and a JCS with an SSH cluster and both kinds of store."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from benchmarks.common import new_system
from tests.lab.s3 import S3
from tests.lab.sshd import Sshd
from tests.support.system import System
from tests.support.waiting import eventually

GIB = 1 << 30
PATIENCE = 3600
# The kind of store, and whether the cluster may use it itself.
WAYS = {"folder": ("folder", False), "S3, direct": ("s3", True), "S3, by a worker": ("s3", False)}


def write_large(file: Path, size: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        for offset in range(0, size, 1 << 20):
            stream.write(os.urandom(min(1 << 20, size - offset)))


def write_small(root: Path, count: int, mean_size: int) -> None:
    chance = random.Random(0)
    for number in range(count):
        if number % 1000 == 0:
            (folder := root / f"class-{number // 1000:04}").mkdir(parents=True)
        (folder / f"sample-{number:07}.bin").write_bytes(os.urandom(chance.randint(1, 2 * mean_size)))


def seconds_between(job: dict, first: str, last: str) -> float:
    start, end = (datetime.fromisoformat(job["timestamps"][name]) for name in (first, last))
    return (end - start).total_seconds()


@dataclass
class Site:
    """Outputs have a store of their own, so that none is spared a transfer by being equal to its input."""

    system: System
    sshd: Sshd

    def run(self, command: str, **fields: object) -> dict:
        client = self.system.client
        task = client.run(command, clusters=["far"], inputs={"dataset": "data"}, store="out", **fields)
        job = client.job(client.wait(task, PATIENCE)["jobs"][0])
        assert job["state"] == "succeeded", job
        return job

    def evict(self, package: str) -> None:
        self.system.client.evict(package, "far")
        workdir = self.system.folder / "far"
        eventually(lambda: not [*workdir.glob("copies/*"), *workdir.glob("incoming/*")], timeout=PATIENCE)


@contextmanager
def new_site(way: str) -> Iterator[Site]:
    kind, is_direct = WAYS[way]
    with Sshd() as sshd, S3() as s3, new_system() as system:
        system.env["XDG_CACHE_HOME"] = str(system.folder / "cache")
        for name in ("in", "out"):
            place = s3.definition(f"s3://{s3.new_bucket()}") if kind == "s3" else {"url": str(system.folder / name)}
            system.client.apply({"kind": "Store", "name": name, **place})
        cluster = {"driver": "ssh", "ssh": sshd.definition, "workdir": str(system.folder / "far")}
        system.client.apply({"kind": "Cluster", "name": "far", "direct_transfers": is_direct, **cluster})
        yield Site(system, sshd)
