"""JCS with two of each worker and two beats, over a local, an SSH and a Slurm cluster."""

import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd
from tests.support.files import write_tree
from tests.support.system import JCS, System
from tests.support.waiting import eventually

LEASE = 2
CAPACITY = {"local": 6, "hosts": 6, "hpc": 16}
ON_SMALL_DISK = "hosts"
TIGHT_QUEUE, QUOTA = "tight", 4
TRAIL = "start\n"

# Once armed, it holds one local wrapper back until another has taken the claim, as a slow login node might.
_SLOW_SETSID = """#!/bin/sh
case $2 in attempts/*/wrapper-*)
    if rmdir {folder}/armed 2>/dev/null; then
        key=${{2#attempts/}}
        ln -s $$ {folder}/held
        until [ -L "claims/${{key%%/*}}.0" ] || [ ! -L {folder}/held ]; do sleep 0.01; done
        rm -f {folder}/held
    fi
esac
exec {setsid} "$@"
"""


class Installation:
    def __init__(self, folder: Path, **settings):
        self.folder, self.journal, self.shims = folder, folder / "journal", folder / "shims"
        self.steps = folder / "steps"  # A second journal, of what trainers found and saved.
        self.disk = folder / "disk"  # A small one, so that it can be filled.
        self.workdirs = {name: (self.disk if name == ON_SMALL_DISK else folder) / name for name in CAPACITY}
        self.system = System(
            folder,
            JCS_LEASE=f"{LEASE}s",
            JCS_RETRY_DELAY="0s",
            JCS_KEEP_FAILED_OUTPUT="0s",
            JCS_KEEP_CHECKPOINTS="0s",
            PATH=f"{self.shims}:{os.environ['PATH']}",
            **settings,
        )
        self._seconds = {}

    def __enter__(self):
        self._prepare_folder()
        with ExitStack() as stack:
            subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "-o", "size=64m", "tmpfs", self.disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", self.disk], check=True)
            self.slurm = stack.enter_context(Slurm())
            self.sshd = stack.enter_context(Sshd(env={"SLURM_CONF": self.slurm.conf}))
            self.system.start()
            stack.callback(self.system.stop)
            stack.callback(self._stop_seconds)
            for role in ("steps", "transfers", "beat"):
                self._start_second(role)
            self.client = self.system.client
            self._define()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def processes(self, role):
        """Both that have this role: steps, transfers or beat."""

        def supervised():
            found = self.system.children("beat" if role == "beat" else "worker")
            return [each for each in found if role == "beat" or f"--hostname={role}@" in " ".join(each.cmdline())]

        return [*eventually(supervised), psutil.Process(self._seconds[role].pid)]

    def kill(self, process):
        """The supervisor restarts its own, and this the others."""
        process.kill()
        for role, second in list(self._seconds.items()):
            if second.pid == process.pid:
                second.wait()
                self._start_second(role)

    def _prepare_folder(self):
        self.journal.touch()
        self.steps.touch()
        (self.folder / "tried").mkdir()
        self.shims.mkdir()
        shim = self.shims / "setsid"
        shim.write_text(_SLOW_SETSID.format(folder=shlex.quote(str(self.shims)), setsid=shutil.which("setsid")))
        shim.chmod(0o755)

    def _define(self):
        drivers = {
            "local": {"driver": "local", "capacity": {"cpu": CAPACITY["local"]}},
            "hosts": {"driver": "ssh", "capacity": {"cpu": CAPACITY["hosts"]}, "ssh": self.sshd.definition},
            "hpc": {"driver": "slurm", "ssh": self.sshd.definition},
        }
        self.client.apply(
            *({"kind": "Cluster", "name": n, "workdir": str(self.workdirs[n]), **own} for n, own in drivers.items()),
            {"kind": "Queue", "name": TIGHT_QUEUE, "quota": {"cpu": QUOTA}, "min_run": "1s"},
            {"kind": "Queue", "name": "default", "min_run": "1s"},
        )
        self.client.push(write_tree(self.folder / "trail", {"trail": TRAIL}), "trail")

    def _start_second(self, role):
        with (self.folder / "up.log").open("a") as log:
            self._seconds[role] = subprocess.Popen([JCS, "serve", role], env=self.system.env, stdout=log, stderr=log)

    def _stop_seconds(self):
        for second in self._seconds.values():
            second.kill()
            second.wait()
