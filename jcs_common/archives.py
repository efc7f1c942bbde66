"""Packages as tar streams, written and read without holding a file in memory."""

import gzip
import importlib
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import IO, Any, Protocol, Self, cast

from jcs_common.errors import Invalid
from jcs_common.manifest import Entry, Kind, Manifest, ManifestBuilder, bad_entry, clean_path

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


def member(entry: Entry, content: Iterable[bytes] = (), prefix: str = "", mtime: int = 0) -> Iterator[bytes]:
    info = tarfile.TarInfo(prefix + entry.path)
    info.type = _TYPES.get(entry.kind, tarfile.REGTYPE)
    info.mode = 0o644 if entry.kind == Kind.FILE else 0o755
    info.size, info.linkname, info.mtime = entry.size, entry.target, mtime
    # GNU headers carry names as raw bytes, whatever the locale of the tar that reads them.
    yield info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    written = 0
    for chunk in content:
        written += len(chunk)
        if written > entry.size:
            break
        yield chunk
    if written != entry.size:
        raise bad_entry(entry.path, f"no longer has its recorded size of {entry.size:,} bytes")
    yield bytes(-written % tarfile.BLOCKSIZE)


def members(
    manifest: Manifest,
    open_content: Callable[[Entry], AbstractContextManager[Readable]],
    prefix: str = "",
    mtime: int = 0,
) -> Iterator[bytes]:
    """Every entry of a manifest. `END` must follow to close the archive."""
    for entry in manifest.entries:
        if entry.has_content:
            with open_content(entry) as stream:
                yield from member(entry, chunks_of(stream), prefix, mtime)
        else:
            yield from member(entry, (), prefix, mtime)


def gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, so that many small files do not mean many small writes."""
    buffer = bytearray()
    for piece in pieces:
        buffer += piece
        if len(buffer) >= CHUNK:
            yield bytes(buffer)
            buffer.clear()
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


def read_archive(stream: Readable, keep: Callable[[Entry, Iterator[bytes]], str], max_files: int) -> Manifest:
    """Read a tar stream, plain or compressed. `keep` takes each file's content and returns its SHA-256."""
    builder = ManifestBuilder(max_files)
    stream = peeked = _Peeked(stream)
    if compression := next((name for magic, name in _COMPRESSIONS.items() if peeked.head.startswith(magic)), ""):
        stream = _Decompressed(peeked, compression)
    try:
        with tarfile.open(None, "r|", cast(IO[bytes], stream), 1 << 16, tarinfo=_StrictInfo, encoding="utf-8") as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # It would grow with every file.
                if path := clean_path(info.name):
                    builder.add(_entry(tar, info, path, builder, keep))
                elif not info.isdir():
                    raise bad_entry(info.name, "has no name")
    except tarfile.TarError as error:
        raise _broken(error) from None
    while compression and stream.read(CHUNK):  # The checksum comes after the archive's end.
        pass
    return builder.finish()


def _entry(
    tar: tarfile.TarFile,
    info: tarfile.TarInfo,
    path: str,
    builder: ManifestBuilder,
    keep: Callable[[Entry, Iterator[bytes]], str],
) -> Entry:
    if info.isdir():
        return Entry(path, Kind.FOLDER)
    if info.issym():
        return Entry(path, Kind.LINK, target=info.linkname)
    if info.islnk():
        original = builder.entries.get(clean_path(info.linkname))
        if original is None or original.kind == Kind.FOLDER:
            raise bad_entry(path, "is a hard link to nothing in the folder")
        return replace(original, path=path)
    if not info.isreg():
        raise bad_entry(path, "is a device, a pipe or a socket")
    if info.size < 0:
        raise _broken("negative size")
    entry = Entry(path, Kind.EXECUTABLE if info.mode & 0o100 else Kind.FILE, info.size)
    return replace(entry, sha256=keep(entry, chunks_of(cast(Readable, tar.extractfile(info)))))
