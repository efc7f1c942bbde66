"""What `stat` says of all that is in a folder on a cluster. Two such listings show what has changed between them."""

import json
import os
import posixpath
import re
import secrets
import shlex
import stat
import zlib
from typing import NamedTuple

from storage.transfers.remote import Remote

_TIMEOUT = 3600
# Each record begins with a random mark, since a name may contain anything else.
_LIST = """
[ -d {folder} ] || exit 0
cd -- {folder} || exit
[ "$(find . 2>/dev/null | head -n $(({most} + 2)) | wc -l)" -le $(({most} + 1)) ] || {{ echo many; exit 0; }}
TZ=UTC0 find . -exec stat -c '{mark}%f|%s|%i|%Y|%y|%z|%n' {{}} + || {on_error}
links='for link; do printf "{mark}link|%s\\0" "$link" && readlink "$link" || exit; done'
find . -type l -exec sh -c "$links" sh {{}} + || {on_error}
"""


class Stat(NamedTuple):
    mode: int
    size: int
    inode: int
    modified: str  # Seconds since the epoch, with a fraction.
    changed: str  # The inode's time, which no program can set, as text that sorts.
    target: str = ""  # Of a link.


Stats = dict[str, Stat]  # By relative path.


def read_stats(remote: Remote, folder: str, most: int, *, is_strict: bool = True) -> Stats | None:
    """Of its files, folders and links. None if it has more than `most` entries.

    Unless `is_strict`, what vanishes or cannot be read while it is listed is left out.
    """
    mark, on_error = secrets.token_hex(8), "exit" if is_strict else ":"
    script = remote.workdir.enter() + _LIST.format(folder=shlex.quote(folder), most=most, mark=mark, on_error=on_error)
    said, *records = os.fsdecode(remote.shell.run(script, _TIMEOUT)).split(mark)
    if said.strip() == "many":
        return None
    stats: Stats = {}
    for record in (each.removesuffix("\n") for each in records):
        if record.startswith("link|"):
            path, _, target = record.removeprefix("link|./").partition("\0")
            if path in stats:
                stats[path] = stats[path]._replace(target=_portable(path, target, posixpath.basename(folder)))
            continue
        mode, size, inode, seconds, modified, changed, path = record.split("|", 6)
        if path != "." and stat.S_IFMT(int(mode, 16)) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            stats[path[2:]] = Stat(int(mode, 16), int(size), int(inode), seconds + _fraction(modified), changed)
    return stats


def _fraction(time: str) -> str:
    return found[0] if (found := re.search(r"\.\d+", time)) else ".0"


def _portable(path: str, target: str, folder_name: str) -> str:
    """An absolute link into the folder becomes a relative one, since the folder has another path elsewhere."""
    _, is_inside, rest = f"{target}/".partition(f"/{folder_name}/")
    if not (is_inside and target.startswith("/")):
        return target
    return posixpath.relpath(f"/{rest}", f"/{posixpath.dirname(path)}")


def time_resolution(stats: Stats) -> float:
    """Seconds within which two writes may get the same time. Lustre, for one, keeps whole seconds."""
    return 0.02 if any(float(_fraction(each.changed)) for each in stats.values()) else 1.02


def first_change(before: Stats, after: Stats) -> str:
    """A path that shows that `before` was not the folder's state at one moment, or no longer is. Files may be added."""
    for path, was in before.items():
        now = after.get(path)
        if now is None or (now.inode != was.inode if stat.S_ISDIR(was.mode) else now != was):
            return path
    # A listing takes time, so it may have missed what was made before something that it saw.
    newest = max(each.changed for each in before.values())
    added = (path for path in after.keys() - before.keys() if "/" not in path or posixpath.dirname(path) in before)
    return next((path for path in added if after[path].changed <= newest), "")


def packed(stats: Stats) -> bytes:
    return zlib.compress(json.dumps(stats).encode())


def unpacked(data: bytes | memoryview) -> Stats:
    return {path: Stat(*values) for path, values in json.loads(zlib.decompress(data)).items()}
