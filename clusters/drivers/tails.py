"""Reads what the first ranks of many attempts have added to their metrics files and logs."""

import os
import secrets
import shlex
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from clusters.errors import ClusterError, ScriptFailed
from clusters.shells.base import Shell
from clusters.workdir import Workdir

# A call leaves out the remaining files once it has this many bytes, or has taken this many seconds.
_BYTES_AT_ONCE, _PATIENCE = 8 << 20, 1
_BLOCK = 512
# dd and stat, because BusyBox's tail and wc would read a file from its start. Opening a file refreshes NFS's cache.
_READ = """
part() {{
    [ $left -gt 0 ] || return 0
    if [ -L "$1" ] || {{ [ -e "$1" ] && [ ! -f "$1" ]; }}; then
        echo irregular
    elif [ ! -e "$1" ]; then
        echo 0 0
    elif true <"$1" && size=$(stat -c %s "$1"); then
        from=$2
        [ $((size - from)) -le {limit} ] || from=$((size - {limit}))
        [ $from -le $size ] || from=$size
        left=$((left - size + from)) from=$((from / {block}))
        echo $((from * {block})) $size
        dd if="$1" bs={block} skip=$from count=$((size / {block} + 1 - from)) || printf {mark}-
    fi 2>/dev/null
    printf {mark}+
}}
left={budget}
"""


class Source(StrEnum):
    METRICS = "metrics"
    LOG = "log"


class Wanted(NamedTuple):
    key: str
    source: Source
    offset: int

    @property
    def path(self) -> str:
        return path_of(self.key, self.source)


@dataclass(frozen=True)
class Tail:
    """A file from the wanted offset, or a little before it. It starts later if more than the limit has been added."""

    start: int = 0
    data: bytes = b""
    size: int = 0  # Of the whole file. A file that is missing is empty.
    is_regular: bool = True  # A link is not followed, since a container could point it at a file of the host.


Tails = Mapping[Wanted, Tail | ClusterError]


def path_of(key: str, source: Source) -> str:
    return f"attempts/{key}/{source}.0"


def through_shell(shell: Shell, workdir: Workdir, wanted: Sequence[Wanted], limit: int) -> Tails:
    mark = secrets.token_hex(16)
    function = _READ.format(limit=limit, block=_BLOCK, mark=mark, budget=_BYTES_AT_ONCE)
    calls = "".join(f"part {shlex.quote(each.path)} {each.offset}\n" for each in wanted)
    parts = shell.run(workdir.enter() + function + calls).split(f"{mark}+".encode())[:-1]
    found: dict[Wanted, Tail | ClusterError] = {}
    for each, part in zip(wanted, parts, strict=False):
        header, _, data = part.partition(b"\n")
        match header.split():
            case [b"irregular"]:
                found[each] = Tail(is_regular=False)
            case [start, size] if not data.endswith(f"{mark}-".encode()):
                found[each] = Tail(int(start), data, max(int(size), int(start) + len(data)))
            case _:
                found[each] = ScriptFailed(f"Could not read {workdir.root}/{each.path}.")
    return found


def one_by_one(wanted: Sequence[Wanted], read: Callable[[Wanted], Tail]) -> Tails:
    found: dict[Wanted, Tail | ClusterError] = {}
    left, deadline = _BYTES_AT_ONCE, time.monotonic() + _PATIENCE
    for each in wanted:
        # An attempt's files are read together, so that each call completes at least one attempt.
        if found and each.key != next(reversed(found)).key and (left <= 0 or time.monotonic() > deadline):
            break
        try:
            found[each] = tail = read(each)
            left -= len(tail.data)
        except ClusterError as error:
            found[each] = error
    return found


def of_local_file(path: str, offset: int, limit: int) -> Tail:
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return Tail(is_regular=False)
        # The flags are for a file that the job replaces just now.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            size = os.fstat(descriptor).st_size
            start = min(max(offset, size - limit), size)
            return Tail(start, os.pread(descriptor, size - start, start), size)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        return Tail()
    except OSError as error:
        raise ScriptFailed(f"Could not read {path}: {error.strerror}.") from None
