"""Jobs that a test can watch and steer through files."""

import shlex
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
        return (
            f"{first}\necho $$ >>{here}/starts\nwhile [ -d {here} ] && [ ! -e {here}/go ]; do sleep 0.05; done\n{then}"
        )

    def in_own_shell(self, **parts):
        return shlex.join(["sh", "-c", self.command(**parts)])

    def pids(self):
        starts = self.folder / "starts"
        return [int(pid) for pid in starts.read_text().split()] if starts.exists() else []

    @property
    def starts(self):
        return len(self.pids())

    @property
    def is_running(self):
        return any(map(is_alive, self.pids()))

    def await_start(self, count=1):
        eventually(lambda: self.starts >= count)
        return psutil.Process(self.pids()[count - 1])

    def let_go(self):
        (self.folder / "go").touch()

    def finish(self):
        self.await_start()
        self.let_go()
        eventually(lambda: not self.is_running)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
