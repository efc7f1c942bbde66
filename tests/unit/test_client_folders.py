import io
import os

import pytest

from jcs_client.errors import BadInput, JcsError
from jcs_client.folders import scan, unpack
from tests.support.files import awkward_tree, read_tree, write_tree


@pytest.fixture
def package(tmp_path):
    return scan(awkward_tree(tmp_path / "source"), 100)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new" / "target"


def pull(package, target, *, overwrite=False, damage=bytes):
    stream = io.BytesIO(damage(b"".join(package.archive())))
    unpack(stream, package.manifest.digest, target, 100, overwrite=overwrite)


def test_awkward_names_links_empty_folders_and_run_bits_survive(package, target):
    pull(package, target)

    assert read_tree(target) == read_tree(package.root)
    assert scan(target, 100).manifest.digest == package.manifest.digest


def test_the_digest_ignores_times_and_permissions_but_not_the_run_bit(package):
    file = package.root / "-dash"
    os.utime(file, (0, 0))
    file.chmod(0o400)
    assert scan(package.root, 100).manifest.digest == package.manifest.digest

    file.chmod(0o500)
    assert scan(package.root, 100).manifest.digest != package.manifest.digest


def test_one_file_is_a_folder_that_holds_it(package, target):
    pull(scan(package.root / "bin/run.sh", 100), target)

    assert read_tree(target) == {"run.sh": (b"#!/bin/sh\necho ran\n", True)}


def test_a_folder_may_be_named_through_a_link(package, tmp_path):
    (tmp_path / "link").symlink_to(package.root)

    assert scan(tmp_path / "link", 100).manifest == package.manifest


@pytest.mark.parametrize(
    ("make", "words"), [(os.mkfifo, "is a device, a pipe"), (lambda path: path.symlink_to("../.."), "is a link to")]
)
def test_what_cannot_be_packed_is_named(package, make, words):
    make(package.root / "bin/odd")

    with pytest.raises(BadInput, match=f"'bin/odd' {words}"):
        scan(package.root, 100)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(BadInput, match="missing: No such file"):
        scan(tmp_path / "missing", 100)


def test_a_folder_with_too_many_files_is_refused(package):
    with pytest.raises(BadInput, match="limited to 5 files"):
        scan(package.root, 5)


def test_a_file_that_grows_after_the_scan_stops_the_upload(package):
    (package.root / "empty-file").write_text("more")

    with pytest.raises(BadInput, match="'empty-file' no longer has its recorded size"):
        list(package.archive())


def test_pulling_again_is_harmless_and_keeps_other_files(package, target):
    pull(package, write_tree(target, {"mine": "kept"}))
    pull(package, target)

    assert read_tree(target) == read_tree(package.root) | {"mine": (b"kept", False)}


@pytest.mark.parametrize(
    ("present", "options", "message"),
    [
        ({"with space": "mine"}, {}, "already exists and differs"),
        ({"bin/link": "mine"}, {}, "already exists and differs"),
        ({"bin": "mine"}, {"overwrite": True}, "in the way of a folder"),
        ({"with space/mine": "mine"}, {"overwrite": True}, "in the way of a file"),
        ({"mine": ""}, {"damage": lambda data: data[:5000]}, "cut short"),
        ({"mine": ""}, {"damage": lambda data: data.replace(b"echo ran", b"echo bad")}, "does not match"),
    ],
)
def test_a_pull_that_fails_changes_nothing(package, target, present, options, message):
    before = read_tree(write_tree(target, present))

    with pytest.raises(JcsError, match=message):
        pull(package, target, **options)

    assert read_tree(target) == before


def test_overwriting_replaces_a_link_and_not_what_it_points_to(package, target, tmp_path):
    write_tree(tmp_path, {"outside": "kept"})
    write_tree(target, {"bin/link": "old"})
    (target / "-dash").symlink_to(tmp_path / "outside")

    pull(package, target, overwrite=True)

    assert read_tree(target) == read_tree(package.root)
    assert (tmp_path / "outside").read_text() == "kept"


def test_a_pull_never_writes_through_a_linked_folder(package, target, tmp_path):
    (tmp_path / "outside").mkdir()
    target.mkdir(parents=True)
    (target / "bin").symlink_to(tmp_path / "outside")

    with pytest.raises(BadInput, match="in the way"):
        pull(package, target, overwrite=True)

    assert read_tree(tmp_path / "outside") == {}
