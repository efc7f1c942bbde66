"""Writes a package into a folder. Nothing there changes until all of it has arrived and been verified."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jcs_client import local_names, windows
from jcs_client.errors import BadInput, JcsError
from jcs_client.hashing import sha256_of
from jcs_client.ignoring import DRAFT_PREFIX, Ignored
from jcs_client.progress import Counter, OnProgress
from jcs_common.errors import UserError
from jcs_common.formats import archives
from jcs_common.formats.entries import Entry, Kind, Located, checked_row, raw
from jcs_common.formats.manifest import Manifest
from jcs_common.formats.packing import Piece, contents

_DAMAGED = "What arrived does not match its SHA-256. The store may be damaged; a push with --repair mends it."


class _Partial(NamedTuple):
    """A file in the draft, and how much of it is there."""

    entry: Entry
    offset: int
    sha256: "hashlib._Hash"


class Pull:
    def __init__(self, target: Path, digest: str, overwrite: bool, on_progress: OnProgress | None = None) -> None:
        self._target, self._digest, self._overwrite, self._on_progress = target, digest, overwrite, on_progress
        self._draft = f"{target}/{DRAFT_PREFIX}{digest[:12]}"
        self._manifest = Manifest(max_files=1 << 62)
        self.links_as_files: list[str] = []  # The links that Windows did not allow.
        if target.exists() and not target.is_dir():
            raise BadInput(f"{target} is not a folder. A package is pulled into a folder.")

    def from_layout(self, rows: Iterable[object], fetch: Callable[[str, int, int], bytes]) -> None:
        """If this fails, what has arrived stays in a hidden folder, and the next pull goes on from there."""
        manifest = self._manifest
        try:
            for entry, pieces in map(checked_row, rows):
                manifest.add(entry)
                if pieces:
                    manifest.locate(entry.sha256, pieces)
            manifest.check_links()
        except (UserError, ValueError):
            raise JcsError(_DAMAGED) from None
        if manifest.digest() != self._digest:
            raise JcsError(_DAMAGED)
        self._leave_out_what_is_there()
        counter = Counter(self._on_progress, "receiving", sum(entry.size for entry in manifest))
        self._open_draft()
        try:
            for file, chunks in contents(self._remainders(manifest.layout(), counter), fetch):
                if self._write(file, chunks, counter) != file.entry.sha256:
                    os.unlink(self._draft_of(file.entry))
                    raise JcsError(f"{file.entry.path}: {_DAMAGED}")
        except BaseException:
            with suppress(OSError):
                os.rmdir(self._draft)
            raise
        self._move_in()

    def from_archive(self, stream: archives.Readable, size: int) -> None:
        """Pull from a tar archive. For a registered package, which has no stored hashes."""
        counter = Counter(self._on_progress, "receiving", size)
        shutil.rmtree(self._draft, ignore_errors=True)
        self._open_draft()
        try:
            for entry, content in archives.entries(stream, self._manifest):
                if content:
                    sha256 = self._write(_Partial(entry, 0, hashlib.sha256()), archives.chunks_of(content), counter)
                    self._manifest.set_sha256(entry.path, sha256)
                elif entry.has_content:
                    shutil.copy(self._draft_of(entry._replace(path=entry.target)), self._draft_of(entry))
            self._leave_out_what_is_there()
            self._move_in()
        except archives.BrokenArchive:
            raise JcsError("The download stopped early. The server's log says why.") from None
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _open_draft(self) -> None:
        """Create the draft folder, and remove any links in it.

        A pull leaves no links there, but another package may have, and they must not be written through.
        """
        if os.path.islink(self._draft):
            os.unlink(self._draft)
        os.makedirs(self._draft, exist_ok=True)
        with os.scandir(self._draft) as children:
            for link in (child for child in children if child.is_symlink()):
                os.unlink(link)

    def _leave_out_what_is_there(self) -> None:
        ignored = Ignored(self._target)
        wanted = (entry for entry in self._manifest if not ignored.covers(entry.path, entry.kind == Kind.FOLDER))
        local_names.check(wanted, self._target)
        for entry in self._manifest:
            if ignored.covers(entry.path, entry.kind == Kind.FOLDER) or self._is_there(entry):
                self._manifest.discard(entry)

    def _is_there(self, entry: Entry) -> bool:
        try:
            found = os.lstat(path := f"{self._target}/{entry.path}")
        except FileNotFoundError:
            return False
        if (entry.kind == Kind.FOLDER) != (stat.S_ISDIR(found.st_mode) and not windows.is_link(found)):
            what = "file" if entry.has_content else entry.kind
            raise BadInput(f"{path} is in the way of a {what} in the package. Move it, or pull to another folder.")
        if entry.has_content:
            may_be_same = stat.S_ISREG(found.st_mode) and found.st_size == entry.size
            is_same = may_be_same and sha256_of(path, entry.size) == entry.sha256
        elif windows.is_link(found):
            is_same = windows.read_link(path) == entry.target
        else:
            is_same = entry.kind == Kind.FOLDER or windows.stands_for_link(path, entry.target)
        if not (is_same or self._overwrite):
            raise BadInput(f"{path} already exists and differs. Pull to another folder, or use --overwrite.")
        has_run_bit = entry.has_content and not windows.IS_HOST
        return is_same and (not has_run_bit or bool(found.st_mode & stat.S_IXUSR) == (entry.kind == Kind.EXECUTABLE))

    def _remainders(self, layout: Iterable[Located], counter: Counter) -> Iterator[tuple[_Partial, Sequence[Piece]]]:
        for entry, pieces in (row for row in layout if row[0].has_content):
            sha256, offset, arrived = hashlib.sha256(), 0, 0
            with suppress(FileNotFoundError), open(self._draft_of(entry), "rb") as file:
                # A large file's pieces are whole blobs, so each has a SHA-256 of its own.
                for blob, _, length in pieces:
                    if hashlib.sha256(content := file.read(length)).hexdigest() not in (blob, entry.sha256):
                        break
                    sha256.update(content)
                    offset, arrived = offset + length, arrived + 1
                    counter.add(length)
            yield _Partial(entry, offset, sha256), pieces[arrived:]

    def _write(self, partial: _Partial, chunks: Iterable[bytes], counter: Counter) -> str:
        mode = 0o777 if partial.entry.kind == Kind.EXECUTABLE else 0o666
        # Neither truncate nor append, so that a concurrent pull writes the same bytes to the same offsets.
        with open(
            self._draft_of(partial.entry), "wb", opener=lambda p, flags: os.open(p, flags & ~os.O_TRUNC, mode)
        ) as file:
            file.seek(partial.offset)
            for chunk in chunks:
                partial.sha256.update(chunk)
                counter.add(file.write(chunk), moved=True)
            file.truncate()
        return partial.sha256.hexdigest()

    def _move_in(self) -> None:
        for entry in self._manifest:
            path = f"{self._target}/{entry.path}"
            if entry.kind == Kind.FOLDER:
                os.makedirs(path, exist_ok=True)
            elif entry.has_content:
                os.replace(self._draft_of(entry), path)
        # Links come last, since Windows has to see whether a target is a folder.
        for link in self._manifest.links():
            with suppress(FileNotFoundError):
                os.unlink(path := f"{self._target}/{link.path}")
            if not windows.IS_HOST:
                os.symlink(link.target, path)
            elif not windows.make_link(link.target, path):
                self.links_as_files.append(link.path)
        shutil.rmtree(self._draft, ignore_errors=True)

    def _draft_of(self, entry: Entry) -> str:
        return f"{self._draft}/{hashlib.sha256(raw(entry.path)).hexdigest()}"
