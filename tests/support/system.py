"""A real `jcs up`, for tests and benchmarks."""

import json
import os
import random
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from jcs_client import Client
from jcs_common.runtime.home import Home
from tests.support.commands import kill_all
from tests.support.databases import add_migrated_database
from tests.support.waiting import eventually

JCS = Path(sys.executable).with_name("jcs")
AWKWARD_HOME = "a hôme with a long name " + "x" * 80  # No Unix socket could have such a path.
# What tells each of the supervisor's children apart in `ps`.
_MARKS = {
    "database": "postgres -D",
    "broker": "-server",
    "web": "jcs_project web ",
    "worker": " worker ",
    "beat": " beat",
    "gateway": " gateway ",
}


def free_port():
    """With the next two free too, for the gateway and Flower. They lie below those that the kernel hands to clients."""
    while True:
        port = random.SystemRandom().randrange(2000, 9996, 4)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
            socket.create_server(("127.0.0.1", port + 2)),
        ):
            return port


def user_environment(folder: Path):
    """This process's, without anything that points at another JCS."""
    ours = ("JCS_", "DJANGO_", "DATABASE_URL", "REDIS_URL", "PYTHONPATH")
    kept = {
        name: value for name, value in os.environ.items() if name == "JCS_SERVERS_PATH" or not name.startswith(ours)
    }
    return kept | {"XDG_CONFIG_HOME": str(folder / "config")}


class System:
    """A new home gets a database that is already migrated and skips fsync, unless it is `from_scratch`."""

    def __init__(self, folder: Path, home="home", program=JCS, options=(), from_scratch=False, **settings):
        self.options, self._from_scratch = options, from_scratch
        self.folder, self.home, self.program, self.port = folder, folder / home, program, free_port()
        self.url, self.gateway = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port + 1}"
        self.env = user_environment(folder) | {"JCS_HOME": str(self.home)} | settings
        self.http = requests.Session()
        self.http.trust_env = False
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            if self.process:
                self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        print(self.output)  # pytest shows it for a test that failed.

    @property
    def output(self):
        return (self.folder / "up.log").read_text()

    @property
    def password(self):
        return re.search(r"password: (\S+)", self.output)[1]

    def start(self):
        if not (self._from_scratch or "DATABASE_URL" in self.env or (self.home / "postgres").exists()):
            add_migrated_database(Home(self.home))
        file = self.home / "client.json"
        file.unlink(missing_ok=True)
        with (self.folder / "up.log").open("a") as log:
            command = [self.program, "up", "--port", str(self.port), *self.options]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        eventually(lambda: file.exists() or self.process.poll() is not None, timeout=150, explain=lambda: self.output)
        assert file.exists(), self.output
        saved = json.loads(file.read_text())
        self.client, self.bearer = Client(**saved), {"Authorization": f"Bearer {saved['token']}"}

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def children(self, role):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if _MARKS[role] in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def kill(self, role):
        """kill -9, once they are there to be killed."""
        victims = eventually(lambda: self.children(role))
        kill_all(victims)
        return victims

    def kill_everything(self):
        """kill -9 the supervisor and all of its processes. Jobs are not among them."""
        supervisor = psutil.Process(self.process.pid)
        servers = [each for child in self.children("database") for each in child.children()]
        kill_all([supervisor, *supervisor.children(), *servers])
        self.process.wait()

    def get(self, path):
        return self.http.get(self.url + path, timeout=30)

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self.get("/readyz").ok
        return False

    def jcs(self, *arguments, code=0, env=None, **options):
        """Run the command line, and check its exit code."""
        options.setdefault("cwd", self.folder)
        options.setdefault("timeout", 90)
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(command, env=self.env | (env or {}), capture_output=True, text=True, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def manage(self, *arguments):
        command = [sys.executable, "-m", "jcs_project", *arguments]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=True).stdout

    def reach(self, job, *states):
        return eventually(
            lambda: (current := self.client.job(job))["state"] in states and current,
            explain=lambda: self.client.job(job),
        )
