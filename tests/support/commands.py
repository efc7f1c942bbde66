"""Jobs that a test can watch and steer through files."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import eventually


class Puppet:
    """A command that notes each start, then runs until it is let go or its folder is removed."""

    def __init__(self, folder: Path):
        folder.mkdir(parents=True)
        self.folder = folder
        self._quoted = shlex.quote(str(folder))

    def command(self, first=":", then=":"):
        here = self._quoted
        note = f"echo $$ $(readlink /proc/self/ns/pid) >>{here}/starts"
        return f"{first}\n{note}\nwhile [ -d {here} ] && [ ! -e {here}/go ]; do sleep 0.05; done\n{then}"

    def in_own_shell(self, **parts):
        return shlex.join(["sh", "-c", self.command(**parts)])

    def pids(self):
        """On this machine, of each start; None for one whose container has gone."""
        return [_host_pid(*line.split()) for line in self._starts()]

    @property
    def starts(self):
        return len(self._starts())

    @property
    def is_running(self):
        return any(pid and is_alive(pid) for pid in self.pids())

    def await_start(self, count=1):
        eventually(lambda: self.starts >= count)

    def process(self):
        self.await_start()
        return psutil.Process(self.pids()[0])

    def _starts(self):
        starts = self.folder / "starts"
        return starts.read_text().splitlines() if starts.exists() else []

    def let_go(self):
        (self.folder / "go").touch()

    def finish(self):
        self.await_start()
        self.let_go()
        eventually(lambda: not self.is_running)


def processes_in(folder):
    """Those whose working folder is in it."""
    return [each for each in psutil.process_iter(["cwd"]) if Path(each.info["cwd"] or "/").is_relative_to(folder)]


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not any(is_alive(process.pid) for process in processes))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _host_pid(pid, namespace):
    if namespace == os.readlink("/proc/self/ns/pid"):
        return int(pid)
    for candidate in psutil.pids():
        with suppress(OSError):
            if os.readlink(f"/proc/{candidate}/ns/pid") == namespace:
                status = Path(f"/proc/{candidate}/status").read_text()
                if re.search(rf"^NSpid:.*\s{pid}$", status, re.MULTILINE):
                    return candidate
    return None
