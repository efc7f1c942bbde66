"""The client's side of `jcs cp`: a tar stream out of a session, or into one."""

import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from jcs_client import windows
from jcs_client.errors import BadInput, JcsError
from jcs_client.ignoring import DRAFT_PREFIX
from jcs_common.errors import shown
from jcs_common.formats.archives import CHUNK, END, gathered
from jcs_common.formats.entries import clean_path

if TYPE_CHECKING:
    from jcs_client.sessions import Session

Count = Callable[[int, int], None]  # Takes the bytes that are done, and those that are known of.
OnChanged = Callable[[Path], None]  # Takes a file that was written to while it was read.
# What GNU tar says of things that are usual in a running job.
_CHANGED = b": file changed as we read it"
_HARMLESS = (_CHANGED, b"File removed before we read it", b"socket ignored")
# After these, some files are missing and the others are whole.
_LEFT_OUT = (b"Permission denied", b"Exiting with failure status due to previous errors")
_ERRORS_KEPT, _LONGEST_LINE = 2000, 1 << 14


class _Errors:
    def __init__(self) -> None:
        self._kept = self._rest = b""
        self._has_harmless = self._has_damage = False
        self.changed: list[str] = []

    def add(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_LONGEST_LINE:]
        for line in lines:
            if line.endswith(_CHANGED):
                self.changed.append(os.fsdecode(line.removesuffix(_CHANGED).partition(b": ")[2]))
            if line.endswith(_HARMLESS):
                self._has_harmless = True
            else:
                self._has_damage |= not line.endswith(_LEFT_OUT)
                self._kept = (self._kept + line + b"\n")[:_ERRORS_KEPT]

    def only_left_out(self, exit_code: int | None) -> bool:
        return exit_code in (1, 2) and bool(self._kept) and not self._has_damage

    def check(self, exit_code: int | None) -> None:
        said = (self._kept + self._rest).decode(errors="replace").strip()
        if exit_code and (said or exit_code != 1 or not self._has_harmless):
            raise JcsError(said or f"The copy failed in the job, with the exit code {exit_code}.")


class _Reader:
    def __init__(self, pieces: Iterator[bytes], count: Count) -> None:
        self._pieces, self._count, self._left = pieces, count, memoryview(b"")
        self._at = self.total = 0

    def read(self, size: int, /) -> bytes:
        parts = []
        while size and (piece := self._left or memoryview(next(self._pieces, b""))):
            parts.append(piece[:size])
            self._left, size = piece[size:], size - len(parts[-1])
        self._at += len(data := b"".join(parts))
        self._count(min(self._at, self.total), self.total)
        return data

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, _: int = 0, /) -> None:
        """Only forwards. tarfile's own stream mode would copy every byte several times."""
        while offset > self._at and self.read(min(offset - self._at, CHUNK)):
            pass


def place_for(target: Path, name: str, is_folder_meant: bool) -> Path:
    """Where a copy goes: into `target` if that is a folder, as cp would have it."""
    if target.is_dir():
        return target if name in ("", ".", "..", "~") else target / name
    if is_folder_meant or not target.parent.is_dir():
        raise BadInput(f"There is no folder {target if is_folder_meant else target.parent}.")
    return target


def download(session: "Session", place: Path, count: Count, on_changed: OnChanged) -> None:
    """What arrives is put in its place only once it is all there."""
    if place.exists() and not (place.is_file() or place.is_dir()):
        raise BadInput(f"{place} is neither a file nor a folder.")
    errors, place = _Errors(), Path(os.path.realpath(place))
    pieces = session.output(errors.add)
    session.feed_from([])
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=place if place.is_dir() else place.parent) as scratch:
        try:
            copy = _unpack(_Reader(pieces, count), Path(scratch, "copy"))
        except tarfile.TarError as error:
            any(map(_drop, pieces))
            errors.check(session.exit_code)
            raise JcsError(f"The job sent a damaged archive: {error}.") from None
        any(map(_drop, pieces))
        if not (copy.is_dir() and errors.only_left_out(session.exit_code)):
            errors.check(session.exit_code)
        for new, old in list(_moves(copy, place)):
            new.replace(old)
    for name in errors.changed:
        if not (path := place / name if place.is_dir() else place).is_dir():  # tar says it of folders too.
            on_changed(path)
    errors.check(session.exit_code)


