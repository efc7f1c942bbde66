"""`Executor` on Slurm over SSH."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from jcs_client import Executor, JobFailed, PythonMismatch
from jcs_client.functions import modules
from tests.lab.install import OLDEST_PYTHON_BIN

pytestmark = pytest.mark.clusters


def test_functions_on_several_nodes_out_of_memory_and_on_an_old_python(system, hpc, monkeypatch):
    def rank(failing=None):
        own = os.environ["JCS_NODE_RANK"]
        if own == failing:
            raise ValueError(f"rank {own} gives up")
        time.sleep(600 if failing else 0)
        return own

    monkeypatch.setattr(modules, "own_files", lambda _: {})  # This process's own modules are all of JCS.
    executor = partial(Executor, system.client, clusters=[hpc], env={"PATH": f"{Path(sys.executable).parent}:/bin"})
    on_two_nodes = executor(nodes=2)

    fine, failed = on_two_nodes.submit(rank), on_two_nodes.submit(rank, "1")
    greedy = executor(resources={"memory": "64Mi"}).submit(lambda: len(b"x" * (400 << 20)))
    old = executor(env={"PATH": f"{OLDEST_PYTHON_BIN}:/bin"}).submit(int)

    assert fine.result(150) == "0"
    with pytest.raises(ValueError, match="rank 1 gives up"):
        failed.result(150)
    with pytest.raises(JobFailed, match="out_of_memory"):
        greedy.result(150)
    with pytest.raises(PythonMismatch, match=r"The job has Python 3\.8, but"):
        old.result(150)
