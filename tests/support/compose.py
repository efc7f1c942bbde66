"""The Compose file, read by Compose itself and run as plain processes on loopback."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import psycopg

from jcs_common.home import Home
from jcs_project.up import embedded, postgres
from jcs_project.up.children import Child, stop_all
from jcs_project.up.programs import find_program
from tests.lab.install import COMPOSE_BIN
from tests.support.system import JCS, free_port, user_environment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def read_config(folder):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    program = next(COMPOSE_BIN.parent.rglob("docker-compose"))
    command = [program, "config", "--format=json"]
    return subprocess.run(command, cwd=folder, env={"PATH": os.defpath}, capture_output=True, text=True)


class Deployment(ExitStack):
    """Only addresses and the home differ from the file, and PostgreSQL is set up by us in place of its image."""

    def __init__(self, folder, services):
        super().__init__()
        self.folder, self.services, self.children = folder, services, {}
        self._database_port, self._broker_port = str(free_port()), str(free_port())
        path = f"{JCS.parent}:{find_program('postgres').parent}:{os.environ['PATH']}"
        self._env = user_environment(folder) | {"PATH": path, "JCS_HOME": str(folder / "home")}

    def start(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for needed, how in needs[name].items():
                self._await(needed, how["condition"])
            child = self.children[name] = self._child(name)
            child.start()
            self.callback(stop_all, [child], 30)
        for name in self.services.keys() - {"migrate"}:
            self._await(name, "service_healthy")

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def is_healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = words if kind == "CMD" else ["sh", "-c", words[0].replace("$$", "$")]
        command = [word.replace("valkey-cli", f"valkey-cli -p {self._broker_port}") for word in command]
        return subprocess.run(command, env=self._env_of(name), capture_output=True).returncode == 0

    def _await(self, name, condition):
        is_met = self.is_healthy if condition == "service_healthy" else lambda _: self.children[name].exit_status() == 0
        eventually(lambda: is_met(name), timeout=120, explain=lambda: self.output(name))

    def _env_of(self, name):
        given = {
            key: value.replace("@postgres:5432", f"@127.0.0.1:{self._database_port}").replace(
                "@redis:6379", f"@127.0.0.1:{self._broker_port}"
            )
            for key, value in self.services[name]["environment"].items()
        }
        # Without Compose's network, `steps` is no host, and an instance must not listen everywhere.
        return self._env | given | {"PGPORT": self._database_port, "JCS_LOCAL_DIRECT_INSTANCES": "false"}

    def _child(self, name):
        command = [word.replace("0.0.0.0", "127.0.0.1") for word in self.services[name]["command"]]
        log = self.folder / f"{name}.log"
        if name == "postgres":
            return self._database(command[1:], log)
        more = ["--bind", "127.0.0.1", "--port", self._broker_port] if name == "redis" else []
        return Child(name, [*command, *more], self.folder, self._env_of(name), log_file=log)

    def _database(self, options, log):
        (home := Home(self.folder / "servers")).create()
        with embedded.started(home) as server, embedded.connect(home, server) as database:
            password = self.services["postgres"]["environment"]["POSTGRES_PASSWORD"]
            database.execute(psycopg.sql.SQL("ALTER USER jcs PASSWORD {}").format(password))
        (home.path / "postgres/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        child = postgres.server(home)
        child.command += [*options, "--listen_addresses=127.0.0.1", f"--port={self._database_port}"]
        child.log_file = log
        return child
