"""What `Executor` sends, and its runner, without a server."""

import ast
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType

import pytest

from jcs_client import BadInput, PythonMismatch
from jcs_client.functions import advice, modules, pickling, runner
from jcs_client.functions.pickling import VERSION
from jcs_client.functions.submitting import checked_fields
from tests.support.files import write_tree


def imported(root, **files):
    found = {name.replace("__", "."): ModuleType(name.replace("__", ".")) for name in files}
    for module, file in zip(found.values(), files.values(), strict=True):
        module.__file__ = file and str(root / file)
    return found


def test_a_package_goes_whole_apart_from_what_is_hidden_or_ignored(tmp_path):
    names = ["__init__.py", "lazy.py", "data/words.txt", "_built.py", "key.pem", ".env", "big/x", "__pycache__/x.pyc"]
    write_tree(tmp_path / "shop", dict.fromkeys(names, "") | {".gitignore": "_built.py\n*.pem", ".jcsignore": "big/"})
    (tmp_path / "shop/data/loop").symlink_to("..")
    (tmp_path / "shop/dangling").symlink_to("nowhere")

    files = modules.own_files(imported(tmp_path, shop="shop/__init__.py", shop___built="shop/_built.py"))

    assert set(files) == {"shop/__init__.py", "shop/lazy.py", "shop/data/words.txt", "shop/_built.py"}


def test_only_imported_modules_that_are_not_installed_travel(tmp_path):
    names = ["one.py", "other.py", "space/a.py", "space/b.py", "site-packages/lib.py", "built/__init__.py", "run.py"]
    write_tree(tmp_path, dict.fromkeys(names, "") | {"built/.jcsignore": "*"})
    found = imported(tmp_path, one="one.py", space=None, space__a="space/a.py", lib="site-packages/lib.py")
    found |= imported(tmp_path, built="built/__init__.py", gone="gone.py", jcs_client="run.py")

    files = modules.own_files(found | {"alias": found["one"], "json": json, "pytest": pytest, "blocked": None})

    assert files == {"one.py": tmp_path / "one.py", "space/a.py": tmp_path / "space/a.py"}


def test_modules_that_are_too_large_are_refused_with_the_largest_file(tmp_path):
    write_tree(tmp_path, {"net/__init__.py": "", "net/weights": ""})
    os.truncate(tmp_path / "net/weights", modules.MAX_SIZE + 1)

    with pytest.raises(BadInput, match=r"largest file is .*weights\. .*\.jcsignore"):
        modules.own_files(imported(tmp_path, net="net/__init__.py"))


def test_an_editable_install_keeps_its_version(tmp_path, monkeypatch):
    origin = json.dumps({"url": (tmp_path / "my project").as_uri(), "dir_info": {"editable": True}})
    info = {"METADATA": "Name: my-shop\nVersion: 1.2\n", "direct_url.json": origin}
    monkeypatch.syspath_prepend(write_tree(tmp_path / "site/my_shop-1.2.dist-info", info).parent)
    write_tree(tmp_path, {"my project/src/shop.py": ""})

    modules.write_modules(tmp_path / "sent", {"shop.py": tmp_path / "my project/src/shop.py"})

    assert [(each.name, each.version) for each in metadata.distributions(path=[tmp_path / "sent"])] == [
        ("my-shop", "1.2")
    ]


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"python": {"requirements": ["numpy"]}}, VERSION),
        ({"python": {}}, VERSION),
        ({"python": {"version": f"{VERSION}.2"}}, f"{VERSION}.2"),
        ({"python": {"project": "."}}, None),
        ({"python": {"requirements": "requirements.txt"}, "image": "torch"}, None),
    ],
)
def test_the_callers_version_is_filled_in_where_nothing_else_decides(fields, version):
    assert checked_fields(fields)["python"].get("version") == version
    assert checked_fields({"per_cluster": {"hpc": fields}})["per_cluster"]["hpc"]["python"].get("version") == version


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"python": {"version": "3.8"}}, PythonMismatch, f'has Python 3.8, .* Put "version": "{VERSION}"'),
        ({"per_cluster": {"hpc": {"python": {"version": "3.8"}}}}, PythonMismatch, "has Python 3.8"),
        ({"command": "true"}, BadInput, "sets `command` itself"),
        ({"per_cluster": {"hpc": {"command": "true"}}}, BadInput, "sets `command` itself"),
        ({"inputs": {"jcs_calls": "mine"}}, BadInput, "inputs.jcs_calls"),
        ({"inputs": "."}, BadInput, "must be a mapping"),
        ({"labels": {"executor": "me"}}, BadInput, "label `executor`"),
        ({"max_workers": 4}, BadInput, "no max_workers"),
        ({"cache": True}, BadInput, "no cache"),
    ],
)
def test_fields_that_cannot_work_are_refused(fields, error, words):
    with pytest.raises(error, match=words):
        checked_fields(fields)


