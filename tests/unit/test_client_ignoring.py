import os
import random
import subprocess

import pytest

from jcs_client.errors import BadInput
from jcs_client.folders import scan
from tests.support.files import read_tree, write_tree
from tests.unit.packed import Packed

FILES = {"a.log", "a.py", "d/a.log", "d/keep", "d/e/a.py", "x/d"}


def packed_of(root, names, rules):
    write_tree(root, dict.fromkeys(names, "x") | {".jcsignore": rules})
    return {entry.path for entry in scan(root, 100).manifest if entry.has_content} - {".jcsignore"}


@pytest.mark.parametrize(
    ("rules", "ignored"),
    [
        ("# a.log\n\n  \n/\n!", ""),
        ("*.log", "a.log d/a.log"),
        ("/a.log", "a.log"),
        ("a.py  ", "a.py d/e/a.py"),
        ("?.[k-m]og", "a.log d/a.log"),
        ("a.[^l]*", "a.py d/e/a.py"),
        ("d", "d/a.log d/keep d/e/a.py x/d"),
        ("d/", "d/a.log d/keep d/e/a.py"),
        ("d/*.py", ""),
        ("d/**/a.*", "d/a.log d/e/a.py"),
        ("d/**/", "d/e/a.py"),
        ("*.log\n!d/a.log", "a.log"),
        ("!d/a.log\n*.log", "a.log d/a.log"),
        ("d/\n!d/keep", "d/a.log d/keep d/e/a.py"),
        ("d/*\n!d/keep", "d/a.log d/e/a.py"),
        ("d/**\n!d/keep", "d/a.log d/e/a.py"),
        ("d/e/\n!d", "d/e/a.py"),
        ("*\n!*/\n!*.py", "a.log d/a.log d/keep x/d"),
    ],
)
def test_patterns_mean_what_they_do_in_gitignore(tmp_path, rules, ignored):
    assert FILES - packed_of(tmp_path, FILES, rules) == set(ignored.split())


def test_a_backslash_makes_a_character_plain(tmp_path):
    names = ["#a", "!b", "c ", "c", "*", "[d]", "d"]

    assert packed_of(tmp_path, names, "\\#a\n\\!b\nc\\ \n\\*\n\\[d]") == {"c", "d"}


def test_git_agrees_on_mixtures_of_patterns(tmp_path):
    names = [*FILES, "d/e/b.log", "e/d/a.py", "x/a.py/z", "new\nline/a.log", "ab/c"]
    patterns = "* */ ** /* *.py a.* a** /a.py d d/ /d d/* d/*/ d/** d/**/ d/e d/keep d/**/*.py **/e **/d/** [!a] d?e"
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "git"], check=True)
    listing = ["git", "--git-dir", tmp_path / "git", "--work-tree", ".", "ls-files", "-oz", "-X", ".jcsignore"]
    chance = random.Random(0)
    for _ in range(100):
        rules = "\n".join(sign + chance.choice(patterns.split()) for sign in ("", "!", chance.choice(["", "!"])))
        ours = packed_of(tmp_path / "tree", names, rules)
        gits = subprocess.run(listing, cwd=tmp_path / "tree", capture_output=True, text=True, check=True).stdout

        assert ours == set(gits.split("\0")) - {"", ".jcsignore"}, rules


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_may_come_from_any_editor(tmp_path, encoding, newline):
    rules = f"*.log{newline}数据/{newline}".encode(encoding)

    assert packed_of(tmp_path, ["a.log", "a.py", "数据/b"], rules) == {"a.py"}


def test_a_file_in_another_encoding_is_refused_by_name(tmp_path):
    with pytest.raises(BadInput, match=r"\.jcsignore: .*save it as UTF-8. \(line 2\)"):
        packed_of(tmp_path, [], "a\ncafé\n".encode("latin-1"))


def test_what_cannot_be_packed_can_be_ignored(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv/python").symlink_to("../../python")
    write_tree(tmp_path, {".jcsignore": "pipe\nvenv/", "a": ""})

    assert [entry.path for entry in scan(tmp_path, 2).manifest] == [".jcsignore", "a"]


def test_a_pull_neither_fetches_nor_replaces_what_the_target_ignores(tmp_path):
    package = Packed(write_tree(tmp_path / "source", {"a": "1", "local.cfg": "theirs", "data/deep/b": "22"}))
    target = write_tree(tmp_path / "target", {".jcsignore": "*.cfg\ndata/", "local.cfg": "mine"})
    before = read_tree(target)

    package.pull(target, overwrite=True)

    assert read_tree(target) == before | {"a": (b"1", False)}
    assert [length for _, _, length in package.fetched] == [1]
