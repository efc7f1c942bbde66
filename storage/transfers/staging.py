"""Makes a copy on a cluster. It goes in batches, each verified there, so that a transfer that dies can resume."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import IO

from clusters.errors import Busy, ScriptFailed
from clusters.models import Cluster
from jcs_common.formats import archives
from jcs_common.formats.entries import Entry, Kind, Located, raw
from jcs_common.formats.limits import MIB
from jcs_common.formats.packing import Background, Piece
from jcs_common.formats.quantities import describe_size
from storage import cache
from storage.models import Copy, Tree
from storage.sizes import Outgrown, SizeClass, class_of
from storage.sources import Files, Source, layout_of, source_of
from storage.stores.base import scratch_file
from storage.stores.s3 import MARKER
from storage.transfers.direct import Direct
from storage.transfers.meter import Meter
from storage.transfers.relaying import relayed
from storage.transfers.remote import Draft, Remote, timeout_for
from storage.trees import new_manifest

# A change to these needs a new _BATCHING, or a resumed transfer would skip the wrong files.
BATCH_SIZE, BATCH_FILES, _BATCHING = 256 << 20, 10_000, "1"
_AT_ONCE = 2  # One batch can be verified while the other is sent.


def stage(cluster: Cluster, remote: Remote, copy: Copy, meter: Meter, size: SizeClass) -> None:
    """Make sure that the cluster has a whole, verified, read-only copy."""
    tree = copy.tree
    assert tree
    entries = tree.file_count + tree.folder_count
    if copy.parts:
        if Draft(remote, copy.key).link(copy.parts, entries):
            return
        Copy.objects.filter(pk=copy.pk).update(parts={})
    draft = draft_for(remote, copy.key, tree)
    if not draft.begin():
        return
    if class_of(tree.size, entries) > size:  # The copy was expected to exist, so it was classed as small.
        raise Outgrown
    draft.publish(fill(cluster, draft, tree, meter))


def draft_for(remote: Remote, key: str, tree: Tree) -> Draft:
    return Draft(remote, key, f"{_BATCHING}-{tree.layout.digest[:16]}" if tree.layout else "")


def fill(cluster: Cluster, draft: Draft, tree: Tree, meter: Meter) -> int:
    """Send what a draft that has begun still lacks. Returns the number of entries that it must have."""
    _make_room(cluster, draft, tree)
    if tree.cluster_id:
        with closing(relayed(tree, manifest := new_manifest())) as files:
            _push(draft, 0, files, timeout_for(tree.size, tree.file_count), meter)
        return manifest.file_count + manifest.folder_count
    _send_batches(cluster, draft, tree, meter)
    return tree.file_count + tree.folder_count


def _make_room(cluster: Cluster, draft: Draft, tree: Tree) -> None:
    if not cache.make_room(cluster, draft.disk, needed := max(tree.size - draft.taken_over, 0)):
        free, size = describe_size(draft.disk.free), describe_size(needed)
        raise ScriptFailed(f"No space left on the workdir's disk: it needs {size}, and {free} are free.")
    cache.remove_evicted(cluster)
    if (needed > draft.disk.free or cluster.cache_size is not None) and cache.is_evicting(cluster):
        raise Busy("Older copies are being removed to make room.")


def _send_batches(cluster: Cluster, draft: Draft, tree: Tree, meter: Meter) -> None:
    source = source_of(tree)
    direct = Direct.find(cluster, draft.remote, source.objects, _sample(tree))
    meter.is_direct = direct is not None
    with layout_of(tree) as layout, Background(_AT_ONCE) as background:
        for number, rows in enumerate(_batches(source.complete(layout))):
            if number in draft.done:
                meter.skip(_size(rows))
            elif rows[0][0].size > BATCH_SIZE:
                background.start(partial(_send_large_file, draft, number, rows[0], source, meter, direct))
            elif direct:
                background.start(partial(direct.fetch, draft, number, rows, source, meter))
            else:
                background.start(partial(_push_rows, draft, number, rows, source, meter))


def _sample(tree: Tree) -> str:
    if not tree.source:
        return MARKER
    with layout_of(tree) as layout:
        return next((entry.path for entry, _ in layout if entry.size), MARKER)


def _batches(rows: Iterable[Located]) -> Iterator[list[Located]]:
    batch: list[Located] = []
    size = 0
    for row in rows:
        if batch and (size + row[0].size > BATCH_SIZE or len(batch) == BATCH_FILES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row[0].size
    if batch:
        yield batch


def _size(rows: Iterable[Located]) -> int:
    return sum(entry.size for entry, _ in rows)


def _push_rows(draft: Draft, number: int, rows: list[Located], source: Source, meter: Meter) -> None:
    _push(draft, number, source.files(rows), timeout_for(_size(rows), len(rows)), meter)


def _send_large_file(
    draft: Draft, number: int, row: Located, source: Source, meter: Meter, direct: Direct | None
) -> None:
    """It is a batch of its own, and goes on from where an earlier transfer died."""
    entry, offset = row[0], draft.resume_offset(row[0].path)
    arrived, rest = _split(row[1], offset)
    meter.skip(offset)
    if direct:
        direct.fetch(draft, number, [(entry, rest)], source, meter, offset)
        return

    def read(pieces: Sequence[Piece]) -> Iterator[bytes]:
        return (chunk for _, chunks in source.files([(entry, pieces)]) for chunk in chunks)

    found, chunks = hashlib.sha256(), meter.counting(read(rest))
    if not entry.sha256:  # An object in a registered bucket has no recorded SHA-256.
        for chunk in read(arrived):
            found.update(chunk)
        chunks = _hashing(chunks, found)
    path, timeout = f"data/{entry.path}", timeout_for(entry.size)
    write = ["write_from", path, str(offset // MIB), "a-x" if entry.kind == Kind.FILE else "+x"]
    draft.remote.shell.feed(draft.script(shlex.join(write)), chunks, timeout)
    finish = ["finish_file", entry.sha256 or found.hexdigest(), path]
    draft.remote.shell.run(draft.batch_script(number, shlex.join(finish)), timeout)


def _split(pieces: Sequence[Piece], offset: int) -> tuple[list[Piece], list[Piece]]:
    """The pieces of a file before this offset, and from it on."""
    before, after = [], []
    for blob, start, length in pieces:
        cut = min(offset, length)
        before += [(blob, start, cut)] if cut else []
        after += [(blob, start + cut, length - cut)] if cut < length else []
        offset -= cut
    return before, after


def _push(draft: Draft, number: int, files: Files, timeout: float, meter: Meter) -> None:
    archive = archives.gathered(chain(_members(files, number, meter), [archives.END]))
    draft.remote.shell.feed(draft.batch_script(number, "unpack"), archive, timeout)


def _members(files: Files, number: int, meter: Meter) -> Iterator[bytes]:
    with scratch_file() as sums, scratch_file() as checks:
        for entry, chunks in files:
            sha256, chunks = entry.sha256, meter.counting(chunks)
            if sha256 or entry.target or not entry.has_content:
                yield from archives.member(entry, chunks, "data/", writable=False)
            else:
                found = hashlib.sha256()
                yield from archives.member(entry, _hashing(chunks, found), "data/", writable=False)
                sha256 = found.hexdigest()
            if sha256 and ("\\" in entry.path or "\n" in entry.path or "\r" in entry.path):
                # Versions of sha256sum disagree on how to escape these characters in a checksum list.
                checks.write(raw(f"check {sha256} {shlex.quote('data/' + entry.path)}\n"))
            elif sha256:
                sums.write(raw(f"{sha256}  data/{entry.path}\n"))
        yield from _as_member(f"sums.{number}", sums)
        checks.write(b":\n")
        yield from _as_member(f"checks.{number}", checks)


def _hashing(chunks: Iterable[bytes], sha256: "hashlib._Hash") -> Iterator[bytes]:
    for chunk in chunks:
        sha256.update(chunk)
        yield chunk


def _as_member(name: str, file: IO[bytes]) -> Iterator[bytes]:
    size = file.tell()
    file.seek(0)
    return archives.member(Entry(name, Kind.FILE, size), archives.chunks_of(file))
