"""A folder is saved while it may be in use, and made again elsewhere."""

import os
from pathlib import Path

import pytest

from accounts.models import Project
from storage import garbage, packages
from storage.archiving import _files
from storage.models import Upload
from storage.sizes import MOST_BYTES, Outgrown, SizeClass
from storage.transfers import snapshots
from storage.transfers.meter import Meter
from storage.transfers.remote import Remote
from tests.integration.data.helpers import THREE_BLOBS
from tests.integration.harness import cluster
from tests.support.files import awkward_tree, read_tree, write_tree


class Meddler(Meter):
    """Does something once the first bytes have been read, as the job's program might."""

    def __init__(self, action=lambda: None):
        super().__init__("local", "out")
        self._action = action

    def skip(self, size):
        super().skip(size)
        self._action, action = (lambda: None), self._action
        action()


def take(folder, base=None, meter=None, size=SizeClass.LARGE):
    project = Project.objects.get()
    upload = Upload.objects.create(project=project, store=packages.store_for(project))
    return snapshots.take(cluster(), Remote(cluster().connect()), str(folder), upload, base, meter or Meddler(), size)


def restore(snapshot, name="again"):
    folder = Path(cluster().workdir, "checkpoints", name)
    stats = snapshots.restore(cluster(), Remote(cluster().connect()), snapshot, str(folder), Meddler())
    return folder, snapshots.Snapshot(snapshot.tree, stats)


def times_and_modes(folder):
    return {path.relative_to(folder): (path.lstat().st_mtime_ns, path.lstat().st_mode) for path in folder.rglob("*")}


def test_a_folder_comes_back_with_its_names_times_modes_and_links(store, tmp_path):
    folder = awkward_tree(tmp_path / "kept-1")
    (folder / "outside").symlink_to("/etc/hostname")
    (folder / "bin/latest").symlink_to(folder / "empty/folder")
    (folder / "it's").chmod(0o600)
    for number, path in enumerate(folder.rglob("*")):
        os.utime(path, ns=(0, 10**18 + number), follow_symlinks=False)
    expected = read_tree(folder) | {"bin/latest": "../empty/folder"}, times_and_modes(folder)
    os.mkfifo(folder / "pipe")

    snapshot = take(folder)
    again, _ = restore(snapshot)

    assert (read_tree(again), times_and_modes(again)) == expected
    assert {entry.path for entry, _ in _files(snapshot.tree)} == expected[0].keys() - {"outside"}


def test_only_what_changed_is_read_even_after_a_restore(store, tmp_path):
    folder, base = restore(take(write_tree(tmp_path / "kept", {"weights": THREE_BLOBS, "step": "1", "old": "x"})))
    assert take(folder, base) is base
    before = (folder / "step").stat()
    write_tree(folder, {"step": "2"})
    os.utime(folder / "step", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "old").unlink()

    snapshot = take(folder, base, meter := Meddler(), SizeClass.SMALL)
    Upload.objects.exclude(tree=snapshot.tree).delete()
    garbage.collect_garbage()

    assert (meter.done, read_tree(restore(snapshot, "third")[0])) == (1, read_tree(folder))


@pytest.mark.parametrize(
    "meddle",
    [
        lambda folder: write_tree(folder, {"step-1/a": "new"}),
        lambda folder: write_tree(folder, {"step-1/b": "longer"}),
        lambda folder: os.truncate(folder / "step-1/b", 0),
        lambda folder: (folder / "step-1/a").unlink(),
        lambda folder: (folder / "step-1").rename(folder / "gone"),
    ],
    ids=["rewritten", "grown", "cut", "removed", "renamed"],
)
def test_a_copy_is_not_kept_if_a_file_changes_meanwhile(scheduler, tmp_path, meddle):
    folder = write_tree(tmp_path / "kept", {"step-1/a": "old", "step-1/b": "old"})

    with pytest.raises(snapshots.Changed, match="step-1"):
        take(folder, meter=Meddler(lambda: meddle(folder)))


def test_a_file_that_is_added_meanwhile_waits_for_the_next_copy(scheduler, tmp_path):
    folder = write_tree(tmp_path / "kept", {"step-1/a": "old"})

    snapshot = take(folder, meter=Meddler(lambda: write_tree(folder, {"step-2.tmp/a": "half"})))

    assert snapshot.stats.keys() == {"step-1", "step-1/a"}


def test_a_late_restore_leaves_the_folder_as_the_job_has_made_it(scheduler, tmp_path):
    snapshot = take(write_tree(tmp_path / "kept", {"step": "1"}))
    folder = Path(cluster().workdir, "checkpoints/again")
    meter = Meddler(lambda: write_tree(folder, {"step": "2"}))

    snapshots.restore(cluster(), Remote(cluster().connect()), snapshot, str(folder), meter)

    assert read_tree(folder) == {"step": (b"2", False)}


def test_a_large_change_is_left_to_a_larger_class(scheduler, tmp_path):
    with pytest.raises(Outgrown):
        take(write_tree(tmp_path / "kept", {"weights": bytes(MOST_BYTES[SizeClass.SMALL] + 1)}), size=SizeClass.SMALL)
