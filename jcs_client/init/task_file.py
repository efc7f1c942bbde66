"""Writes the commented task file."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jcs_client.errors import BadInput, local_errors
from jcs_client.ignoring import IGNORE_FILE
from jcs_client.init import environments, scripts
from jcs_client.init.project import Project
from jcs_client.init.scripts import Script
from jcs_client.taskfiles import DEFAULT_FILE
from jcs_common.errors import shown
from jcs_common.formats.names import as_name

_NAME_LENGTH = 64  # Leaves room for the suffixes of its packages.
_GPU_LIBRARY = re.compile(r"\b(torch|tensorflow|jax|lightning|transformers|keras|cupy|deepspeed|vllm)\b")
_DISTRIBUTIONS = {"PIL": "pillow", "cv2": "opencv-python", "hydra": "hydra-core", "sklearn": "scikit-learn"}
_DISTRIBUTIONS |= {"yaml": "pyyaml", "skimage": "scikit-image"}


def write(folder: Path, *, overwrite: bool = False) -> Path:
    file = folder / DEFAULT_FILE
    if not os.path.isdir(folder):
        raise BadInput(f"{folder} is not a folder.")
    if os.path.lexists(file) and not overwrite:
        raise BadInput(f"{file} already exists. Pass --overwrite to replace it.")
    with local_errors():
        content = text_for(folder).encode()
        with open(file, "wb" if overwrite else "xb") as stream:
            stream.write(content)
    return file


def text_for(folder: Path) -> str:
    project = Project(folder)
    entries, fields = scripts.ranked(project), environments.fields(project)
    script = Script(project, entries[0]) if entries else None
    name = as_name(folder.resolve().name, "task", _NAME_LENGTH)
    sections = [
        ["# Run this with `jcs submit`. `jcs submit --dry-run` only checks it.", f"name: {_scalar(name)}"],
        _command(script, entries[1:], "python" if fields else "python3"),
        _code(project),
        _environment(project, fields, script),
        _resources(project, script),
        _output(name, script),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _command(script: Script | None, others: Sequence[str], python: str) -> Iterator[str]:
    if script is None:
        yield "# No script was found. Put your own command here."
    elif others:
        yield f"# A guess. Other scripts here: {', '.join(others[:4])}{' and more' if others[4:] else ''}."
    yield f"command: {_scalar(script.command(python) if script else f'{python} --version')}"
    yield "# params: {epochs: 10}        # Appended as --epochs=10."
    yield "# sweep: {lr: [0.1, 0.01]}    # One job for each value."


def _code(project: Project) -> Iterator[str]:
    ignore_file = ".gitignore" if project.by_git else IGNORE_FILE
    yield f"# The job starts in a copy of this folder, without what {ignore_file} lists."
    for path in sorted(project.environments):
        yield f"# Add {shown(path)} to {ignore_file}: it is an environment, which works only on this machine."
    yield "inputs:"
    yield "  code: {git: .}" if project.by_git else "  code: ."


def _environment(project: Project, fields: Sequence[str], script: Script | None) -> Iterator[str]:
    for name in environments.DESCRIBING_FILES:
        if name not in project.paths and os.path.isfile(project.folder / name):
            yield f"# {name} is ignored, so the job would not get it."
    if fields:
        yield "# Built once on each cluster, and again when what it lists changes."
        yield fields[0]
        yield from (f"# Or else: {field}" for field in fields[1:])
        return
    imported = [_DISTRIBUTIONS.get(name, name) for name in script.foreign_imports()] if script else []
    yield "# No list of packages was found, so the job has only what the cluster has."
    if script and imported:
        yield f"# These are guessed from what {script.path} imports. Check their names, then remove the '#'."
    yield "# " + environments.python_field(f"requirements: {_list(imported or ['numpy'])}", project)


def _resources(project: Project, script: Script | None) -> Iterator[str]:
    named = [*(script.foreign_imports() if script else ()), *map(project.text, environments.DESCRIBING_FILES[1:])]
    if library := _GPU_LIBRARY.search(" ".join(named)):
        yield f"# This project uses {library[1]}. A job gets a GPU only if it asks for one."
    yield f"# resources: {{{'gpu: 1, ' if library else ''}cpu: 4, memory: 16Gi}}"
    yield "# time_limit: 2h"


def _output(name: str, script: Script | None) -> Iterator[str]:
    yield "# What the job writes to $JCS_OUTPUT, or to its output_paths, becomes this package."
    yield "# `jcs package pull PACKAGE DIR` downloads it."
    yield f"output: {_scalar(f'{name}-output')}"
    if script and (paths := script.outputs()[:10]):
        yield f"output_paths: {_list(paths)}    # Guessed from {script.path}."
    else:
        yield '# output_paths: [runs, "*.ckpt"]'


def _list(items: Sequence[str]) -> str:
    return f"[{', '.join(map(_scalar, items))}]"


def _scalar(text: str) -> str:
    """The text as YAML, in quotes only if it might need them."""
    is_plain = re.fullmatch(r"\w[\w ./=-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
