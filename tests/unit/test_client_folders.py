import os

import pytest

from jcs_client.errors import BadInput
from jcs_client.folders import scan
from tests.support.files import awkward_tree, read_tree, write_tree
from tests.unit.packed import Packed, hashed


@pytest.fixture
def source(tmp_path):
    return awkward_tree(tmp_path / "source")


def test_the_digest_ignores_times_and_permissions_but_not_the_run_bit(source):
    before, file = scan(source, 100).hash(), source / "-dash"
    os.utime(file, (0, 0))
    file.chmod(0o400)
    assert scan(source, 100).hash() == before

    file.chmod(0o500)
    assert scan(source, 100).hash() != before


def test_one_file_is_a_folder_that_holds_it(source, tmp_path):
    Packed(source / "bin/run.sh").pull(tmp_path / "target")

    assert read_tree(tmp_path / "target") == {"run.sh": (b"#!/bin/sh\necho ran\n", True)}


def test_a_folder_may_be_named_through_a_link(source, tmp_path):
    (tmp_path / "link").symlink_to(source)

    assert list(hashed(tmp_path / "link")) == list(hashed(source))


@pytest.mark.parametrize(
    ("make", "words"), [(os.mkfifo, "is a device, a pipe"), (lambda path: path.symlink_to("../.."), "is a link to")]
)
def test_what_cannot_be_packed_is_named_with_a_way_to_leave_it_out(source, make, words):
    make(source / "bin/odd")

    with pytest.raises(BadInput, match=f"'bin/odd' {words}.* list it in {source}/.jcsignore"):
        scan(source, 100)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(BadInput, match="missing: No such file"):
        scan(tmp_path / "missing", 100)


def test_a_folder_with_too_many_files_is_refused(source):
    with pytest.raises(BadInput, match="limited to 5 files"):
        scan(source, 5)


@pytest.mark.parametrize(("name", "content"), [("empty-file", "more"), ("-dash", "")])
def test_a_file_that_changes_size_after_the_scan_stops_the_upload(source, name, content):
    local = scan(source, 100)
    (source / name).write_text(content)

    with pytest.raises(BadInput, match=f"{name} changed while it was being read"):
        local.hash()


def test_what_an_unfinished_pull_left_is_not_part_of_the_folder(source):
    before = scan(source, 100).hash()
    write_tree(source, {".jcs-pull-0123/part": "x", "bin/.jcs-pull-4567/part": "x"})

    assert scan(source, 100).hash() == before
