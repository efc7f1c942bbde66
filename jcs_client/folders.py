"""Folders on this machine, to and from package archives."""

import filecmp
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from jcs_client.errors import BadInput, JcsError, local_errors
from jcs_common import archives
from jcs_common.manifest import Entry, Kind, Manifest, ManifestBuilder, bad_entry, clean_path


@dataclass(frozen=True)
class LocalPackage:
    root: Path
    manifest: Manifest

    def archive(self) -> Iterator[bytes]:
        with local_errors():
            members = archives.members(self.manifest, lambda entry: (self.root / entry.path).open("rb"))
            yield from archives.gathered(chain(members, [archives.END]))


def scan(path: Path, max_files: int) -> LocalPackage:
    """A folder, or one file as a folder that holds it. Its shape is checked before any content is read."""
    with local_errors():
        builder = ManifestBuilder(max_files)
        is_folder = stat.S_ISDIR((found := path.stat()).st_mode)
        root = path if is_folder else path.parent
        for entry in _walk(root) if is_folder else [_entry(root, path.name, found)]:
            builder.add(entry)
        hashed = (_hashed(root, entry) if entry.has_content else entry for entry in builder.finish().entries)
        return LocalPackage(root, Manifest(tuple(hashed)))


def _walk(root: Path) -> Iterator[Entry]:
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(root / folder) as children:
            for child in children:
                entry = _entry(root, folder + child.name, child.stat(follow_symlinks=False))
                yield entry
                if entry.kind == Kind.FOLDER:
                    folders.append(f"{entry.path}/")


def _entry(root: Path, path: str, found: os.stat_result) -> Entry:
    path = clean_path(path)
    if stat.S_ISDIR(found.st_mode):
        return Entry(path, Kind.FOLDER)
    if stat.S_ISLNK(found.st_mode):
        return Entry(path, Kind.LINK, target=os.readlink(root / path))
    if not stat.S_ISREG(found.st_mode):
        raise bad_entry(path, "is a device, a pipe or a socket")
    return Entry(path, Kind.EXECUTABLE if found.st_mode & stat.S_IXUSR else Kind.FILE, found.st_size)


def _hashed(root: Path, entry: Entry) -> Entry:
    with (root / entry.path).open("rb") as stream:
        return replace(entry, sha256=hashlib.file_digest(stream, "sha256").hexdigest())


def unpack(stream: archives.Readable, digest: str, target: Path, max_files: int, *, overwrite: bool) -> None:
    """Nothing in `target` changes until all has arrived, matches `digest`, and clashes with nothing there."""
    with local_errors():
        target.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".jcs-pull-", dir=target))
        try:
            files: dict[str, Path] = {}

            def keep(entry: Entry, chunks: Iterator[bytes]) -> str:
                files[entry.path] = draft / str(len(files))
                return _write(files[entry.path], chunks, 0o777 if entry.kind == Kind.EXECUTABLE else 0o666)

            manifest = archives.read_archive(stream, keep, max_files)
            if manifest.digest != digest:
                raise JcsError("What arrived does not match the package's SHA-256. Its store may be damaged.")
            for entry in manifest.entries:
                _check_room(entry, target / entry.path, files, overwrite)
            for entry in manifest.entries:
                _put(entry, target / entry.path, files)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write(file: Path, chunks: Iterator[bytes], mode: int) -> str:
    sha256 = hashlib.sha256()
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
        for chunk in chunks:
            sha256.update(chunk)
            stream.write(chunk)
    return sha256.hexdigest()


def _check_room(entry: Entry, path: Path, files: dict[str, Path], overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if (entry.kind == Kind.FOLDER) != stat.S_ISDIR(path.lstat().st_mode):
        raise BadInput(f"{path} is in the way of a {entry.kind} in the package. Move it, or pull to another folder.")
    if entry.kind == Kind.FOLDER or overwrite:
        return
    if entry.kind == Kind.LINK:
        is_same = path.is_symlink() and os.readlink(path) == entry.target
    else:
        is_same = not path.is_symlink() and filecmp.cmp(path, files[entry.path], shallow=False)
    if not is_same:
        raise BadInput(f"{path} already exists and differs. Pull to another folder, or use --overwrite.")


def _put(entry: Entry, path: Path, files: dict[str, Path]) -> None:
    if entry.kind == Kind.FOLDER:
        path.mkdir(exist_ok=True)
    elif entry.kind == Kind.LINK:
        path.unlink(missing_ok=True)
        path.symlink_to(entry.target)
    else:
        files[entry.path].replace(path)
