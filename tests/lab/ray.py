"""A Ray head with 8 CPUs and 2 pretended GPUs, in a network of its own. Only its Jobs API is reachable."""

import http.client
import secrets
import shlex
import shutil
from contextlib import closing

from tests.lab.base import SYSTEM_PATH, Lab, LabError
from tests.lab.install import RAY_BIN
from tests.lab.namespaces import Namespaces

DASHBOARD_PORT = 8265

# Left to itself Ray contacts other hosts. These, and the three things marked below, keep it from trying.
STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Despite its name: use loopback as the node's address, without a route to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Ray(Lab):
    def __init__(self, sh="dash"):
        """`sh` is what /bin/sh is on its node."""
        self._sh = sh

    def _start(self):
        self._port = self.free_port()
        self.address = f"http://127.0.0.1:{self._port}"
        self.token = secrets.token_hex(32)
        # Stay local: a named provider is not looked up at the clouds' metadata services.
        self.write("ray_bootstrap_config.yaml", "provider:\n  type: local\n")
        self._start_head_patiently()

    def restart(self):
        """Kills the head and its jobs, and starts one that knows nothing of them."""
        self._end_head()
        self._start_head_patiently()

    @property
    def enter(self):
        """A command line that runs its arguments on the node."""
        return shlex.join(self._namespaces.enter)

    def publish(self, port):
        """Makes a job's port reachable at the node's address, which is loopback."""
        self._namespaces.publish(port, port)

    def _end_head(self):
        self._namespaces.end()
        shutil.rmtree(self.folder / "ray")

    def _start_head_patiently(self, tries=3):
        """A raylet dies if its agents take 15 s to start, and no setting changes that (ray-project/ray#65983)."""
        for _ in range(tries - 1):
            try:
                return self._start_head()
            except LabError as error:
                if "timed out during startup" not in str(error):
                    raise
                self._end_head()
        return self._start_head()

    def _start_head(self):
        # Stay local: no name server is asked.
        resolver = self.write("resolv.conf", "nameserver 127.0.0.1\n")
        setup = [
            f"mount --bind {resolver} /etc/resolv.conf",
            f"mount --bind /bin/{self._sh} /bin/sh",
            # glibc takes a machine with only 127.0.0.1 for one without IPv4.
            "ip address add 127.0.0.2/8 dev lo",
        ]
        self._namespaces = Namespaces(self, "net", "pid", setup="\n".join(setup))
        self.head = self._namespaces.spawn(
            "ray",
            RAY_BIN / "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=8",
            "--num-gpus=2",
            # Stay local: a given number of TPUs is not looked up at Google's metadata service.
            '--resources={"TPU": 0}',
            "--disable-usage-stats",
            "--dashboard-host=127.0.0.1",
            f"--dashboard-port={DASHBOARD_PORT}",
            "--object-store-memory=200000000",
            f"--temp-dir={self.folder}/ray",
            env=STAY_LOCAL
            | {
                "HOME": self.folder,
                "PATH": f"{RAY_BIN}:{SYSTEM_PATH}",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": self.token,
            },
        )
        self._namespaces.publish(DASHBOARD_PORT, self._port)
        with self.head.favoured():
            self.wait_for("the Jobs API", lambda: self._get("/api/jobs/"))
            self.wait_for("the node", lambda: b"ALIVE" in self._get("/api/v0/nodes"))

    def _get(self, path):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=10)) as connection:
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                response = connection.getresponse()
                body = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise LabError(f"{path}: {error}") from error
        if response.status != 200:
            raise LabError(f"{path}: {response.status} {body[:300]!r}")
        return body
