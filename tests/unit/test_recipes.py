import posixpath
from hashlib import sha256

import pytest

from jcs_common.errors import Invalid
from jcs_common.formats.entries import Entry, Kind
from jcs_common.formats.limits import Limits
from jobs.spec.schema import TaskSpec
from storage.environments import build_log, reading
from storage.environments.code import Code
from storage.environments.spec import PythonSpec

PYPROJECT = '[project]\nname = "My.Lab"\nversion = "1.0"\nrequires-python = ">=3.10"\ndependencies = ["numpy"]\n'
LOCK = '[[package]]\nname = "my-lab"\nsource = { editable = "." }\n'


def code_of(files):
    """A value that starts with `->` is a link."""
    contents = {path: each if isinstance(each, bytes) else each.encode() for path, each in files.items()}
    entries = {}
    for path, content in contents.items():
        is_link = content.startswith(b"->")
        file = Entry(path, Kind.FILE, len(content), sha256(content).hexdigest())
        entries[path] = Entry(path, Kind.LINK, target=content[2:].decode()) if is_link else file
        while path := posixpath.dirname(path):
            entries[path] = Entry(path, Kind.FOLDER)
    return Code(entries, contents.__getitem__)


def recipe(files=(), conda="", env=(), secrets=(), image="", **python):
    code = code_of(dict(files))
    made = reading.from_conda(conda, code, Limits()) if conda else reading.from_python(PythonSpec(**python), code)
    return reading.complete(made, code, dict(env), secrets, image)


NESTED = {
    "requirements.txt": "-r more/base.txt\n-c more/pins.txt\n./wheels/own-1-py3-none-any.whl\n./lib\n-f links",
    "more/base.txt": "numpy\n--requirement=deep.txt",
    "more/deep.txt": "scipy\n-r ../requirements.txt",
    "more/pins.txt": "numpy<3",
    "wheels/own-1-py3-none-any.whl": "zip",
    "lib/setup.py": "setup()",
    "links/other-1.tar.gz": "tar",
    "train.py": "print(1)",
    "wheels/unused.whl": "zip",
}


@pytest.mark.parametrize("path", NESTED)
def test_the_key_covers_the_files_that_requirements_name_and_no_other_code(path):
    before, after = (recipe(files, requirements="requirements.txt") for files in (NESTED, NESTED | {path: "changed"}))

    assert (before.digest == after.digest) == (path in ("train.py", "wheels/unused.whl"))


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ({"version": "3.12"}, True),
        ({"image": "cuda"}, True),
        ({"env": {"UV_TORCH_BACKEND": "cu126"}}, True),
        ({"env": {"https_proxy": "http://proxy:3128"}}, True),
        ({"env": {"WANDB_PROJECT": "x"}}, False),
        ({"secrets": ["UV_INDEX_LAB_PASSWORD"]}, True),
        ({"secrets": ["TOKEN"]}, True),
        ({"secrets": ["WANDB_API_KEY"]}, False),
    ],
)
def test_the_key_covers_what_a_build_is_given_of_the_job(change, counts):
    lines = ["--index-url https://user:${TOKEN}@example.org/simple", "numpy"]

    assert (recipe(requirements=lines).digest != recipe(requirements=lines, **change).digest) == counts


@pytest.mark.parametrize(
    ("line", "secret", "is_recorded"),
    [
        ("-i https://user:${TOKEN}@example.org/simple", "TOKEN", False),
        ("a @ git+https://${TOKEN}@example.org/a.git@v1", "TOKEN", False),
        ("a @ git+https://example.org/${TOKEN}/a.git@v1", "TOKEN", True),
        ("-i ${URL}", "URL", True),
        ("numpy", "PIP_EXTRA_INDEX_URL", True),
        ("numpy", "UV_INDEX_LAB_PASSWORD", False),
    ],
)
def test_installers_would_record_a_secret_in_any_part_of_a_url_but_its_login(line, secret, is_recorded):
    assert recipe(requirements=[line], secrets=[secret]).has_secret_urls == is_recorded


