"""Turns a function and its arguments into packages and a task."""

import re
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jcs_client.base import Object
from jcs_client.client import Client
from jcs_client.errors import ApiError, BadInput, JcsError, local_errors
from jcs_client.functions import advice, modules, pickling
from jcs_client.functions.errors import PythonMismatch
from jcs_client.hashing import SETTLED_AFTER_NS
from jcs_common.formats.names import as_name

# Every executor uses these names, so that a project's packages do not grow in number with its calls.
CALLS, MODULES, RESULTS = "function-calls", "function-modules", "function-result"
LABEL = "executor"
_OWN_FIELDS = ("command", "append_params", "sweep", "search", "jobs")
_OWN_INPUTS = ("jcs_calls", "jcs_modules")


def checked_fields(given: Mapping[str, Any]) -> Object:
    """The user's job fields, with the caller's version of Python filled in. The server checks the rest."""
    fields = {name: value for name, value in given.items() if value is not None}
    if "max_workers" in fields:
        raise BadInput("An Executor has no max_workers. Its queue and clusters decide how many jobs run at once.")
    if fields.get("cache"):
        raise BadInput("An Executor has no cache, since it deletes each call and its result once that has been read.")
    for name in ("inputs", "labels", "per_cluster"):
        if not isinstance(fields.get(name, {}), Mapping):
            raise BadInput(f"`{name}` must be a mapping.")
    for holder in (fields, *(each for each in fields.get("per_cluster", {}).values() if isinstance(each, Mapping))):
        taken = [name for name in _OWN_FIELDS if name in holder]
        taken += [f"inputs.{name}" for name in _OWN_INPUTS if name in (holder.get("inputs") or ())]
        if taken:
            raise BadInput(f"An Executor sets `{taken[0]}` itself. Leave it out.")
    if LABEL in fields.get("labels", {}):
        raise BadInput(f"An Executor sets the label `{LABEL}` itself. Use another key.")
    if "per_cluster" in fields:
        fields["per_cluster"] = {
            name: _with_version(own, fields.get("image")) if isinstance(own, Mapping) else own
            for name, own in fields["per_cluster"].items()
        }
    return _with_version(fields)


def _with_version(fields: Mapping[str, Any], outer_image: object = None) -> Object:
    if isinstance(python := fields.get("python"), Mapping):
        if python.get("version") is None and not (python.get("project") or fields.get("image") or outer_image):
            return {**fields, "python": {**python, "version": pickling.VERSION}}
        if (asked := re.match(r"\d+\.\d+", str(python.get("version")))) and asked[0] != pickling.VERSION:
            raise PythonMismatch(advice.for_mismatch(f"{sys.implementation.name} {asked[0]}", fields))
    return dict(fields)


class Submitter:
    def __init__(self, client: Client, fields: Object) -> None:
        self._client, self._fields = client, fields
        self.id = uuid.uuid4().hex  # Its tasks have this as their label.
        self._is_checked = False
        self._pushed: tuple[object, str] | None = None  # The modules' sizes and times, and their version.

    def submit(
        self, function: Callable[..., Any], chunks: Sequence[pickling.Chunk], is_map: bool
    ) -> tuple[Object, str]:
        """The task, and the version that holds its calls."""
        task = self._task(function) | ({"sweep": {"jcs_index": range(len(chunks))}} if is_map else {})
        with local_errors(), tempfile.TemporaryDirectory() as folder:
            pickling.write_calls(Path(folder), function, chunks)
            if not self._is_checked:  # A mistyped field is refused before anything is uploaded.
                self._client.submit(self._task(function), dry_run=True, code=self._fields.get("code"))
                self._is_checked = True
            inputs = {"jcs_modules": self._push_modules(), "jcs_calls": self._push(folder, CALLS)}
        try:
            return self._post(task, inputs), inputs["jcs_calls"]
        except BaseException:
            self._withdraw(inputs["jcs_calls"])
            raise

    def _task(self, function: Callable[..., Any]) -> Object:
        while isinstance(function, partial):
            function = function.func
        name = str(getattr(function, "__name__", type(function).__name__)).strip("<>")
        return {
            "name": as_name(name, "function", self._client._limits.name_length),
            "output": RESULTS,
            **{key: value for key, value in self._fields.items() if key != "code"},
            "command": f'python3 "$JCS_INPUT_JCS_MODULES/{modules.START}"',
            "append_params": False,
            "labels": {**self._fields.get("labels", {}), LABEL: self.id},
        }

    def _post(self, task: Object, inputs: dict[str, str]) -> Object:
        def post() -> Object:
            whole = task | {"inputs": {**task.get("inputs", {}), **inputs}}
            return self._client.submit(whole, idempotency_key=key, code=self._fields.get("code"))

        key = str(uuid.uuid4())
        try:
            return self._client._http.persistently(post)
        except ApiError as error:
            if not any(problem.attr == "inputs.jcs_modules" for problem in error.errors):
                raise
        self._pushed = None  # Someone has deleted that version.
        inputs["jcs_modules"] = self._push_modules()
        return post()

    def _withdraw(self, calls: str) -> None:
        """Undo a submit that was refused or interrupted. If its task was stored even so, no future would watch it."""
        with suppress(JcsError):
            try:
                self._client.delete_version(calls)
            except ApiError:
                for task in self._client.tasks(limit=10, label=f"{LABEL}={self.id}"):
                    if self._client.jobs(task, limit=1)[0]["inputs"].get("jcs_calls") == calls:
                        self._client.cancel(task)

    def _push_modules(self) -> str:
        files = modules.own_files(sys.modules.copy())
        stats = {path: file.stat() for path, file in files.items()}
        stamp = {path: (each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in stats.items()}
        if (pushed := self._pushed) and pushed[0] == stamp:
            return pushed[1]
        # A file that is written again within the file system's resolution would look unchanged.
        is_settled = all(time.time_ns() - each.st_mtime_ns > SETTLED_AFTER_NS for each in stats.values())
        with tempfile.TemporaryDirectory() as folder:
            modules.write_modules(Path(folder), files)
            reference = self._push(folder, MODULES)
        self._pushed = (stamp, reference) if is_settled else None
        return reference

    def _push(self, folder: str, name: str) -> str:
        push = partial(self._client.push, folder, name, store=self._fields.get("store"))
        return str(self._client._http.persistently(push)["reference"])
