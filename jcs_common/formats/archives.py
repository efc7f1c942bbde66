"""Packages as tar streams, written and read without holding a file in memory."""

import gzip
import importlib
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Protocol, cast

from typing_extensions import Self

from jcs_common.errors import Invalid, TooLarge
from jcs_common.formats.entries import NOT_A_FILE, Entry, Kind, bad_entry, clean_path
from jcs_common.formats.manifest import Manifest

CHUNK = 1 << 20
END = bytes(2 * tarfile.BLOCKSIZE)
_MAX_HEADER = 1 << 20
_TYPES = {Kind.FOLDER: tarfile.DIRTYPE, Kind.LINK: tarfile.SYMTYPE}
_EXTENDED_HEADERS = (b"x", b"g", b"X", b"L", b"K")
# The module that reads each. Python can be built without the last two, so they are imported when needed.
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", **{b"BZh%d1AY&SY" % n: "bz2" for n in range(1, 10)}}


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class BrokenArchive(Invalid):
    default_code = "broken_archive"


def chunks_of(stream: Readable) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def lines_of(stream: Readable, longest: int) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks_of(stream):
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield from (bytes(pending) + whole + newline).splitlines(keepends=True)
            pending.clear()
        pending += rest
        if len(pending) > longest:
            raise TooLarge(f"A line is limited to {longest:,} bytes.")
    if pending:
        yield bytes(pending)


def member(
    entry: Entry, content: Iterable[bytes] = (), prefix: str = "", mtime: int = 0, *, writable: bool = True
) -> Iterator[bytes]:
    """`END` must follow the last one, to close the archive."""
    size = 0 if entry.target else entry.size
    info = tarfile.TarInfo(prefix + entry.path)
    info.type = _TYPES.get(entry.kind, tarfile.LNKTYPE if entry.target else tarfile.REGTYPE)
    info.mode = (0o444 if entry.kind == Kind.FILE else 0o555) | (0o200 if writable or not entry.has_content else 0)
    info.size, info.mtime, info.linkname = size, mtime, prefix + entry.target if info.islnk() else entry.target
    # GNU's format carries names as raw bytes, whatever the locale of the tar that reads them.
    yield info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    written = 0
    for chunk in content:
        written += len(chunk)
        if written > size:
            break
        yield chunk
    if written != size:
        raise bad_entry(entry.path, f"no longer has its recorded size of {size:,} bytes")
    yield bytes(-written % tarfile.BLOCKSIZE)


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, so that many small files do not mean many small writes."""
    buffer = bytearray()
    for piece in pieces:
        if buffer and len(buffer) + len(piece) > CHUNK:
            yield bytes(buffer)
            buffer.clear()
        if len(piece) >= CHUNK:
            yield piece
        else:
            buffer += piece
    if buffer:
        yield bytes(buffer)


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a stream that stops between two members for a whole archive; this does not."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError) as error:
            raise _broken(error) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header whole.
        if self.type in _EXTENDED_HEADERS and self.size > _MAX_HEADER:
            raise _broken("oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]


class _Peeked:
    """A stream whose first bytes can be looked at, and are still read."""

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self.head = b""
        while len(self.head) < 10 and (more := stream.read(10 - len(self.head))):
            self.head += more

    def read(self, size: int, /) -> bytes:
        data, self.head = self.head[:size], self.head[size:]
        return data + self._stream.read(size - len(data)) if size > len(data) else data


class _Decompressed:
    """Unlike tarfile's own, these readers verify checksums, follow joined streams and bound their memory."""

    def __init__(self, stream: Readable, compression: str) -> None:
        try:
            module = importlib.import_module(compression)
        except ImportError:
            raise Invalid(f"This Python cannot read {compression}. Send the archive plain, or with gzip.") from None
        self._stream: Readable = module.open(stream)
        self._damage = (EOFError, gzip.BadGzipFile, zlib.error, getattr(module, "LZMAError", EOFError))

    def read(self, size: int, /) -> bytes:
        try:
            return self._stream.read(size)
        except self._damage as error:
            raise _broken(error) from None
        except OSError as error:
            if type(error) is OSError and error.errno is None:  # bz2 has no error of its own.
                raise _broken(error) from None
            raise


def _broken(cause: object) -> BrokenArchive:
    return BrokenArchive(f"The tar archive is cut short or damaged: {cause}.")


def read_archive(stream: Readable, manifest: Manifest, keep: Callable[[Entry, Readable], str]) -> None:
    """Read a tar stream into a manifest. `keep` takes each file's content and returns its SHA-256."""
    for entry, content in entries(stream, manifest):
        if content:
            manifest.set_sha256(entry.path, keep(entry, content))


def entries(stream: Readable, manifest: Manifest) -> Iterator[tuple[Entry, Readable | None]]:
    """What a tar stream holds, plain or compressed, each once `manifest` has accepted it. Links are checked last."""
    stream = peeked = _Peeked(stream)
    if compression := next((name for magic, name in _COMPRESSIONS.items() if peeked.head.startswith(magic)), ""):
        stream = _Decompressed(peeked, compression)
    try:
        with tarfile.open(None, "r|", cast(IO[bytes], stream), 1 << 16, tarinfo=_StrictInfo, encoding="utf-8") as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # It would grow with every file.
                if path := clean_path(info.name):
                    manifest.add(entry := _entry(info, path, manifest))
                    yield entry, _Content(tar, info) if info.isreg() else None
                elif not info.isdir():
                    raise bad_entry(info.name, "has no name")
    except tarfile.TarError as error:
        raise _broken(error) from None
    while compression and stream.read(CHUNK):  # The checksum comes after the archive's end.
        pass
    manifest.check_links()


class _Content:
    def __init__(self, tar: tarfile.TarFile, info: tarfile.TarInfo) -> None:
        self._file = cast(Readable, tar.extractfile(info))

    def read(self, size: int, /) -> bytes:
        try:
            return self._file.read(size)
        except tarfile.TarError as error:
            raise _broken(error) from None


def _entry(info: tarfile.TarInfo, path: str, manifest: Manifest) -> Entry:
    if info.isdir():
        return Entry(path, Kind.FOLDER)
    if info.issym():
        return Entry(path, Kind.LINK, target=info.linkname)
    if info.islnk():
        original = manifest.get(clean_path(info.linkname))
        if original is None or original.kind == Kind.FOLDER:
            raise bad_entry(path, "is a hard link to nothing in the folder")
        return original._replace(path=path, target=original.target or original.path)
    if not info.isreg():
        raise bad_entry(path, NOT_A_FILE)
    if not 0 <= info.size < 1 << 62:
        raise _broken("impossible size")
    return Entry(path, Kind.EXECUTABLE if info.mode & 0o100 else Kind.FILE, info.size)
