"""Saves a folder that may be in use to a store, and makes it again on any cluster, with its times and modes."""

import os
import posixpath
import shlex
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from django.conf import settings

from clusters.errors import ScriptFailed
from clusters.models import Cluster
from jcs_common.errors import Invalid, TooLarge, shown
from jcs_common.formats.entries import Entry, Kind, clean_path
from jcs_common.formats.manifest import Manifest
from storage import trees, uploads
from storage.models import Tree, Upload
from storage.sizes import MOST_ENTRIES, Outgrown, SizeClass, class_of
from storage.sources import layout_of
from storage.transfers import staging
from storage.transfers.direct import Direct
from storage.transfers.meter import Meter
from storage.transfers.remote import Remote, timeout_for
from storage.transfers.stats import Stats, first_change, read_stats, time_resolution

_ARGUMENTS = 100  # Of one command.
# BusyBox's touch takes only whole seconds.
_SET_TIME = 'set_time() { at=$1; shift; touch -chd "@$at" "$@" 2>/dev/null || touch -chd "@${at%.*}" "$@"; }'


class Changed(Exception):
    """The folder changed while it was being read, so the copy may be torn."""


@dataclass(frozen=True)
class Snapshot:
    tree: Tree
    stats: Stats  # What a tree leaves out: times, modes, and links that lead outside.


def take(
    cluster: Cluster, remote: Remote, folder: str, upload: Upload, base: Snapshot | None, meter: Meter, size: SizeClass
) -> Snapshot | None:
    """None if the folder is missing or empty, and `base` if it is unchanged. Only files that differ are read."""
    if not (before := _stats_within(remote, folder, size)):
        return None
    if base and before == base.stats:
        return base
    manifest = trees.new_manifest()
    uploads.build_on(upload, [Tree.objects.filter(pk=base.tree.pk)] if base else [])
    if base and upload.tree:
        _add_unchanged(manifest, base, before)
    files = sorted(path for path, each in before.items() if stat.S_ISREG(each.mode) and not manifest.get(path))
    total = sum(before[path].size for path in files)
    if class_of(total, len(before)) > size:
        raise Outgrown(total)
    # After this pause, any write gives its file a later time than the one that was listed.
    time.sleep(time_resolution(before))
    try:
        timeout = timeout_for(total, len(files)) + 3600
        if files and (direct := Direct.find(cluster, remote, upload.store.connect())):
            meter.is_direct = True
            direct.send_into(manifest, folder, upload, timeout, meter, files)
        elif files:
            _read_files(remote, folder, {path: before[path] for path in files}, upload, manifest, meter, timeout)
    except (ScriptFailed, EOFError):
        _require_unchanged(remote, folder, before)
        raise
    _require_unchanged(remote, folder, before)
    for entry in _folders_and_links(before):
        manifest.add(entry)
    return Snapshot(uploads.seal(upload, manifest, [upload.tree] if upload.tree else []), before)


def _stats_within(remote: Remote, folder: str, size: SizeClass, *, is_strict: bool = True) -> Stats:
    limit = settings.JCS_LIMITS.package_files
    if (stats := read_stats(remote, folder, MOST_ENTRIES.get(size, 2 * limit), is_strict=is_strict)) is None:
        raise Outgrown if size in MOST_ENTRIES else TooLarge(f"It is limited to {limit:,} files.")
    return stats


def _require_unchanged(remote: Remote, folder: str, before: Stats) -> None:
    if path := first_change(before, _stats_within(remote, folder, SizeClass.LARGE, is_strict=False)):
        raise Changed(f"{shown(path, 200)} changed while it was being copied.")


def _add_unchanged(manifest: Manifest, base: Snapshot, stats: Stats) -> None:
    with layout_of(base.tree) as layout:
        for entry, pieces in layout:
            if entry.has_content and entry.path in stats and stats[entry.path] == base.stats.get(entry.path):
                manifest.add(entry)
                if pieces:
                    manifest.locate(entry.sha256, pieces)


def _read_files(
    remote: Remote, folder: str, files: Stats, upload: Upload, manifest: Manifest, meter: Meter, timeout: float
) -> None:
    """The files come end to end. If one has another size by now, the second listing shows that."""

    def read(length: int) -> bytes:
        meter.advance(length)
        return call.read(length) if length else b""

    script = f"{{\n{remote.workdir.enter()}cd -- {shlex.quote(folder)} || exit\n{_for_all('cat', files)}}} </dev/null\n"
    with uploads.packing(upload, manifest) as packer, remote.shell.converse("exec sh -s", timeout) as call:
        call.channel.write(os.fsencode(script))
        call.channel.end_input()
        for path, each in files.items():
            kind = Kind.EXECUTABLE if each.mode & stat.S_IXUSR else Kind.FILE
            manifest.add(Entry(clean_path(path), kind, each.size, packer.add(read, each.size)))
        if call.read(1):
            raise ScriptFailed("A file is longer than it was listed.")


def _folders_and_links(stats: Stats) -> Iterator[Entry]:
    """Without the links that a package cannot have."""
    yield from (Entry(clean_path(path), Kind.FOLDER) for path, each in stats.items() if stat.S_ISDIR(each.mode))
    links = trees.new_manifest()
    for path, each in stats.items():
        leads_to = posixpath.normpath(posixpath.join(posixpath.dirname(path), each.target))
        if each.target and leads_to.partition("/")[0] not in ("", ".."):
            links.add(Entry(clean_path(path), Kind.LINK, target=each.target))
    try:
        links.check_links()
    except Invalid:
        return
    yield from links.links()


def has_entries(remote: Remote, folder: str) -> bool:
    return "yes" in remote.ask(f'[ -z "$(ls -A {shlex.quote(folder + "/")} 2>/dev/null | head -n 1)" ] || echo yes')


def restore(cluster: Cluster, remote: Remote, snapshot: Snapshot, folder: str, meter: Meter) -> Stats:
    """The folder appears by a rename, and is never replaced. Returns its stats, for the next `take`."""
    if not has_entries(remote, folder):
        parent, name = posixpath.split(folder)
        draft = staging.draft_for(remote, name, snapshot.tree)
        draft.begin()
        staging.fill(cluster, draft, snapshot.tree, meter)
        draft.move_to(parent, "".join(_finishing(snapshot.stats)), len(snapshot.stats))
    return _stats_within(remote, folder, SizeClass.LARGE)


def _finishing(stats: Stats) -> Iterator[str]:
    """Script lines that give a staged tree what it lacks. Times come last, since a new link changes its folder's."""
    by_mode: dict[int, list[str]] = {}
    by_time: dict[str, list[str]] = {}
    for path, each in stats.items():
        by_time.setdefault(each.modified, []).append(path)
        if each.target:
            link = shlex.quote(f"./{path}")
            yield f"rm -f {link} && ln -s -- {shlex.quote(each.target)} {link} || exit\n"
        else:
            by_mode.setdefault(each.mode & 0o777 | (0o700 if stat.S_ISDIR(each.mode) else 0), []).append(path)
    yield from (_for_all(f"chmod {mode:o}", paths) for mode, paths in by_mode.items())
    yield f"{_SET_TIME}\n"
    yield from (_for_all(f"set_time {modified}", paths) for modified, paths in by_time.items())


def _for_all(command: str, paths: Iterable[str]) -> str:
    rest = (f"./{path}" for path in paths)
    groups: Iterator[Sequence[str]] = iter(lambda: list(islice(rest, _ARGUMENTS)), [])
    return "".join(f"{command} {shlex.join(group)} || exit\n" for group in groups)
