"""The layout of a cluster's workdir. Running jobs depend on it, so paths may be added but never changed."""

import secrets
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from clusters.errors import ClusterError, ScriptFailed
from clusters.shells.base import Shell
from clusters.shells.framing import UNAVAILABLE

LogName = tuple[str, int]  # An attempt's key, and a rank.

REMOVAL_TIMEOUT = 3600
_LEAST_ROOM = 1 << 18
MANAGED_FOLDERS = ("attempts", "checkpoints", "copies", "incoming", "claims")

# Jobs leave read-only folders behind, and copies are read-only on purpose. Files stay as they are where that is
# enough, since one may be linked into another copy.
REMOVE_FUNCTION = """
remove() {
    rm -rf -- "$1" 2>/dev/null && return
    find "$1" -type d -exec chmod u+rwx {} + 2>/dev/null
    rm -rf -- "$1" 2>/dev/null || { chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }
}
"""

# Removing a file changes its folder's time, so the files are looked for only if some folder has changed.
WHOLE_FUNCTION = """
is_whole() (
    cd -- "$1" && [ -d data ] && [ -f folders ] || exit
    command -v xargs && command -v find || exit 0
    changed=$(xargs -0 sh -c 'find "$@" -prune -newer folders' find <folders) || exit
    [ -z "$changed" ] || xargs -0 ls -d <paths
) >/dev/null 2>&1
"""

# Tests for symbolic links. A disk that is too full for a link passes, or JCS could never remove anything from it.
# Each run picks its own name, since a pool's hosts run the same script at once.
_TRY_LINK = """read -r check_id </proc/sys/kernel/random/uuid
if ln -s check {name} 2>/dev/null && [ -L {name} ]; then
    rm -f {name}
elif {{ echo check >{name}; }} 2>/dev/null; has_room=$?; rm -f {name}; [ $has_room = 0 ]; then
    printf '%s\\n' {problem} >&2
    exit {status}
fi
"""

# Drafts of copies whose script was killed, old lists of processes, and claims that no late submit can still need.
_TIDY = """
for draft in $(find incoming -mindepth 1 -maxdepth 1 -mtime +6); do remove "$draft"; done
[ ! -d processes ] || find processes -type f -mtime +6 -exec rm -f {} +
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

    def log(self, key: str, rank: int) -> str:
        return f"{self.attempt(key)}/log.{rank}"

    def checkpoint(self, job_key: str) -> str:
        return f"{self.root}/checkpoints/{job_key}"

    def copy(self, key: str) -> str:
        return f"{self.root}/copies/{key}/data"

    def enter(self) -> str:
        """Script lines that go to the workdir, or give up.

        An unmounted disk looks like an empty folder. Taking that for "no claims" would start jobs twice.
        """
        message = f"The workdir {self.root} is missing or has been emptied. Is its disk mounted?"
        return (
            f"cd -- {shlex.quote(self.root)} 2>/dev/null && [ -d claims ] ||\n"
            f"  {{ printf '%s\\n' {shlex.quote(message)} >&2; exit {UNAVAILABLE}; }}\n"
        )

    def check(self, *, create: bool) -> str:
        """Script lines that enter the workdir and make sure that it can be used."""
        folders = shlex.join(f"{self.root}/{name}" for name in MANAGED_FOLDERS)
        advice = shlex.quote(f"Make {self.root} writable for JCS's user, or choose another workdir.")
        give_up = f"{{ printf '%s\\n' {advice} >&2; exit {UNAVAILABLE}; }}"
        creation = f"(umask 077 && mkdir -p -- {folders}) || {give_up}\n" if create else ""
        problem = shlex.quote(
            f"The file system of {self.root} has no symbolic links, which JCS needs to start each job only once."
            " Choose a workdir on NFS, Lustre, GPFS or a local disk."
        )
        links = _TRY_LINK.format(name='"claims/check-$check_id"', problem=problem, status=UNAVAILABLE)
        return f"{creation}{self.enter()}[ -w claims ] || {give_up}\n{links}"

    def try_writing(self, shell: Shell) -> str:
        """Why a job's first files could not be written, or nothing. Unlike `df`, a write also notices quotas."""
        lines = f"{{ head -c {_LEAST_ROOM} /dev/zero >attempts/.room; }} 2>&1; rm -f attempts/.room 2>/dev/null || :"
        return shell.run(self.enter() + lines).decode(errors="replace").strip().rpartition(": ")[2]

    def read_log(self, key: str, rank: int, offset: int, limit: int) -> str:
        """Prints the log's size on a line, then the chunk."""
        return (
            f"{self.enter()}log={shlex.quote(self.log(key, rank))}\n"
            '[ -f "$log" ] || { echo 0; exit; }\n'
            f'wc -c <"$log" && tail -c +{offset + 1} "$log" 2>/dev/null | head -c {limit}'
        )

    def read_short_logs(self, shell: Shell, logs: Sequence[LogName], limit: int) -> dict[LogName, bytes]:
        """Read several logs in one call. A log that is longer than `limit`, missing or unreadable is left out."""
        mark, paths = secrets.token_hex(16), shlex.join(self.log(*each) for each in logs)
        read = f'[ -f "$log" ] && head -c {limit + 1} "$log" 2>/dev/null && printf +'
        output = shell.run(f"{self.enter()}for log in {paths}; do {read} || printf -- -; printf {mark}; done")
        parts = zip(logs, output.split(mark.encode())[:-1], strict=True)
        return {log: part[:-1] for log, part in parts if part.endswith(b"+") and len(part) - 1 <= limit}

    def list_attempts(self) -> str:
        return f"{self.enter()}[ ! -d attempts ] || ls attempts"

    def remove_attempts(self, shell: Shell, keys: Sequence[str]) -> dict[str, ClusterError]:
        """Remove attempts' folders. Returns the failures, by key."""
        removals = (
            f"problem=$(remove attempts/{key} 2>&1) || printf '%s %s\\n' {key} \"$problem\"\n"
            for key in map(shlex.quote, keys)
        )
        at_once = f"! rm -rf -- {shlex.join(f'attempts/{key}' for key in keys)} 2>/dev/null || exit 0\n"
        output = shell.run(self.enter() + at_once + REMOVE_FUNCTION + "".join(removals), REMOVAL_TIMEOUT)
        problems = dict(line.partition(" ")[::2] for line in output.decode(errors="replace").splitlines())
        return {key: ScriptFailed(problems[key]) for key in keys if key in problems}

    def tidy(self) -> str:
        return self.enter() + REMOVE_FUNCTION + _TIDY

    def list_checkpoints(self) -> str:
        return f"{self.enter()}[ ! -d checkpoints ] || ls checkpoints"

    def remove_checkpoints(self, keys: Iterable[str], *, with_restores: bool = False) -> str:
        """`with_restores` also removes what was being restored under a key: `KEY-ID`, and its drafts."""
        patterns = ("checkpoints/{}", "checkpoints/{}-*", "incoming/{}-*") if with_restores else ("checkpoints/{}",)
        paths = " ".join(pattern.format(shlex.quote(key)) for key in keys for pattern in patterns)
        return f'{self.enter()}{REMOVE_FUNCTION}for path in {paths}; do remove "$path" || exit; done'
