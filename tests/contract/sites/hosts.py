from contextlib import contextmanager

import pytest

from clusters.drivers.base import ClusterConfig
from clusters.drivers.local import LocalDriver
from clusters.drivers.ssh import SshDriver
from clusters.shells.ssh import close_connections
from tests.contract.site import Site
from tests.lab.sshd import Sshd


@pytest.fixture
def new_config(tmp_path):
    """With a workdir whose name needs quoting everywhere."""

    def config(**fields):
        defaults = {"workdir": str(tmp_path / "it's a $workdir"), "scratch": str(tmp_path / "scratch")}
        return ClusterConfig(**defaults | fields)

    yield config
    close_connections(tmp_path / "scratch")


@contextmanager
def opened(site):
    yield site
    site.stop_all()


@pytest.fixture
def local_site(new_config):
    with opened(Site(LocalDriver(new_config(machine="here")))) as site:
        yield site


@pytest.fixture(scope="session")
def ssh_hosts():
    with Sshd(noisy=True) as first, Sshd(client_key=first.key_file) as second:
        yield first, second


def pool_of(*hosts):
    """The fields of an SSH cluster with these hosts."""
    known = "".join(host.known_hosts_file.read_text() for host in hosts)
    return {
        "ssh": {"user": hosts[0].user, "key": hosts[0].key_file.read_text(), "known_hosts": known},
        "options": {"hosts": [f"127.0.0.1:{host.port}" for host in hosts]},
    }


@pytest.fixture
def ssh_site(new_config, ssh_hosts):
    with opened(Site(SshDriver(new_config(**pool_of(*ssh_hosts))))) as site:
        yield site
