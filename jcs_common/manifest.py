"""What a package version holds: every path, with the SHA-256 of each file."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from jcs_common.errors import Invalid, TooLarge, shown

FORMAT = 1
_MAX_LINK_HOPS = 40
_MAX_PART_BYTES = 255
_MAX_PATH_BYTES = 3072  # Leaves room below PATH_MAX for the folder that holds a copy.


class Kind(StrEnum):
    FILE = "file"
    EXECUTABLE = "executable"
    FOLDER = "folder"
    LINK = "link"


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    kind: Kind
    size: int = 0
    sha256: str = ""
    target: str = ""

    @property
    def has_content(self) -> bool:
        return self.kind in (Kind.FILE, Kind.EXECUTABLE)


@dataclass(frozen=True)
class Manifest:
    """Entries sorted by path, each folder before what it holds. Make one with `ManifestBuilder`."""

    entries: tuple[Entry, ...]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for line in self.lines():
            digest.update(line)
        return digest.hexdigest()

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    @property
    def file_count(self) -> int:
        return sum(entry.kind != Kind.FOLDER for entry in self.entries)

    def lines(self) -> Iterator[bytes]:
        """The stored form. Its bytes define the digest, so they never change within a format."""
        yield b'{"format":%d}\n' % FORMAT
        for entry in self.entries:
            row = [entry.path, entry.kind, entry.size, entry.target or entry.sha256]
            yield json.dumps(row, separators=(",", ":")).encode() + b"\n"

    @classmethod
    def from_lines(cls, lines: Iterable[bytes]) -> "Manifest":
        rows = map(json.loads, lines)
        if (header := next(rows, None)) != {"format": FORMAT}:
            raise ValueError(f"Unknown manifest format: {header}")
        return cls(
            tuple(
                Entry(path, Kind.LINK, target=value) if kind == Kind.LINK else Entry(path, Kind(kind), size, value)
                for path, kind, size, value in rows
            )
        )


def bad_entry(path: str, flaw: str) -> Invalid:
    return Invalid(f"The entry {shown(path, 300)} {flaw}.", code="bad_entry")


def clean_path(path: str) -> str:
    """The path without `.` parts, or an error if it could leave the folder. The folder itself is ''."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        raise bad_entry(path, "is an absolute path")
    if ".." in parts:
        raise bad_entry(path, "contains '..'")
    encoded = path.encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise bad_entry(path, "contains a NUL")
    if len(encoded) > _MAX_PATH_BYTES or any(len(part) > _MAX_PART_BYTES for part in encoded.split(b"/")):
        raise bad_entry(path, f"is longer than {_MAX_PATH_BYTES} bytes, or {_MAX_PART_BYTES} in one name")
    return "/".join(parts)


class ManifestBuilder:
    """Collects entries, refusing any that could make a copy read or write outside its folder."""

    def __init__(self, max_files: int) -> None:
        self.entries: dict[str, Entry] = {}
        self._max_files = max_files
        self._counts = {"files": 0, "folders": 0}

    def add(self, entry: Entry) -> None:
        if earlier := self.entries.get(entry.path):
            if earlier != entry:
                raise bad_entry(entry.path, "appears twice")
            return
        missing = [entry]
        parent = entry.path
        while (parent := parent.rpartition("/")[0]) and parent not in self.entries:
            missing.append(Entry(parent, Kind.FOLDER))
        if parent and self.entries[parent].kind != Kind.FOLDER:
            raise bad_entry(entry.path, f"lies under {shown(parent)}, which is not a folder")
        for new in missing:
            noun = "folders" if new.kind == Kind.FOLDER else "files"
            self._counts[noun] += 1
            if self._counts[noun] > self._max_files:
                raise TooLarge(f"A package is limited to {self._max_files:,} {noun}.")
            self.entries[new.path] = new

    def finish(self) -> Manifest:
        for entry in self.entries.values():
            if entry.kind == Kind.LINK:
                _check_link(entry, self.entries)
        return Manifest(tuple(self.entries[path] for path in sorted(self.entries)))


def _check_link(link: Entry, entries: Mapping[str, Entry]) -> None:
    """Follow the link as the kernel would: a chain of links can escape where no single one does."""
    if not 0 < len(link.target.encode(errors="surrogateescape")) <= _MAX_PATH_BYTES or "\0" in link.target:
        raise bad_entry(link.path, "is a link with no usable target")
    outside = bad_entry(link.path, f"is a link to {shown(link.target, 300)}, which is outside the folder")
    position: list[str] = []
    remaining = link.path.split("/")[::-1]
    hops = 0
    while remaining:
        part = remaining.pop()
        if part == "..":
            if not position:
                raise outside
            position.pop()
        elif part not in ("", "."):
            found = entries.get("/".join([*position, part]))
            if found is None or found.kind != Kind.LINK:
                position.append(part)
            elif found.target.startswith("/"):
                raise outside
            elif (hops := hops + 1) > _MAX_LINK_HOPS:
                raise bad_entry(link.path, "is a link in a loop")
            else:
                remaining.extend(found.target.split("/")[::-1])