@pytest.mark.parametrize(
    "content",
    [
        b"numpy==2.0\r\nscipy >= 1\r\n",
        "numpy==2.0\r\nscipy >= 1\r\n".encode("utf-16"),
        b"# pins\rnumpy==2.0 # why\rscipy \\\r>= 1\r",
        b"numpy==2.0\nscipy \\ \n>= 1 \\",
        b"\xef\xbb\xbfnumpy==2.0\nscipy >= 1",
        "# données\n\n  numpy==2.0\t# why\nscipy\xa0>= \\\n    1\n\n".encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_environment_of_the_plain_list(content):
    saved = recipe({"r.txt": content}, requirements="r.txt")

    assert saved.digest == recipe(requirements=["numpy==2.0", "scipy >= 1"]).digest


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("-e git+https://example.org/a.git@v1#egg=a", "git+https://example.org/a.git@v1#egg=a"),
        ("a @ https://example.org/a.whl ; os_name == 'posix'", None),
        ("a[b,c]>=1,<2 ; python_version < '3.12' --hash=sha256:00", None),
        ("/opt/wheels/a-1-py3-none-any.whl", None),
        ("-i https://example.org/simple", "--index-url https://example.org/simple"),
        ("--only-binary=:all:", "--only-binary :all:"),
        ("--no-index", None),
        (".\\my libs\\a", "file:///${PROJECT_ROOT}/my%20libs/a"),
        ("a[x] @ file:my%20libs/a ; os_name == 'posix'", "file:///${PROJECT_ROOT}/my%20libs/a[x] ; os_name == 'posix'"),
        ("-e ./link[x]", "file:///${PROJECT_ROOT}/my%20libs/a[x]"),
    ],
)
def test_lines_reach_the_installer_in_a_form_that_it_reads(line, read):
    files = {"my libs/a/setup.py": "setup()", "link": "->my libs/a"}

    assert recipe(files, requirements=[line]).requirements == [read or line]


def test_several_options_on_a_line_count_as_they_do_for_pip():
    lines = ["--trusted-host lab -i http://lab/simple --pre", "-r file:a.txt -c b.txt"]

    found = recipe({"a.txt": "numpy", "b.txt": "numpy<3"}, requirements=lines)

    assert (found.requirements, found.constraints) == (["--index-url http://lab/simple", "numpy"], ["numpy<3"])
    assert found.installer_env == {"UV_INSECURE_HOST": "lab", "UV_PRERELEASE": "allow"}


@pytest.mark.parametrize("python", [{"project": "."}, {"requirements": ["-e ."]}, {"requirements": "pyproject.toml"}])
def test_a_projects_own_modules_count_for_the_key_only_if_it_has_to_be_built(python):
    plain = {"pyproject.toml": PYPROJECT, "uv.lock": LOCK, "src/my_lab/__init__.py": ""}
    edit = {"src/my_lab/__init__.py": "changed"}
    compiled = plain | {"setup.py": "setup(ext_modules=[])"}

    assert recipe(plain, **python).digest == recipe(plain | edit, **python).digest
    assert [(each.name, each.import_path) for each in recipe(plain, **python).own_projects] == [("my_lab", "src")]
    assert recipe(compiled, **python).digest != recipe(compiled | edit, **python).digest


@pytest.mark.parametrize("text", ["[tool.ruff]", "[not toml", "[[tool.uv.index]]\nurl = 'x'\nexplicit = true"])
def test_a_pyproject_that_names_no_index_to_search_is_no_part_of_other_requirements(text):
    assert recipe({"pyproject.toml": text}, requirements=["numpy"]).digest == recipe(requirements=["numpy"]).digest


def test_a_projects_version_is_spelled_as_a_wheels_name_needs_it():
    found = recipe({"pyproject.toml": PYPROJECT.replace('"1.0"', '"1.0-1"')}, requirements="pyproject.toml")

    assert found.requirements == ["./.jcs/own/my_lab-1.0.post1-py3-none-any.whl"]


def test_a_projects_python_is_the_tasks_else_its_pin_else_its_range():
    files = {"pyproject.toml": PYPROJECT, "uv.lock": LOCK}
    pinned = files | {".python-version": "3.11\r\n"}

    found = recipe(pinned, project=".", version="3.13"), recipe(pinned, project="."), recipe(files, project=".")

    assert [each.python for each in found] == ["3.13", "3.11", ">=3.10"]


