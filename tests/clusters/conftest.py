import itertools
from contextlib import ExitStack

import pytest

from tests.support.system import System

_numbers = itertools.count()


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """Quick to give up on a cluster. Tests may restart it, and leave its own cluster `local` as they found it."""
    settings = {"JCS_CLUSTER_LOSS_AFTER": "2s", "JCS_RETRY_DELAY": "0s", "JCS_REPLACE_AFTER": "3s"}
    with System(tmp_path_factory.mktemp("clusters"), **settings) as running:
        running.client.update_cluster("local", capacity={"cpu": 16})
        yield running


@pytest.fixture
def start():
    """Starts a lab for one test."""
    with ExitStack() as labs:
        yield labs.enter_context


@pytest.fixture
def add(system, tmp_path):
    """Adds a cluster for one test, and returns its name."""
    names = []

    def add(driver, **fields):
        names.append(f"{driver}-{next(_numbers)}")
        workdir = {} if driver == "kubernetes" else {"workdir": str(tmp_path / names[-1])}
        system.client.apply({"kind": "Cluster", "name": names[-1], "driver": driver, **workdir, **fields})
        assert (cluster := system.client.cluster(names[-1]))["health"] == "healthy", cluster["message"]
        return names[-1]

    yield add
    for name in {cluster["name"] for cluster in system.client.clusters()}.intersection(names):
        system.client.update_cluster(name, status="offline")


@pytest.fixture
def hpc(add, slurm, login_node):
    yield add("slurm", ssh=login_node.definition, allow_options=["partition"], max_time_limit="1h")
    slurm.cancel_all()
