"""What a folder on this machine holds."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jcs_client import hashing
from jcs_client.errors import BadInput, local_errors
from jcs_client.ignoring import DRAFT_PREFIX, IGNORE_FILE, Ignored
from jcs_client.progress import Counter, OnProgress
from jcs_common.entries import NOT_A_FILE, Entry, Kind, bad_entry, clean_path
from jcs_common.errors import Refusal
from jcs_common.manifest import Manifest


@dataclass(frozen=True)
class LocalPackage:
    root: Path
    manifest: Manifest

    def hash(self, on_progress: OnProgress | None = None) -> str:
        """Reads the files, and returns the digest of the whole."""
        with local_errors():
            hashing.add_hashes(self.root, self.manifest, Counter(on_progress, "reading", self.manifest.size))
            return self.manifest.digest()


def scan(path: Path, max_files: int) -> LocalPackage:
    """A folder, or one file as a folder that holds it. This checks its shape, and reads no content."""
    with local_errors():
        manifest = Manifest(max_files)
        is_folder = stat.S_ISDIR((found := path.stat()).st_mode)
        root = path if is_folder else path.parent
        try:
            for entry in _walk(root) if is_folder else [_entry(root, path.name, found)]:
                manifest.add(entry)
            manifest.check_links()
        except Refusal as refusal:
            advice = f" To leave something out, list it in {root / IGNORE_FILE}." if is_folder else ""
            raise BadInput(f"{refusal}{advice}") from None
        return LocalPackage(root, manifest)


def _walk(root: Path) -> Iterator[Entry]:
    folders, ignored = [""], Ignored(root)
    while folders:
        folder = folders.pop()
        with os.scandir(root / folder) as children:
            for child in children:
                path, is_folder = folder + child.name, child.is_dir(follow_symlinks=False)
                if not (ignored.covers(path, is_folder) or (is_folder and child.name.startswith(DRAFT_PREFIX))):
                    yield _entry(root, path, child.stat(follow_symlinks=False))
                    folders += [f"{path}/"] if is_folder else []


def _entry(root: Path, path: str, found: os.stat_result) -> Entry:
    path = clean_path(path)
    if stat.S_ISDIR(found.st_mode):
        return Entry(path, Kind.FOLDER)
    if stat.S_ISLNK(found.st_mode):
        return Entry(path, Kind.LINK, target=os.readlink(root / path))
    if not stat.S_ISREG(found.st_mode):
        raise bad_entry(path, NOT_A_FILE)
    return Entry(path, Kind.EXECUTABLE if found.st_mode & stat.S_IXUSR else Kind.FILE, found.st_size)
