"""The scripts that look after a cluster's cache."""

import secrets
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from clusters.drivers.base import Driver
from clusters.errors import ScriptFailed
from clusters.workdir import REMOVAL_TIMEOUT, REMOVE_FUNCTION, WHOLE_FUNCTION
from jcs_common.formats.limits import MIB


def timeout_for(size: int, file_count: int = 0) -> float:
    """Generous: it is there to end a transfer that hangs, not one that is slow."""
    return 600 + size / (256 << 10) + file_count / 10


@cache
def _functions() -> str:
    scripts = [files("storage.transfers") / "scripts/cache.sh", files("storage.environments") / "scripts/folders.sh"]
    return REMOVE_FUNCTION + WHOLE_FUNCTION + "".join(each.read_text() for each in scripts)


@dataclass(frozen=True)
class Disk:
    """A file system's size and free space, in bytes. A size of 0 means unknown."""

    size: int = 0
    free: int = 0

    @classmethod
    def of(cls, said: Mapping[str, str]) -> "Disk":
        """From the output of `report_disk`."""
        return cls(*(int(kibibytes) << 10 for kibibytes in said.get("disk", "").split()))


class Remote:
    """All calls go through one shell, so that interrupting it stops them."""

    def __init__(self, driver: Driver) -> None:
        self.shell, self.workdir = driver.shell, driver.workdir

    def script(self, lines: str) -> str:
        return f"{self.workdir.enter()}draft=\n{_functions()}{lines}"

    def ask(self, lines: str, timeout: float = REMOVAL_TIMEOUT) -> dict[str, str]:
        """Run shell lines, and map the first word of each output line to the rest of that line."""
        output = self.shell.run(self.script(lines), timeout).decode(errors="replace")
        return dict(line.partition(" ")[::2] for line in output.splitlines())

    def inspect(self, keys: Iterable[str]) -> tuple[set[str], Disk]:
        """The keys whose copies are complete, and the disk's size and free space."""
        said = self.ask("".join(f"has_whole {key} && echo {key}\n" for key in keys) + "report_disk")
        return said.keys() - {"disk"}, Disk.of(said)

    def discard_drafts(self, key: str) -> None:
        self.ask(f"remove_drafts {key}")

    def discard(self, keys: Sequence[str]) -> dict[str, str]:
        """Remove these copies and their drafts. Returns what went wrong, by key."""
        said = self.ask("".join(f'why=$(discard {key} 2>&1) || printf "%s %s\\n" {key} "$why"\n' for key in keys))
        return {key: said[key] for key in keys if key in said}


class Draft:
    """A copy in the making. Only a draft of the same `layout` is taken over, since that decides the batches."""

    def __init__(self, remote: Remote, key: str, layout: str = "") -> None:
        self.remote = remote
        self._variables = f"key={key} draft=incoming/{key}.{layout or secrets.token_hex(4)}.{secrets.token_hex(4)}\n"
        self.done: set[int] = set()
        self.taken_over = 0  # Bytes that an earlier transfer had brought.
        self.disk = Disk()

    def begin(self) -> bool:
        """False if the cluster already has the whole copy."""
        said = self._ask("begin")
        self.done, self.disk = set(map(int, said.get("done", "").split())), Disk.of(said)
        self.taken_over = int(said.get("taken") or 0) << 10
        return "whole" not in said

    def script(self, command: str) -> str:
        return self.remote.script(self._variables + command)

    def batch_script(self, number: int, command: str) -> str:
        return self.script(f"batch {number} {command}")

    def resume_offset(self, path: str) -> int:
        """Where to go on with a file that an earlier transfer did not finish."""
        return int(self._ask(shlex.join(["mebibytes_of", f"data/{path}"]))["has"]) * MIB if self.taken_over else 0

    def publish(self, entries: int) -> None:
        self._ask(f"publish {entries}", entries)

    def move_to(self, parent: str, finishing: str, entries: int) -> None:
        """Make it an ordinary folder in `parent`, rather than a copy. The lines `finishing` are run in it first."""
        move = shlex.join(["move_to", parent, str(entries)])
        self._ask(f'(cd "$draft/$key/data" || exit\n{finishing}) && {move}', entries)

    def adopt(self, folder: str, entries: int, *, is_private: bool = False) -> bool:
        """Make a copy of a folder there. Nothing is left if that is not possible."""
        return self._try(shlex.join(["adopt", folder, str(entries), "private" if is_private else "unknown"]), entries)

    def link(self, parts: Mapping[str, str], entries: int) -> bool:
        """Make a copy out of other copies, each as a subfolder. Nothing is left if that is not possible."""
        links = "".join(f"link_part {key} {shlex.quote(name)} || exit\n" for name, key in parts.items())
        return self._try(f'(mkdir -p "$draft/$key/data" || exit\n{links}) && publish {entries}', entries)

    def _try(self, lines: str, entries: int) -> bool:
        try:
            self.disk = Disk.of(self._ask(f'{lines} || {{ remove "$draft"; exit 1; }}\nreport_disk', entries))
        except ScriptFailed:
            return False
        return True

    def _ask(self, lines: str, entries: int = 0) -> dict[str, str]:
        return self.remote.ask(self._variables + lines, REMOVAL_TIMEOUT + timeout_for(0, entries))
