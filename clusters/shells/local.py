import os

from clusters.shells.base import Shell
from clusters.shells.process import ProcessChannel

# All that scripts, and so jobs, inherit from the server.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")


def inherited(*more: str) -> dict[str, str]:
    return {name: os.environ[name] for name in (*INHERITED, *more) if name in os.environ}


class LocalShell(Shell):
    is_remote = False

    def __init__(self, *also_inherited: str) -> None:
        self._env = inherited(*also_inherited)

    def open(self, program: str, timeout: float) -> ProcessChannel:
        return ProcessChannel(["/bin/sh", "-c", program], self._env)