def test_a_missing_module_is_named_by_its_distribution():
    assert f'["PyYAML=={metadata.version("PyYAML")}"]' in advice.for_missing_module("yaml", {})
    assert "to the conda file" in advice.for_missing_module("yaml", {"conda": "environment.yml"})


class Job:
    """The runner, on a Python with no site-packages."""

    def __init__(self, folder, function, chunks):
        self.calls, self.modules, self.output = (folder / name for name in ("calls", "modules", "output"))
        self.calls.mkdir()
        self.output.mkdir()
        pickling.write_calls(self.calls, function, chunks)
        modules.write_modules(self.modules, {})

    def run(self, **variables):
        env = {"JCS_INPUT_JCS_CALLS": str(self.calls), "JCS_OUTPUT": str(self.output), **variables}
        return subprocess.run([sys.executable, "-S", self.modules / modules.START], env=env).returncode

    def read(self, name):
        with (self.output / name).open("rb") as file:
            return json.loads(file.readline()), pickling.load(file)


def test_a_function_is_stored_once_and_a_job_unpickles_only_its_own_item(tmp_path):
    class Poison:
        def __reduce__(self):
            return sys.exit, (9,)

    table = os.urandom(1 << 20)
    chunks = [[(7,)] if index == 700 else [(Poison(),)] for index in range(1000)]
    job = Job(tmp_path, lambda index: table[index], chunks)

    assert sum(file.stat().st_size for file in job.calls.iterdir()) < 2 * len(table)
    assert job.run(JCS_SWEEP_INDEX="700") == 0
    assert job.read(runner.RESULT)[1] == [table[7]]


def test_the_result_is_rank_0s_and_the_exception_is_the_first(tmp_path):
    def work():
        if (rank := int(os.environ["JCS_NODE_RANK"])) > 1:
            raise ValueError(rank)
        return rank

    job = Job(tmp_path, work, [[()]])

    assert [job.run(JCS_NODE_RANK=str(rank)) for rank in (0, 1, 3, 2)] == [0, 0, 1, 1]
    assert job.read(runner.RESULT)[1] == [0]
    header, error = job.read(runner.ERROR)
    assert (header["rank"], error.args) == (3, (3,))


def test_an_old_python_can_parse_the_file_that_reports_a_mismatch():
    ast.parse(Path(runner.__file__).with_name("start.py").read_text(), feature_version=(3, 6))


def test_another_python_unpickles_nothing(tmp_path):
    class Trace:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    job = Job(tmp_path, Trace(), [[()]])
    (job.calls / "python").write_text("cpython 3.99")

    assert job.run() == runner.RAISED
    assert json.loads((job.output / runner.ERROR).read_text()) == {"python": pickling.PYTHON}
    assert not (tmp_path / "unpickled").exists()


def test_importing_the_client_does_not_import_cloudpickle():
    subprocess.run([sys.executable, "-c", "import sys, jcs_client; sys.exit('cloudpickle' in sys.modules)"], check=True)
