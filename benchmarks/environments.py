"""Environments with NumPy and scikit-learn on Slurm over SSH, beside jobs without one and beside bare uv."""

import os
import random
import statistics
import subprocess
import tempfile
import time
from datetime import datetime

import uv

from benchmarks import common
from benchmarks.common import compare
from jcs_client import Client
from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd

PACKAGES = ["numpy", "scikit-learn"]
PYTHON = "/usr/bin/python3"  # What a job finds first in the lab.
BUILDS, STARTS = 7, 40


def bare_uv(*options: str) -> float:
    """With an empty cache."""
    with tempfile.TemporaryDirectory(prefix="jcs-bench-") as folder:
        env = os.environ | {"UV_CACHE_DIR": f"{folder}/cache", "UV_SYSTEM_CERTS": "1"}
        began = time.time()
        for words in (["venv", f"--python={PYTHON}"], ["pip", "install", "--python=.venv", *options, *PACKAGES]):
            subprocess.run([uv.find_uv_bin(), "--quiet", *words], cwd=folder, env=env, check=True)
        return time.time() - began


def first_build(client: Client, cluster: str) -> float:
    """From the job's placement until it can be submitted, in a workdir that has neither uv nor a cache."""
    task = client.run("true", clusters=[cluster], python={"requirements": PACKAGES})
    common.seldom(lambda: client.task(task)["state"] == "succeeded", pause=1)
    times = client.job(task)["timestamps"]
    return (datetime.fromisoformat(times["staged"]) - datetime.fromisoformat(times["placed"])).total_seconds()


def main() -> None:
    with Slurm() as slurm, Sshd(env={"SLURM_CONF": slurm.conf}) as login, common.new_system() as system:
        client, ours, compiled, plain = system.client, [], [], []
        for number in range(BUILDS):
            name = f"hpc-{number}"
            place = {"workdir": str(system.folder / name), "ssh": login.definition}
            client.apply({"kind": "Cluster", "name": name, "driver": "slurm", **place})
            ours.append(first_build(client, name))
            compiled.append(bare_uv("--compile-bytecode"))
            plain.append(bare_uv())
        for theirs, whose in ((compiled, "uv --compile-bytecode"), (plain, "uv, without bytecode")):
            compare("First build", statistics.median(ours), statistics.median(theirs), "s", whose)

        built, without = [], []
        for _ in range(STARTS):
            for times, fields in ((built, {"python": {"requirements": PACKAGES}}), (without, {})):
                time.sleep(random.random())  # Slurm schedules on a clock of its own.
                times.append(common.one_job(client, clusters=[name], **fields).to_start * 1000)
        compare("Submit to start, built", statistics.median(built), statistics.median(without), "ms", "no environment")


if __name__ == "__main__":
    main()
