import io
import tarfile
import unicodedata
from functools import partial

from tests.integration.harness import Api
from tests.integration.web.helpers import at_once, check_refusals, names, nothing_changes, push, refusal, tar
from tests.support.files import awkward_tree, read_tree


def test_an_awkward_folder_comes_back_unchanged(api, tmp_path):
    tree = awkward_tree(tmp_path / "tree")

    version = api.push("code", tree)

    assert read_tree(api.pull("code:1", tmp_path / "pulled")) == read_tree(tree)
    size = sum(len(each[0]) for each in read_tree(tree).values() if isinstance(each, tuple))
    assert (version["reference"], version["files"], version["size"]) == ("code:1", 10, size)
    assert (version["store"], version["created_by"], version["clusters"]) == ("default", "admin", [])


def test_new_content_is_a_new_version_and_old_versions_stay(api, tmp_path):
    numbers = [push(api, "data", content)["version"] for content in (b"a", b"b", b"a", b"c")]

    assert numbers == [1, 2, 3, 4]
    pulled = [(api.pull(name, tmp_path / name) / "file").read_text() for name in ("data:1", "data:2", "data")]
    assert pulled == ["a", "b", "c"]
    assert [each["version"] for each in api.get("packages/data/versions/")["results"]] == [4, 3, 2, 1]
    assert api.get("packages/data/")["latest"] == api.get("packages/data/versions/latest/")
    for number in ("5", "0", "-1", "x", "9" * 30):
        assert "The newest is data:4." in refusal(api, "GET", f"packages/data/versions/{number}/", status=404)[2]


def test_the_same_content_again_is_the_same_version_however_it_is_packed(api):
    first = api.post("packages/data/versions/", tar({"a": b"1", "b": b"2"}), status=201)

    with nothing_changes():
        for mode in ("w", "w:gz", "w:xz"):
            assert api.post("packages/data/versions/", tar({"./b": b"2", "./a": b"1"}, mode)) == first


def test_an_upload_of_unknown_length_is_read_whole(api):
    chunked = {"wsgi.input": io.BytesIO(tar({"a": b"123"})), "HTTP_TRANSFER_ENCODING": "chunked"}

    assert api.post("packages/data/versions/", status=201, **chunked)["size"] == 3


def test_concurrent_pushes_get_distinct_numbers(api):
    versions = at_once([partial(push, Api.of("admin"), "data", bytes([n])) for n in range(4)])

    assert sorted(each["version"] for each in versions) == [1, 2, 3, 4]


def test_a_bad_archive_stores_nothing(api):
    good = {"good": b"x" * 2000}

    def link(target):
        return {"type": tarfile.SYMTYPE, "linkname": target}

    cases = [
        (b"", "broken_archive", "cut short"),
        (b"not a tar" * 200, "broken_archive", "damaged"),
        (tar(good)[:1000], "broken_archive", "cut short"),
        (tar(good)[:2560], "broken_archive", "cut short"),
        (tar(good, "w:gz")[:50], "broken_archive", "cut short"),
        (tar(good | {"../up": b"x"}), "bad_entry", "'../up' contains '..'"),
        (tar(good | {"/rooted": b"x"}), "bad_entry", "absolute path"),
        (tar(good | {"out": link("../up")}), "bad_entry", "outside the folder"),
        (tar(good | {"in": link("."), "in/file": b"x"}), "bad_entry", "not a folder"),
        (tar(good | {"pipe": {"type": tarfile.FIFOTYPE}}), "bad_entry", "a pipe"),
        (tar(good | {"./good": b"other"}), "bad_entry", "appears twice"),
    ]
    check_refusals(api, "packages/data/versions/", [(body, code, None, words) for body, code, words in cases])


def test_a_push_with_a_bad_name_store_or_digest_stores_nothing(api):
    with nothing_changes():
        for path, status, attr in [
            *((f"{name}/versions/", 400, "name") for name in ("a:1", ".a", "-a", "12", "a%0Ab", "n" * 129)),
            ("data/versions/?store=none", 400, "store"),
            ("data/versions/?projcet=vision", 400, "projcet"),
            ("data/versions/?digest=" + "0" * 64, 409, "digest"),
        ]:
            assert refusal(api, "POST", f"packages/{path}", tar({"a": b"1"}), status)[1] == attr


def test_a_package_is_named_in_any_script(api, tmp_path):
    wanted = ["数据", "بيانات", "v1.0 final", "café"]

    for name in wanted:
        push(api, unicodedata.normalize("NFD", name), name.encode())
        assert (api.pull(name, tmp_path / name) / "file").read_bytes() == name.encode()

    assert names(api.get("packages/")) == wanted[::-1]


def test_a_push_goes_to_the_store_asked_for_else_the_projects(api, tmp_path):
    api.apply({"kind": "Store", "name": "archive", "url": str(tmp_path / "archive"), "default_for": "default"})

    assert [push(api, "data", query=query)["store"] for query in ("", "store=default")] == ["archive", "default"]


def test_a_store_that_is_away_is_a_temporary_failure(api, settings):
    push(api, "data")
    (settings.JCS_HOME / "store").rename(settings.JCS_HOME / "unmounted")

    with nothing_changes():
        assert refusal(api, "GET", "packages/data/versions/1/archive/", status=503)[0] == "store_unavailable"
        assert refusal(api, "POST", "packages/data/versions/", tar({"a": b"1"}), 503)[0] == "store_unavailable"
