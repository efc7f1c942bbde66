"""One path of a package, and the lines of JSON that list such paths."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from jcs_common.errors import Invalid, shown
from jcs_common.formats.packing import Piece

FORMAT = 1
HEADER = b'{"format":%d}\n' % FORMAT
MAX_PATH_BYTES = 3072  # Leaves room below PATH_MAX for the folder that holds a copy.
NOT_A_FILE = "is a device, a pipe or a socket"
_MAX_PART_BYTES = 255
_SHA256 = re.compile("[0-9a-f]{64}")
_OF_NOTHING = hashlib.sha256().hexdigest()
_MAX_NUMBER = 1 << 62  # SQLite holds it.
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Kind(str, Enum):
    FILE = "file"
    EXECUTABLE = "executable"
    FOLDER = "folder"
    LINK = "link"

    __str__ = str.__str__  # As in StrEnum, which Python 3.10 lacks. Digests depend on it.
    __format__ = str.__format__  # type: ignore[assignment]


KINDS = {kind.value: kind for kind in Kind}  # Ten times faster than calling the enum.


class Entry(NamedTuple):
    path: str
    kind: Kind
    size: int = 0
    sha256: str = ""
    target: str = ""  # Of a link. A file has one only in an archive, as a hard link to an earlier file.

    @property
    def has_content(self) -> bool:
        return self.kind in (Kind.FILE, Kind.EXECUTABLE)


Located = tuple[Entry, Sequence[Piece]]


def bad_entry(path: str, flaw: str) -> Invalid:
    return Invalid(f"The entry {shown(path, 300)} {flaw}.", code="bad_entry")


def raw(path: str) -> bytes:
    """A name as file systems hold it, whatever the locale."""
    return path.encode(errors="surrogateescape")


def clean_path(path: str) -> str:
    """The path without `.` parts, or an error if it could leave the folder. The folder itself is ''."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        raise bad_entry(path, "is an absolute path")
    if ".." in parts:
        raise bad_entry(path, "contains '..'")
    if "\0" in path:
        raise bad_entry(path, "contains a NUL")
    encoded = raw(path)
    if len(encoded) > _MAX_PART_BYTES and (
        len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > _MAX_PART_BYTES
    ):
        raise bad_entry(path, f"is longer than {MAX_PATH_BYTES} bytes, or {_MAX_PART_BYTES} in one name")
    return "/".join(parts)


def checked_sha256(text: str) -> str:
    if not _SHA256.fullmatch(text):
        raise Invalid(f"{shown(text, 80)} is not a SHA-256 in lower-case hexadecimal.", code="wrong_digest")
    return text


def line_of(entry: Entry, pieces: Sequence[Piece] = ()) -> bytes:
    """These bytes define a version's digest, so they never change within a format."""
    value = entry.target if entry.kind == Kind.LINK else entry.sha256
    where = f",{_to_json(pieces)}" if pieces else ""
    return f'[{_to_json(entry.path)},"{entry.kind}",{entry.size},{_to_json(value)}{where}]\n'.encode()


def read_layout(lines: Iterable[bytes]) -> Iterator[Located]:
    """Parse a layout that JCS wrote, without checking its lines."""
    rest = iter(lines)
    if (header := next(rest, None)) != HEADER:
        raise ValueError(f"Unknown layout format: {header!r}")
    return (_located(json.loads(line.decode())) for line in rest)


def checked_row(row: Any) -> Located:
    """Check a layout's line from a client. The caller checks that its pieces lie in known blobs."""
    try:
        entry, pieces = _located(row)
        numbers = [entry.size, *(number for _, offset, length in pieces for number in (offset, length))]
        is_sound = (
            len(row) <= 5
            and all(type(number) is int and 0 <= number < _MAX_NUMBER for number in numbers)
            and all(type(text) is str for text in (entry.path, entry.target))
            and all(length and _SHA256.fullmatch(blob) for blob, _, length in pieces)
            and (_SHA256.fullmatch(entry.sha256) if entry.has_content else entry.sha256 == "" and not entry.size)
            and (entry.size or entry.sha256 in ("", _OF_NOTHING))
            and sum(piece[2] for piece in pieces) == entry.size
            and all(raw(text).decode(errors="surrogateescape") == text for text in (entry.path, entry.target))
        )
    except (TypeError, ValueError, KeyError):
        is_sound = False
    if not is_sound:
        raise Invalid(f"{shown(row, 300)} is not [path, kind, size, SHA-256 or target, pieces].", code="bad_entry")
    if not entry.path or clean_path(entry.path) != entry.path:
        raise bad_entry(entry.path, "is not a plain relative path")
    return entry, pieces


def _located(row: Any) -> Located:
    path, name, size, value, *where = row
    kind = KINDS[name]
    entry = Entry(path, kind, size, target=value) if kind == Kind.LINK else Entry(path, kind, size, value)
    return entry, where[0] if where else ()
