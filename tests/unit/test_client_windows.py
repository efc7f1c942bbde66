"""The client's rules for Windows, switched on here. Windows' own calls are not run."""

import os
from pathlib import Path

import pytest

from jcs_client import BadInput, inputs, local_names, windows
from jcs_client.folders import scan
from jcs_client.uploads import Uploads
from tests.support.files import read_tree, write_tree
from tests.support.repositories import git, repository
from tests.unit.packed import Packed


@pytest.fixture
def on_windows(monkeypatch):
    return lambda: monkeypatch.setattr(windows, "IS_HOST", True)


def test_a_backslash_makes_a_path_on_windows_and_a_drive_does_everywhere(on_windows):
    def paths():
        task = {"inputs": {"a": r"C:\data", "b": r".\src", "c": r"data\train", "d": r"\\host\share", "e": "C:3"}}
        return [each.name for each in inputs.path_inputs(task, Path())]

    assert paths() == ["a", "b"]
    on_windows()
    assert paths() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("by_git", [True, False])
def test_run_bits_and_links_come_from_gits_index_else_from_the_first_line(by_git, on_windows, tmp_path):
    top = repository(tmp_path, {"sub/tool": "binary", "sub/new.sh": "#!/bin/sh", "sub/x.bat": "", "sub/link": "tool"})
    git(top, "update-index", "--chmod=+x", "sub/tool")
    git(top, "update-index", "--cacheinfo", f"120000,{git(top, 'hash-object', 'sub/link')},sub/link")
    write_tree(top, {"sub/untracked": "#!/bin/sh"})
    (top / "sub/x.bat").chmod(0o755)  # As Windows reports it.
    on_windows()

    assert {each.path: each.target or each.kind for each in scan(top / "sub", 100, by_git=by_git).manifest} == {
        **dict.fromkeys(["tool", "new.sh", "untracked"], "executable"),
        "x.bat": "file",
        "link": "tool",
    }


@pytest.mark.parametrize(
    "name", ["..\\up", "C:x", "at 12:00", "what?", "aux.py", "a/NUL/b", "dot.", "space /a", os.fsdecode(b"\xff")]
)
def test_a_name_that_windows_cannot_hold_stops_a_pull_until_it_is_ignored(name, on_windows, tmp_path):
    package, target = Packed(write_tree(tmp_path / "source", {name: "", "auxiliary.py": "1"})), tmp_path / "target"
    on_windows()

    with pytest.raises(BadInput, match=r"cannot hold .* list it in .*\.jcsignore"):
        package.pull(target)
    assert not target.exists()
    package.pull(write_tree(target, {".jcsignore": "*\n!auxiliary.py"}))
    assert read_tree(target).keys() == {".jcsignore", "auxiliary.py"}


@pytest.mark.parametrize("names", [("d/A", "d/Z/z", "d/a"), ("caf\u00e9/a", "cafe\u0301/b")])
def test_names_that_differ_only_in_case_or_accents_need_a_file_system_that_sees_it(names, tmp_path, monkeypatch):
    package = Packed(write_tree(tmp_path / "source", dict.fromkeys(names, "")))
    package.pull(tmp_path / "exact")
    assert read_tree(tmp_path / "exact") == read_tree(package.root)

    monkeypatch.setattr(local_names, "_are_one_name", lambda *_: True)
    with pytest.raises(BadInput, match=r"would replace .* does not tell their names apart"):
        package.pull(tmp_path / "folding")


def test_without_the_right_to_make_links_each_becomes_a_file_and_a_second_pull_agrees(
    on_windows, tmp_path, monkeypatch
):
    def refuse(*_):
        raise PermissionError

    (write_tree(tmp_path / "source", {"runs/1": "weights"}) / "latest").symlink_to("runs/1")
    package = Packed(tmp_path / "source")
    on_windows()
    monkeypatch.setattr(os, "symlink", refuse)

    package.pull(tmp_path / "target")
    package.pull(tmp_path / "target")

    assert (read_tree(tmp_path / "target")["latest"], package.fetched) == ((b"runs/1", False), [])


def test_shell_scripts_with_crlf_give_a_warning(tmp_path):
    crlf = "#!/bin/sh\r\ntrue\r\n"
    write_tree(tmp_path, {"a.sh": "true\r\n", "run": crlf, "train.py": crlf, "notes": crlf, "good.sh": "true\n"})
    for name in ("run", "train.py"):
        (tmp_path / name).chmod(0o755)

    [warning] = Uploads(list(inputs.path_inputs({"inputs": {"code": "."}}, tmp_path)), 100).warnings()

    assert warning["code"] == "line_endings"
    assert "'a.sh' and 1 more." in warning["message"]