def test_a_conda_file_is_split_between_conda_and_uv_and_its_name_is_ignored():
    text = (
        "name: mine\nchannels: [bioconda, nodefaults]\nvariables: {MODE: fast}\nprefix: /home/me/mine\n"
        "dependencies:\n  - python=3.10\n  - sel(linux): gcc\n  - pip:\n      - -r pip.txt\n      - wandb\n"
    )

    found = recipe({"env/file.yml": text, "env/pip.txt": "tqdm"}, conda="env/file.yml")

    assert found.conda == {"channels": ["bioconda"], "dependencies": ["python=3.10", {"sel(linux)": "gcc"}]}
    assert (found.requirements, found.job_env) == (["tqdm", "wandb"], {"MODE": "fast"})


@pytest.mark.parametrize(
    ("files", "fields", "words"),
    [
        ({"requirements.txt": ""}, {"requirements": "requirement.txt"}, "Did you mean 'requirements.txt'"),
        ({"r.txt": "-r gone.txt"}, {"requirements": "r.txt"}, "Unknown file 'gone.txt'"),
        ({"r.txt": "-e ../lib"}, {"requirements": "r.txt"}, "'../lib' lies outside"),
        ({"r.txt": "->r.txt"}, {"requirements": "r.txt"}, "not a file"),
        ({"r.txt": b"caf\xe9 \xff"}, {"requirements": "r.txt"}, "r.txt: The document is not UTF-8"),
        ({"r.txt": "a\n" * 5001}, {"requirements": "r.txt"}, "limited to 5,000 lines"),
        ({}, {"requirements": ["--pre torch"]}, "'torch' follows --pre"),
        ({}, {"requirements": "numpy"}, r"Write packages as a list: \[numpy\]"),
        ({"e.yml": ""}, {"requirements": "e.yml"}, "Write `conda: e.yml`"),
        ({"pyproject.toml": PYPROJECT}, {"project": "."}, "has no uv.lock. Run `uv lock`"),
        ({"pyproject.toml": "[project", "uv.lock": LOCK}, {"project": "."}, "pyproject.toml is not valid TOML"),
        ({"pyproject.toml": "project = 1", "uv.lock": LOCK}, {"project": "."}, r"pyproject.toml: Expected `object`"),
        ({"pyproject.toml": PYPROJECT.replace("1.0", "1/2")}, {"requirements": ["-e ."]}, "'1/2' is no valid version"),
        ({"e.yml": "numpy\nscipy"}, {"conda": "e.yml"}, "no list named `dependencies`"),
        ({"e.yml": "dependencies: [a\nb: c"}, {"conda": "e.yml"}, "e.yml: .*line 2"),
        ({"e.yml": "dependencies: [a]\nvariables: {a b: c}"}, {"conda": "e.yml"}, "e.yml: .*'a b'"),
    ],
)
def test_files_that_cannot_make_an_environment_are_refused_with_the_cause(files, fields, words):
    with pytest.raises(Invalid, match=words):
        recipe(files, **fields)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"python": "3.12"}, "python: This is a mapping"),
        ({"python": {"version": 3.10}}, "python.version: .*quote it"),
        ({"python": {"requirements": ["numpy>=1", "<2"]}}, "python.requirements.1: .*Quote a requirement"),
        ({"python": {"requirements": "/home/me/r.txt"}}, "python.requirements: .*not a path inside"),
        ({"python": {"requirements": ["a==${{ params.v }}"]}}, "python.requirements: Placeholders"),
        ({"python": {"requirements": [], "project": "."}}, "python.project: .*not both"),
        ({"python": {"extras": ["gpu"]}}, "python.extras: This needs `project`"),
        ({"python": {}, "conda": "e.yml"}, "conda: .*not both"),
    ],
)
def test_fields_that_cannot_make_an_environment_are_refused_with_their_place(fields, problem):
    with pytest.raises(Invalid, match=problem):
        TaskSpec.parse({"command": "true", **fields}, Limits())


def test_a_failure_is_explained_from_the_installers_error_on():
    log = "Using Python\n  × No solution found:\n  ╰─▶ Because a was not found\n      it fails.\n"

    assert build_log.explanation(log) == "No solution found: Because a was not found it fails."
