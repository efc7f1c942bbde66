"""Writes the package that holds a task's calls, and unpickles what comes back."""

import json
import linecache
import pickle
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from jcs_client.errors import BadInput
from jcs_client.functions.modules import is_own
from jcs_client.functions.runner import OFFSET

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = f"{sys.implementation.name} {VERSION}"

Chunk = list[tuple[Any, ...]]  # The arguments of each call that one job makes.

_sent_classes: "weakref.WeakSet[type]" = weakref.WeakSet()


def write_calls(folder: Path, function: Callable[..., Any], chunks: Iterable[Chunk]) -> None:
    """All jobs' arguments share one file, because each job checks that every file of its inputs is there."""
    sources: dict[str, list[str]] = {}
    with (folder / "function").open("wb") as file:
        _Pickler(file, sources).write(function, "The function, or something that it uses or is given,")
    with (folder / "arguments").open("wb") as file, (folder / "offsets").open("wb") as offsets:
        first = 0
        for chunk in chunks:
            offsets.write(OFFSET.pack(file.tell()))
            which = f"Item {first}" if len(chunk) == 1 else f"One of the items {first} to {first + len(chunk) - 1}"
            _Pickler(file, sources).write(chunk, which)
            first += len(chunk)
    (folder / "sources.json").write_bytes(json.dumps(sources).encode())
    (folder / "python").write_bytes(PYTHON.encode())
    # Equal calls would otherwise share a version, and the first task to end would delete it.
    (folder / "id").write_bytes(uuid.uuid4().hex.encode())


def load(file: IO[bytes]) -> Any:
    return _Unpickler(file).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc, unused-ignore]
    """Also notes the names from `__main__`, for workers that the function starts, and source text, for tracebacks."""

    def __init__(self, file: IO[bytes], sources: dict[str, list[str]]) -> None:
        super().__init__(file)
        self._sources = sources
        self._names: dict[str, Any] = {}

    def write(self, value: object, subject: str) -> None:
        try:
            self.dump(value)
            self.dump(dict(self._names))  # The memo is shared, so these are references into the first pickle.
        except OSError:
            raise
        except Exception as error:
            raise BadInput(f"{subject} cannot be pickled: {error}") from error

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return self._reduce_code(value)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type | FunctionType):
            if value.__module__ == "__main__" and value.__qualname__.isidentifier():
                self._names.setdefault(value.__qualname__, value)
            if isinstance(value, type):
                _sent_classes.add(value)
        return reduced

    def _reduce_code(self, code: CodeType) -> Any:
        """cloudpickle drops the file's name, without which a traceback has no lines."""
        if (name := code.co_filename) not in self._sources and is_own(name):
            self._sources[name] = linecache.getlines(name)
        build, arguments = self.dispatch_table[CodeType](code)
        return build, tuple(name if isinstance(each, str) and each == "<dynamic-code>" else each for each in arguments)


class _Unpickler(pickle.Unpickler):
    """Leaves the caller's own classes as they are.

    When an instance comes back, cloudpickle would replace its class's methods with copies that have the job's globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if kind in _sent_classes else found(kind, state)
        return found
