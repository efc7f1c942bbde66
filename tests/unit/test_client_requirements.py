import pytest

from jcs_client import BadInput
from jcs_client.requirements import python_field
from tests.support.files import write_tree


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"app/env/gpu.txt": "-r base.txt\ntorch\n", "outside.txt": "numpy\n"}))


@pytest.mark.parametrize(
    ("file", "packages", "version", "code", "field"),
    [
        (None, [], None, ".", {}),
        (None, ["numpy", "torch==2.5.1"], None, None, {"requirements": ["numpy", "torch==2.5.1"]}),
        (None, ["./own.whl"], None, "app", {"requirements": ["./own.whl"]}),
        (None, [], "3.10", None, {"version": "3.10"}),
        ("app/env/gpu.txt", [], "3.12", "app", {"requirements": "env/gpu.txt", "version": "3.12"}),
        ("./app/env/gpu.txt", ["rich"], None, "app/env/..", {"requirements": ["-r env/gpu.txt", "rich"]}),
        ("outside.txt", ["rich"], None, "app", {"requirements": ["numpy", "rich"]}),
        ("outside.txt", [], None, None, {"requirements": ["numpy"]}),
    ],
)
def test_the_options_become_the_python_field(file, packages, version, code, field):
    assert python_field(file, packages, version, code) == field


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_is_not_uploaded_is_sent_as_its_logical_lines(encoding, tmp_path):
    kept = [
        "--extra-index-url https://mirror.example/simple",
        "-f https://mirror.example/wheels/",
        "-e git+https://git.example/a.git#egg=a",
        "b[x] @ git+ssh://git@git.example/b.git@v1",
        "https://mirror.example/c-1-py3-none-any.whl",
        "ruamel.yaml>=0.1; platform_release != 'a/b'",
    ]
    text = "\r\n".join(["# Frozen", "", "six==1.16.0 \\", " --hash=sha256:00  # via us", *kept])
    write_tree(tmp_path, {"frozen.txt": text.encode(encoding)})

    assert python_field("frozen.txt", [], None, None) == {"requirements": ["six==1.16.0  --hash=sha256:00", *kept]}


@pytest.mark.parametrize(
    "line",
    [
        *("-r base.txt", "-cpins.txt", "--requirement=base.txt", "-e .", ".[dev]", "./x.whl", "x-1.tar.gz"),
        *("libs/x", r"C:\libs\x", "x @ file:///build/x", "x@./x", "--find-links wheels", "-e git+file:///x"),
    ],
)
def test_a_line_that_names_a_local_file_is_refused(line, tmp_path):
    write_tree(tmp_path, {"outside.txt": f"numpy\n{line}\n"})

    with pytest.raises(BadInput, match=r"outside.txt: .* names a file on this machine.*Use --code"):
        python_field("outside.txt", [], None, "app")


@pytest.mark.parametrize(
    ("file", "packages", "words"),
    [
        ("absent.txt", [], "'absent.txt' is not a file"),
        ("app", [], "'app' is not a file"),
        ("empty.txt", [], "names no package"),
        ("latin.txt", [], "latin.txt: .*save it as UTF-8"),
        ("pyproject.toml", [], "Use --code"),
        (None, [" "], "--with needs a package"),
        (None, ["./x.whl"], "--with: .*Use --code"),
    ],
)
def test_bad_options_are_refused_by_name(file, packages, words, tmp_path):
    write_tree(tmp_path, {"empty.txt": "# None\n", "latin.txt": b"numpy # \xe9\n", "pyproject.toml": "[project]"})

    with pytest.raises(BadInput, match=words):
        python_field(file, packages, None, None)