def _drop(_: bytes) -> None:
    pass


def _unpack(reader: _Reader, root: Path) -> Path:
    """Returns the folder, or the one file. Links are made last, so that nothing is written through one."""
    links, is_folder, path = [], False, root
    root.mkdir()
    with tarfile.open(None, "r:", cast(IO[bytes], reader), encoding="utf-8") as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # It would grow with every file.
            is_folder = is_folder or info.isdir()
            (path := _inside(root, info.name)).parent.mkdir(parents=True, exist_ok=True)
            if info.isdir():
                path.mkdir(exist_ok=True)
                path.chmod(path.stat().st_mode & (info.mode | 0o7700))  # A private folder stays private.
            elif info.issym():
                links.append((info.linkname, str(path)))
            elif info.islnk():
                shutil.copy2(_inside(root, info.linkname), path)
            elif info.isreg():
                reader.total += info.size
                with path.open("wb") as file:
                    left = info.size
                    while left and (data := reader.read(min(left, CHUNK))):
                        left -= file.write(data)
                if left:
                    raise tarfile.ReadError("it is cut short")
                path.chmod(info.mode & 0o777 | 0o600)
                os.utime(path, (info.mtime, info.mtime))
    for target, link in links if is_folder else []:
        (windows.make_link if windows.IS_HOST else os.symlink)(target, link)
    return root if is_folder else path


def _inside(root: Path, name: str) -> Path:
    if windows.IS_HOST and (flaw := windows.name_flaw(name)):
        raise BadInput(f"Windows cannot hold {shown(name, 300)}, which {flaw}.")
    return root / clean_path(name)


def _moves(new: Path, place: Path) -> Iterator[tuple[Path, Path]]:
    is_folder, has_folder = (each.is_dir() and not each.is_symlink() for each in (new, place))
    if is_folder and has_folder:
        for each in new.iterdir():
            yield from _moves(each, place / each.name)
    elif has_folder or (is_folder and os.path.lexists(place)):
        raise BadInput(f"A file and a folder cannot replace each other: {place}.")
    else:
        yield new, place


def upload(session: "Session", source: Path, count: Count, on_changed: OnChanged) -> None:
    errors = _Errors()
    session.feed_from(gathered(_archive(Path(os.path.realpath(source)), count, on_changed)))
    errors.check(session.relay(_drop, errors.add))


def _archive(source: Path, count: Count, on_changed: OnChanged) -> Iterator[bytes]:
    """The source as `item`, and then the file `whole`, by which the job knows that nothing is missing."""
    done, total = 0, sum(found.st_size for _, _, found in _walk(source) if stat.S_ISREG(found.st_mode))
    for path, name, found in _walk(source):
        info = tarfile.TarInfo(name)
        info.mode, info.mtime = found.st_mode & 0o777 | 0o200, int(found.st_mtime)
        if windows.is_link(found):
            info.type, info.linkname = tarfile.SYMTYPE, windows.read_link(path)
        elif stat.S_ISDIR(found.st_mode):
            info.type = tarfile.DIRTYPE
        elif stat.S_ISREG(found.st_mode):
            info.size = found.st_size
        else:
            continue
        yield _header(info)
        if left := info.size:
            with path.open("rb") as file:
                while left:
                    if not (data := file.read(min(left, CHUNK))):
                        raise BadInput(f"{path} shrank while it was read.")
                    left, done = left - len(data), done + len(data)
                    count(done, total)
                    yield data
                if os.fstat(file.fileno()).st_mtime_ns != found.st_mtime_ns:
                    on_changed(path)
            yield bytes(-info.size % tarfile.BLOCKSIZE)
    yield _header(tarfile.TarInfo("whole")) + END


def _header(info: tarfile.TarInfo) -> bytes:
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _walk(path: Path, name: str = "item") -> Iterator[tuple[Path, str, os.stat_result]]:
    yield path, name, (found := path.lstat())
    if stat.S_ISDIR(found.st_mode) and not windows.is_link(found):
        for each in sorted(path.iterdir()):
            yield from _walk(each, f"{name}/{each.name}")
