import os
from contextlib import contextmanager

import psutil
import pytest
import requests

from clusters.drivers import base
from clusters.drivers.ray.driver import RayDriver
from tests.contract.site import Site
from tests.contract.sites.hosts import opened
from tests.lab.ray import Ray
from tests.lab.sshd import Sshd
from tests.support.commands import _host_pid


class RaySite(Site):
    def __init__(self, config, lab):
        super().__init__(RayDriver(config))
        self.lab = lab

    def evict(self, ref, puppet):
        """Kill the process in which Ray runs the job's entrypoint."""
        guard = puppet.process().parent().parent()
        front = int(guard.cmdline()[-1].partition(":")[0])
        psutil.Process(_host_pid(front, os.readlink(f"/proc/{guard.pid}/ns/pid"))).parent().kill()

    @contextmanager
    def entrance(self):
        """JCS's shell must be on the job's node."""
        with Sshd(extra_config=f'ForceCommand {self.lab.enter} sh -c "$SSH_ORIGINAL_COMMAND"') as node:
            yield {"ssh": node.definition}

    def job(self, ref):
        return self.ask("GET", f"/api/jobs/{ref.key}").json()

    def ask(self, method, path):
        """Ray itself, past the driver."""
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.lab.token}"}
            return session.request(method, self.lab.address + path, headers=headers, timeout=30)


def options_of(lab):
    return {"address": lab.address, "token": lab.token}


@pytest.fixture(scope="session")
def ray():
    with Ray() as lab:
        yield lab


@pytest.fixture
def ray_site(new_config, ray):
    with opened(RaySite(new_config(options=options_of(ray)), ray)) as site:
        yield site


@pytest.fixture
def private_workdir(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "PRIVATE_WORKDIR", str(tmp_path / "private"))


@pytest.fixture
def ray_without_shell(new_config, ray, private_workdir):
    site = RaySite(new_config(options=options_of(ray), workdir=""), ray)
    yield site
    # Cancelling a key that Ray does not have would make it start a job.
    site.launches = [each for each in site.launches if each.key in site.driver.list_owned()]
    site.stop_all()
