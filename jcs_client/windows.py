"""Where files on Windows differ from those in a package."""

import os
import re
import stat
import sys
from contextlib import suppress

IS_HOST = sys.platform == "win32"
MAX_PATH = 260  # Unless long paths are turned on.

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"|?*\\]')
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?", re.IGNORECASE | re.DOTALL)
_JUNCTION_TAG = 0xA0000003


def name_flaw(path: str) -> str | None:
    """Why Windows would refuse a package's path, or take it to mean another. None if it is fine."""
    if found := _FORBIDDEN.search(path):
        return f"contains {found[0]!r}"
    for name in path.split("/"):
        if name.endswith((".", " ")) and name not in (".", ".."):
            return "ends with a dot or a space"
        if _DEVICE.fullmatch(name):
            return "is the name of a device"
    return None


def is_link(found: os.stat_result) -> bool:
    """A junction counts, though `lstat` calls it a folder."""
    return stat.S_ISLNK(found.st_mode) or getattr(found, "st_reparse_tag", 0) == _JUNCTION_TAG


def read_link(path: str | os.PathLike[str]) -> str:
    """A link's target as a package holds it: with '/' between names, and first if it is absolute."""
    target = os.readlink(path)
    return re.sub("^(?=[A-Za-z]:)", "/", target.replace("\\", "/")) if IS_HOST else target


def make_link(target: str, path: str) -> bool:
    """Make a link on Windows. Without the right to, write its target into a plain file as git does, and say False."""
    with suppress(OSError):
        os.symlink(target.replace("/", os.sep), path)
    if not os.path.islink(path):
        with open(path, "xb") as file:
            file.write(os.fsencode(target))
    return os.path.islink(path)


def stands_for_link(path: str, target: str) -> bool:
    """Whether the path is the plain file that `make_link` writes."""
    if not (IS_HOST and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:
        return file.read(len(expected := os.fsencode(target)) + 1) == expected
