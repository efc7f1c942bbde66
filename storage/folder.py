"""Content in a folder, addressed by SHA-256. Each project has its own, so knowing a hash gives no access."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jcs_common.errors import ServiceUnavailable

_ABANDONED_AFTER = 7 * 86400


class StoreUnavailable(ServiceUnavailable):
    default_code = "store_unavailable"


class ContentMissing(ServiceUnavailable):
    """The store is there, but has lost something."""

    default_code = "content_missing"


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        # Nothing but `create` makes this folder, so an unmounted disk is an error and not an empty store.
        self._incoming = root / "incoming"

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._incoming.mkdir(exist_ok=True)

    def has(self, project_id: int, digest: str) -> bool:
        return os.path.exists(self._path(project_id, digest))

    def size_of(self, project_id: int, digest: str) -> int | None:
        try:
            return self._path(project_id, digest).stat().st_size
        except FileNotFoundError:
            return None

    def open(self, project_id: int, digest: str) -> BinaryIO:
        with self._failing_as_unavailable():
            try:
                return self._path(project_id, digest).open("rb")
            except FileNotFoundError:
                self._incoming.stat()
                raise ContentMissing(f"The store at {self.root} has lost the content {digest}.") from None

    @contextmanager
    def writing(self, project_id: int) -> Iterator["Writer"]:
        """All that is added is durable once the block ends. If it raises, nothing is kept."""
        with self._failing_as_unavailable():
            drafts = Path(tempfile.mkdtemp(dir=self._incoming))
        try:
            writer = Writer(self, project_id, drafts)
            yield writer
            with self._failing_as_unavailable():
                writer.commit()
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def remove_abandoned_drafts(self) -> None:
        with suppress(OSError):
            for drafts in self._incoming.iterdir():
                if drafts.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    shutil.rmtree(drafts, ignore_errors=True)

    def _path(self, project_id: int, digest: str) -> Path:
        return self.root / "projects" / str(project_id) / digest[:2] / digest

    @contextmanager
    def _failing_as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(f"The store at {self.root} cannot be used: {error.strerror}.") from error


class Writer:
    def __init__(self, store: FolderStore, project_id: int, drafts: Path) -> None:
        self._store = store
        self._project_id = project_id
        self._drafts = drafts
        self._digests: set[str] = set()

    def add(self, chunks: Iterable[bytes]) -> str:
        """Keep the content, and return its SHA-256."""
        sha256, draft = hashlib.sha256(), self._drafts / "draft"
        with self._store._failing_as_unavailable():
            with draft.open("wb") as stream:
                for chunk in chunks:
                    sha256.update(chunk)
                    stream.write(chunk)
            digest = sha256.hexdigest()
            # Content that has been cut short in the store is mended by the next upload of it.
            if self._store.size_of(self._project_id, digest) != draft.stat().st_size:
                draft.rename(self._drafts / digest)
                self._digests.add(digest)
        return digest

    def commit(self) -> None:
        _sync([self._drafts / digest for digest in self._digests])
        folders: set[Path] = set()
        for digest in self._digests:
            target = self._store._path(self._project_id, digest)
            if target.parent not in folders:
                target.parent.mkdir(parents=True, exist_ok=True)
                folders.update(target.parents[:4])
            (self._drafts / digest).rename(target)
        _sync(list(folders))


def _sync(paths: list[Path], threads: int = 8) -> None:
    """Flush side by side, so that the file system can commit many at once."""

    def flush(share: list[Path]) -> None:
        for path in share:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(flush, [paths[start::threads] for start in range(min(threads, len(paths)))]))
