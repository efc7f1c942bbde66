import re

import pytest

from jcs_client import BadInput
from jcs_client.init import task_file
from jcs_common.formats import documents
from jcs_common.formats.limits import Limits
from jobs.spec.schema import TaskSpec
from tests.support.files import write_tree

DEPENDS = '[project]\nname = "x"\ndependencies = ["numpy"]\n'
MAIN = 'if __name__ == "__main__":\n    pass\n'


def loaded(text):
    return documents.load_one(text.encode(), Limits()).data


def task_for(folder, files):
    return loaded(task_file.text_for(write_tree(folder, files)))


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, "python3 --version"),
        ({"setup.py": MAIN, "tests/train.py": MAIN, "a.py": "", "b.py": ""}, "python3 --version"),
        ({"main.py": "", "train.py": "", "requirements.txt": ""}, "python train.py"),
        ({"main.py": "", "config/train_big.py": ""}, "python3 main.py"),
        ({"model.py": "", "fit it.py": MAIN}, "python3 'fit it.py'"),
        ({"only.py": b"\xff not Python ("}, "python3 only.py"),
        ({"train.py": "", "main.py": "", ".gitignore": "train.py"}, "python3 main.py"),
        ({"train.sh": "", "model.py": ""}, "bash train.sh"),
        ({"scripts/train.py": "import net.layers", "net/layers.py": ""}, "python3 -m scripts.train"),
        ({"scripts/train.py": "import helper", "scripts/helper.py": ""}, "python3 scripts/train.py"),
        ({"src/net/__main__.py": "from . import a", "src/net/a.py": ""}, "PYTHONPATH=src python3 -m net"),
    ],
)
def test_the_command_runs_the_likeliest_script(files, command, tmp_path):
    assert task_for(tmp_path, files)["command"] == command


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({"requirements.txt": "", "environment.yml": ""}, {"python": {"requirements": "requirements.txt"}}),
        (
            {"pyproject.toml": DEPENDS, "uv.lock": "", "requirements.txt": "", ".python-version": "3.10.4\r\n"},
            {"python": {"project": ".", "version": "3.10"}},
        ),
        ({"pyproject.toml": DEPENDS, ".python-version": "my-env"}, {"python": {"requirements": "pyproject.toml"}}),
        (
            {"pyproject.toml": DEPENDS, "uv.lock": "", ".gitignore": "*.lock"},
            {"python": {"requirements": "pyproject.toml"}},
        ),
        ({"environment.yaml": "", "pyproject.toml": DEPENDS}, {"conda": "environment.yaml"}),
        ({"pyproject.toml": "[tool.ruff]"}, {}),
        ({"pyproject.toml": "not TOML"}, {}),
    ],
)
def test_the_environment_comes_from_the_most_exact_file_that_the_job_gets(files, fields, tmp_path):
    assert {key: value for key, value in task_for(tmp_path, files).items() if key in ("python", "conda")} == fields


def test_what_a_script_imports_and_saves_gives_hints(tmp_path):
    script = """
import os, sklearn, torch, model
torch.load("given.pt"); torch.save(1, "last.pt"); torch.save(1, f"epoch{1}.ckpt")
open("read.pkl", "rb"); open("made.pkl", "wb")
folders = "./runs/a", "logs"
"""
    files = {"train.py": script, "model.py": "", "logs/kept": "", "env/pyvenv.cfg": "", "env/main.py": ""}
    text = task_file.text_for(write_tree(tmp_path, files))

    assert set(loaded(text)["output_paths"]) == {"runs", "last.pt", "*.ckpt", "made.pkl"}
    assert "resources" not in loaded(text)
    assert "\n# python: {requirements: [scikit-learn, torch]}\n" in text
    assert "\n# resources: {gpu: 1," in text
    assert "# Add 'env' to .gitignore" in text


@pytest.mark.parametrize("name", ["plain", "2024", "null", ".hidden", "a: b #c", '模型 "🙂"', "x" * 200, "new\nline"])
def test_the_file_is_a_valid_task_also_with_its_examples_turned_on(name, tmp_path):
    text = task_file.text_for(write_tree(tmp_path / name, {"train.py": "import torch"}))

    for variant in (text, re.sub(r"(?m)^# (?!python:)(?=[a-z_]+: )", "", text)):
        task = loaded(variant)
        assert task.pop("inputs") == {"code": {"git": "."}}
        assert TaskSpec.parse(task, Limits()).name
    assert {"params", "sweep", "resources", "time_limit", "output_paths"} <= task.keys()


def test_without_git_the_code_is_a_plain_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")

    assert task_for(tmp_path, {"train.py": ""})["inputs"] == {"code": "."}


def test_a_file_is_replaced_only_when_asked(tmp_path):
    file = write_tree(tmp_path, {"jcs.yaml": "mine"}) / "jcs.yaml"

    with pytest.raises(BadInput, match=r"already exists\. Pass --overwrite"):
        task_file.write(tmp_path)
    assert file.read_text() == "mine"
    with pytest.raises(BadInput, match="is not a folder"):
        task_file.write(file)
    assert "command" in loaded(task_file.write(tmp_path, overwrite=True).read_text())
