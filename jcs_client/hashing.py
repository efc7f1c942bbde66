"""SHA-256 of local files, remembered so that a second push of a large folder reads only what has changed."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import platformdirs

from jcs_client import windows
from jcs_client.errors import BadInput
from jcs_client.progress import Counter
from jcs_common.formats.archives import CHUNK, chunks_of
from jcs_common.formats.entries import Entry, raw
from jcs_common.formats.manifest import Manifest
from jcs_common.formats.packing import Background

REMEMBER_FROM_SIZE, _REMEMBER_FROM_FILES = 64 << 20, 10_000
# A file that is written again within the file system's resolution would look unchanged.
SETTLED_AFTER_NS = 2 * 10**9


def sha256_of(path: str, size: int, counter: Counter | None = None) -> str:
    """The SHA-256 of a file. Raises if the file no longer has this size."""
    sha256 = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        for chunk in chunks_of(file):
            sha256.update(chunk)
            if counter:
                counter.add(len(chunk))
        if file.tell() != size:
            raise BadInput(f"{path} changed while it was being read. Try again once nothing writes to it.")
    return sha256.hexdigest()


def add_hashes(root: Path, manifest: Manifest, counter: Counter) -> None:
    def note(entry: Entry, stamp: str, sha256: str) -> None:
        manifest.set_sha256(entry.path, sha256)
        memory.keep(entry.path, stamp, sha256)

    is_large = manifest.size >= REMEMBER_FROM_SIZE or manifest.file_count >= _REMEMBER_FROM_FILES
    # On Windows ctime is the time of creation, so a file replaced with its size and mtime kept would look unchanged.
    with _memory_of(root if is_large and not windows.IS_HOST else None) as memory, Background() as background:
        for entry in (each for each in manifest if each.has_content):
            stamp = _stamp(path := f"{root}/{entry.path}", entry.size)
            if sha256 := memory.recall(entry.path, stamp):
                manifest.set_sha256(entry.path, sha256)
                counter.add(entry.size)
            elif entry.size < CHUNK:
                note(entry, stamp, sha256_of(path, entry.size, counter))
            else:
                background.start(partial(sha256_of, path, entry.size, counter), partial(note, entry, stamp))


def forget(root: Path) -> None:
    with suppress(OSError):
        _file_for(root).unlink()


def _stamp(path: str, size: int) -> str:
    """The key under which a file's hash is cached. Empty for a file that has only just changed."""
    found = os.stat(path)
    is_settled = found.st_size == size and time.time_ns() - max(found.st_mtime_ns, found.st_ctime_ns) > SETTLED_AFTER_NS
    return f"{size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}" if is_settled else ""


class _Memory:
    """A cache of hashes. It only saves time, so after any error it is bypassed and the files are read."""

    def __init__(self, db: sqlite3.Connection | None) -> None:
        self._db, self.is_damaged = db, False
        self._run("CREATE TABLE IF NOT EXISTS file (path BLOB PRIMARY KEY, stamp, sha256) WITHOUT ROWID")

    def recall(self, path: str, stamp: str) -> str | None:
        rows = self._run("SELECT sha256 FROM file WHERE path = ? AND stamp = ?", raw(path), stamp) if stamp else []
        return rows[0][0] if rows else None

    def keep(self, path: str, stamp: str, sha256: str) -> None:
        if stamp:
            self._run("REPLACE INTO file VALUES (?, ?, ?)", raw(path), stamp, sha256)

    def _run(self, query: str, *values: object) -> list[tuple[str]]:
        try:
            return self._db.execute(query, values).fetchall() if self._db else []
        except sqlite3.Error as error:
            # A database that another push has locked is not damaged.
            self._db, self.is_damaged = None, "database is locked" not in str(error)
            return []


def _file_for(root: Path) -> Path:
    return platformdirs.user_cache_path("jcs") / "hashes" / hashlib.sha256(os.fsencode(root.resolve())).hexdigest()


@contextmanager
def _memory_of(root: Path | None) -> Iterator[_Memory]:
    db = None
    with suppress(OSError, sqlite3.Error):
        if root:
            (file := _file_for(root)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            db = sqlite3.connect(file, timeout=0)
    memory = _Memory(db)
    try:
        yield memory
    finally:
        if db:
            with closing(db), suppress(sqlite3.Error):
                db.commit()
        if root and memory.is_damaged:
            forget(root)
