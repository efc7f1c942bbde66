"""Reads what `submit` is given: a mapping, a task file or a batch script."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jcs_client import inputs
from jcs_client.base import Object
from jcs_client.batch import script
from jcs_client.encoding import to_json
from jcs_client.errors import local_errors
from jcs_common.formats import documents
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import is_path

TaskSource = Mapping[str, Any] | str | os.PathLike[str]
DEFAULT_FILE = "jcs.yaml"


def read_file(file: str | os.PathLike[str], limits: Limits) -> bytes:
    """`-` is standard input."""
    with local_errors():
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as stream:
            content = stream.read(limits.document_size + 1)
        documents.check_size(len(content), limits)
    return content


def load(
    task: TaskSource,
    limits: Limits,
    code: str | os.PathLike[str] | None = None,
    list_clusters: Callable[[], list[Object]] = list,
) -> tuple[documents.Document, Path]:
    """The task, and the folder that its paths are relative to. Only a batch script calls `list_clusters`."""
    with local_errors():
        if isinstance(task, Mapping):
            document, base = _from_mapping(dict(task), limits), Path()
        else:
            content, base = read_file(task, limits), Path(task).parent
            if script.is_script(text := documents.decode(content)):
                file = None if task == "-" else Path(task)
                document = script.translate(text, file, list_clusters(), limits, has_code=code is not None)
            else:
                document = documents.load_one(content, limits)
    if code is not None:
        inputs.set_code(document.data, code)
    return document, base


def keep_paths(loaded: Any, given: Mapping[str, Any]) -> None:
    """Make sure that inputs given as path objects stay paths.

    As text, Path("./src") is `src`, which names a package.
    """
    by_place = dict(inputs.input_mappings(loaded))
    for place, sources in inputs.input_mappings(dict(given)):
        paths = {name: source for name, source in sources.items() if isinstance(source, os.PathLike)}
        by_place[place].update({str(name): _as_path_text(path) for name, path in paths.items()})


def _from_mapping(task: Object, limits: Limits) -> documents.Document:
    document = documents.load_one(to_json(task, limits), limits)
    keep_paths(document.data, task)
    return document


def _as_path_text(path: os.PathLike[str]) -> str:
    text = os.fspath(path)
    return text if is_path(text) or os.path.splitdrive(text)[0] or text.startswith(os.sep) else f"./{text}"
