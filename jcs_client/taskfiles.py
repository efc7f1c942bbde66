"""Task files on this machine, whose inputs may be paths."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jcs_client.errors import BadInput, local_errors
from jcs_common import documents
from jcs_common.limits import Limits
from jcs_common.names import is_path, with_suffix

TaskSource = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class PathInput:
    holder: dict[str, Any]  # The `inputs` mapping that names it.
    name: str
    path: Path
    attr: str


def read_file(file: str | os.PathLike[str], limits: Limits) -> bytes:
    """`-` is standard input."""
    with local_errors():
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as stream:
            content = stream.read(limits.document_size + 1)
        documents.check_size(len(content), limits)
    return content


def to_json(data: object) -> bytes:
    try:
        text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=os.fspath)
        return text.encode()
    except UnicodeEncodeError as error:
        raise BadInput(f"This is not valid text: {error.object[max(error.start - 20, 0) : error.end + 20]!a}") from None
    except (TypeError, ValueError) as error:
        raise BadInput(f"This cannot be written as JSON: {error}") from None


def load(task: TaskSource, limits: Limits) -> tuple[documents.Document, Path]:
    """The task, and the folder that its paths are relative to."""
    if isinstance(task, Mapping):
        content, base = to_json(dict(task)), Path()
    else:
        content, base = read_file(task, limits), Path(task).parent
    with local_errors():
        document = documents.load_one(content, limits)
    if isinstance(task, Mapping):
        # As text, Path("./src") is `src`, which would name a package.
        loaded = dict(_input_mappings(document.data))
        for place, inputs in _input_mappings(dict(task)):
            paths = {name: source for name, source in inputs.items() if isinstance(source, os.PathLike)}
            loaded[place].update({str(name): _as_path_text(path) for name, path in paths.items()})
    return document, base


def path_inputs(task: Any, base: Path) -> Iterator[PathInput]:
    for place, inputs in _input_mappings(task):
        for name, source in inputs.items():
            if isinstance(source, str) and is_path(source):
                yield PathInput(inputs, name, _resolve(source, base), f"{place}.{name}")


def _input_mappings(task: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each `inputs`, with its place. Anything malformed is passed over here, and refused by the server."""
    if not isinstance(task, dict):
        return
    jobs = task.get("jobs")
    listed = {f"jobs.{index}.": job for index, job in enumerate(jobs)} if isinstance(jobs, list | tuple) else {}
    for prefix, job in {"": task, **listed}.items():
        variants = {f"{prefix}per_cluster.{name}.": each for name, each in _mapping(job, "per_cluster").items()}
        for place, holder in {prefix: job, **variants}.items():
            yield f"{place}inputs", _mapping(holder, "inputs")


def package_name(task: Mapping[str, Any], source: PathInput, limits: Limits) -> str:
    """The ending keeps it from becoming the newest version of a package that somebody named."""
    stem = task.get("name")
    return with_suffix(stem if isinstance(stem, str) else "task", f"-{source.name}-upload", limits.name_length)


def _mapping(holder: Any, key: str) -> dict[str, Any]:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def _as_path_text(path: os.PathLike[str]) -> str:
    text = os.fspath(path)
    return text if is_path(text) else f"./{text}"


def _resolve(source: str, base: Path) -> Path:
    path = base / os.path.expanduser(source)
    as_on_windows = base / source.replace("\\", "/")
    return as_on_windows if not os.path.lexists(path) and os.path.lexists(as_on_windows) else path
