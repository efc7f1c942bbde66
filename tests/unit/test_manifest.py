import hashlib

import pytest

from jcs_common.errors import TooLarge
from jcs_common.manifest import Entry, Kind, Manifest, ManifestBuilder, clean_path
from tests.unit.helpers import problem_of

ABC = hashlib.sha256(b"abc").hexdigest()


def build(*entries, max_files=100):
    builder = ManifestBuilder(max_files)
    for entry in entries:
        builder.add(entry)
    return builder.finish()


def file(path, kind=Kind.FILE):
    return Entry(path, kind, 3, ABC)


def links(targets):
    return [Entry(path, Kind.LINK, target=target) for path, target in targets.items()]


TREE = [
    file("数/é"),
    file("bin/run", Kind.EXECUTABLE),
    file("bin.txt"),
    file("not-utf8-\udcff\n"),
    Entry("empty", Kind.FOLDER),
    *links({"latest": "bin/run"}),
]


@pytest.mark.parametrize("entries", [TREE, TREE[::-1]])
def test_the_stored_form_and_its_digest_never_change(entries):
    manifest = build(*entries)

    assert b"".join(manifest.lines()).decode().splitlines() == [
        '{"format":1}',
        '["bin","folder",0,""]',
        f'["bin.txt","file",3,"{ABC}"]',
        f'["bin/run","executable",3,"{ABC}"]',
        '["empty","folder",0,""]',
        '["latest","link",0,"bin/run"]',
        f'["not-utf8-\\udcff\\n","file",3,"{ABC}"]',
        '["\\u6570","folder",0,""]',
        f'["\\u6570/\\u00e9","file",3,"{ABC}"]',
    ]
    assert manifest.digest == "78f06c5b9bce0c4af1661a9a58d11f4576a175d3296bc59c9482ca3366365c50"


def test_the_stored_form_reads_back():
    manifest = Manifest.from_lines(build(*TREE).lines())

    assert manifest == build(*TREE)
    assert (manifest.size, manifest.file_count) == (12, 5)


@pytest.mark.parametrize("lines", [[], [b'{"format":2}\n']])
def test_another_format_is_not_guessed_at(lines):
    with pytest.raises(ValueError, match="Unknown manifest format"):
        Manifest.from_lines(lines)


@pytest.mark.parametrize(
    ("path", "clean"), [("./a//b/./", "a/b"), (".", ""), ("..a/b..", "..a/b.."), ("a\\..", "a\\..")]
)
def test_a_path_loses_only_what_means_nothing(path, clean):
    assert clean_path(path) == clean


@pytest.mark.parametrize(
    ("path", "flaw"),
    [
        ("/a", "absolute"),
        ("..", "'..'"),
        ("a/../b", "'..'"),
        ("a\0b", "NUL"),
        pytest.param("字" * 86, "255 in one name", id="long name"),
        pytest.param("a/" * 1537, "longer than 3072 bytes", id="long path"),
    ],
)
def test_a_path_that_cannot_be_written_inside_is_refused(path, flaw):
    assert flaw in problem_of(clean_path, path).detail


@pytest.mark.parametrize(
    "targets", [{"a/b": "../c"}, {"a": "."}, {"a": "missing"}, {"a": "b", "b": "c/d"}, {"a": "x/y", "b": "a/../.."}]
)
def test_links_that_stay_inside_are_kept(targets):
    assert {entry.path: entry.target for entry in build(*links(targets)).entries if entry.target} == targets


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (links({"a": "/b"}), "'a' is a link to '/b', which is outside"),
        (links({"a": ".."}), "'a' is a link to '..', which is outside"),
        (links({"a/b": "../../a"}), "'a/b' is a link to '../../a', which is outside"),
        (links({"here": ".", "up": "here/.."}), "'up' is a link to 'here/..', which is outside"),
        (links({"a": "b", "b": "a"}), "'a' is a link in a loop"),
        (links({"a": ""}), "'a' is a link with no usable target"),
        ([*links({"a": "b"}), file("a/c/d")], "'a/c/d' lies under 'a'"),
        ([file("a/b"), *links({"a": "c"})], "'a' appears twice"),
        ([file("a"), file("a", Kind.EXECUTABLE)], "'a' appears twice"),
    ],
)
def test_an_entry_that_could_lead_outside_or_clash_is_named(entries, words):
    assert words in problem_of(build, *entries).detail


def test_the_limit_counts_each_file_once():
    assert build(file("d/a"), file("d/a"), file("d/b"), max_files=2).file_count == 2


@pytest.mark.parametrize(("paths", "noun"), [(["a", "b", "c"], "files"), (["a/b/c/d"], "folders")])
def test_too_many_entries_are_refused(paths, noun):
    with pytest.raises(TooLarge, match=f"limited to 2 {noun}"):
        build(*map(file, paths), max_files=2)
