"""The layout of a cluster's workdir. Running jobs depend on it, so it only ever grows."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from clusters.shells.base import UNAVAILABLE

_FOLDERS = ("attempts", "checkpoints", "copies", "incoming", "claims")

# Jobs leave read-only folders behind, and copies are read-only on purpose.
REMOVE_FUNCTION = """
remove() { rm -rf -- "$1" 2>/dev/null || { chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }; }
"""

# Drafts of copies whose script was killed, and claims that no late submit can still need.
_TIDY = """
for draft in $(find incoming -mindepth 1 -maxdepth 1 -mtime +6); do remove "$draft"; done
for claim in $(find claims -type l -mtime +6); do
    key=${claim#claims/}
    [ -d "attempts/${key%.*}" ] || rm -f "$claim"
done
"""


@dataclass(frozen=True)
class Workdir:
    root: str

    def attempt(self, key: str) -> str:
        return f"{self.root}/attempts/{key}"

    def code(self, key: str) -> str:
        return f"{self.attempt(key)}/work"

    def output(self, key: str) -> str:
        return f"{self.attempt(key)}/output"

    def checkpoint(self, job_key: str) -> str:
        return f"{self.root}/checkpoints/{job_key}"

    def copy(self, digest: str) -> str:
        return f"{self.root}/copies/{digest}/data"

    def enter(self) -> str:
        """Script lines that go to the workdir, or give up.

        An unmounted disk looks like an empty folder. Taking that for "no claims" would start jobs twice.
        """
        message = f"The workdir {self.root} is missing or has been emptied. Is its disk mounted?"
        return (
            f"cd -- {shlex.quote(self.root)} 2>/dev/null && [ -d claims ] ||\n"
            f"  {{ printf '%s\\n' {shlex.quote(message)} >&2; exit {UNAVAILABLE}; }}\n"
        )

    def create(self) -> str:
        folders = shlex.join(f"{self.root}/{name}" for name in _FOLDERS)
        return f"(umask 077 && mkdir -p -- {folders}) || exit {UNAVAILABLE}\n"

    def tidy(self) -> str:
        return self.enter() + REMOVE_FUNCTION + _TIDY

    def remove_checkpoints(self, job_keys: Iterable[str]) -> str:
        removals = (f"remove {shlex.quote(self.checkpoint(job_key))} || exit\n" for job_key in job_keys)
        return self.enter() + REMOVE_FUNCTION + "".join(removals)
