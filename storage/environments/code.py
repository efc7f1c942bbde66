"""A job's `code`, as far as its environment depends on it."""

import posixpath
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jcs_common.errors import Invalid, shown, unknown
from jcs_common.formats import documents
from jcs_common.formats.entries import Entry, Kind
from jcs_common.formats.limits import MIB
from jcs_common.formats.quantities import describe_size

LARGEST_FILE = 16 * MIB
_MOST_LINKS = 40


class Code:
    """Paths are relative to the code's top folder, which is `.`."""

    def __init__(self, entries: Mapping[str, Entry], read: Callable[[str], bytes], absence: str = "") -> None:
        """`absence` says why no file can be read, if none can."""
        self._entries, self._read, self._absence = entries, read, absence

    @classmethod
    def absent(cls, why: str) -> "Code":
        return cls({}, lambda _: b"", why)

    def has(self, path: str) -> bool:
        return not self._absence and ((found := self._resolve(path)) == "." or found in self._entries)

    def require(self, path: str) -> str:
        """The path without links in it."""
        if self._absence:
            raise Invalid(f"{shown(path, 200)} {self._absence}", code="file_missing")
        if (found := self._resolve(path)) == "." or found in self._entries:
            return found
        if found.split("/")[0] == "..":
            raise Invalid(f"{shown(path, 200)} lies outside the input `code`.", code="file_missing")
        beside = [each for each in self._entries if posixpath.dirname(each) == posixpath.dirname(found)]
        detail = f"{unknown('file', found, beside[:1000])} It must be in the input `code`, and not ignored by git."
        raise Invalid(detail, code="file_missing")

    def content(self, path: str) -> bytes:
        entry = self._entries.get(self.require(path))
        if entry is None or not entry.has_content:
            raise Invalid(f"{shown(path, 200)} is a folder, not a file.")
        if entry.size > LARGEST_FILE:
            detail = f"{shown(path, 200)} is larger than the limit of {describe_size(LARGEST_FILE)}."
            raise Invalid(detail, code="limit_exceeded")
        return self._read(entry.path)

    def text(self, path: str) -> str:
        content = self.content(path)
        try:
            return documents.decode(content).replace("\r\n", "\n")
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Invalid(f"{path} is not valid TOML: {error}.") from None

    def folders_in(self, folder: str) -> list[str]:
        parent = "" if folder == "." else folder
        return sorted(p for p, e in self._entries.items() if e.kind == Kind.FOLDER and posixpath.dirname(p) == parent)

    def under(self, paths: Iterable[str]) -> Iterator[Entry]:
        """These files, and all that these folders hold. Git's own files would change an environment's key in vain."""
        exact = set(paths)
        folders = tuple("" if path == "." else f"{path}/" for path in exact)
        for path, entry in self._entries.items():
            if (path in exact or path.startswith(folders)) and ".git" not in path.split("/"):
                yield entry

    def _resolve(self, path: str) -> str:
        pending, done, links = path.split("/")[::-1], ".", 0
        while pending:
            done = posixpath.normpath(posixpath.join(done, pending.pop()))
            if (entry := self._entries.get(done)) and entry.kind == Kind.LINK and (links := links + 1) <= _MOST_LINKS:
                done = posixpath.dirname(done)
                pending += entry.target.split("/")[::-1]
        return done


def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
