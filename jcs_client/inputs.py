"""The inputs of a task or a service that are paths on this machine."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jcs_client import windows
from jcs_client.errors import BadInput
from jcs_common.errors import Problem, shown, unknown
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import is_path, with_suffix

_KEYS = ("git", "path", "follow_links")
_PLACEHOLDER = re.compile(r"\$\{\{\s*params\.([^\s}]*)\s*\}\}")
_REMOTE = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")
_BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)


@dataclass(frozen=True)
class Selection:
    """Which files to upload. Inputs with equal selections share one upload."""

    path: Path
    by_git: bool = False
    follow_links: bool = False

    def __str__(self) -> str:
        return f"git:{self.path}" if self.by_git else str(self.path)


@dataclass(frozen=True)
class PathInput:
    holder: dict[str, Any]  # The `inputs` mapping that has this input.
    name: str
    attr: str
    job: int | None  # The index of its job in `jobs`.
    written: str  # The path as the user gave it, with params filled in.
    selection: Selection


def path_inputs(task: Any, base: Path) -> Iterator[PathInput]:
    """`base` is the folder that paths are relative to."""
    for index, prefix, job in _jobs(task):
        _copy_to_clusters(job)
        varied = _varied(job)
        for place, fields in _variants(prefix, job):
            params, inputs = _mapping(job, "params") | _mapping(fields, "params"), _mapping(fields, "inputs")
            for name, source in inputs.items():
                attr = f"{place}inputs.{name}"
                if _is_path_input(source, params, varied):
                    text, by_git, follow_links = _parse(source, attr)
                    _check_params(text, params, varied, attr)
                    written = _filled(text, params)
                    selection = Selection(_resolve(written, base), by_git, follow_links)
                    yield PathInput(inputs, name, attr, index, written, selection)


def input_mappings(task: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each `inputs` mapping in the task, with its field path."""
    for _, prefix, job in _jobs(task):
        for place, fields in _variants(prefix, job):
            yield f"{place}inputs", _mapping(fields, "inputs")


def set_code(task: Any, folder: str | os.PathLike[str]) -> None:
    """Make `{git: folder}` the input `code` of every job."""
    if not os.fspath(folder):
        raise BadInput("--code needs a folder, such as `.`.")
    source = {"git": str(Path(os.path.expanduser(folder)).absolute())}
    for _, _, job in _jobs(task):
        if job.get("jobs") is None and isinstance(inputs := job.get("inputs") or {}, dict):
            job["inputs"] = inputs | {"code": source}


def package_name(task: Mapping[str, Any], source: PathInput, limits: Limits) -> str:
    """The package name for an upload. The suffix keeps it from becoming the newest version of a user's own package."""
    stem = task.get("name")
    return with_suffix(stem if isinstance(stem, str) else "task", f"-{source.name}-upload", limits.name_length)


def _jobs(task: Any) -> Iterator[tuple[int | None, str, dict[str, Any]]]:
    """The task itself, then each of `jobs`. Anything malformed is passed over here, and refused by the server."""
    if isinstance(task, dict):
        yield None, "", task
        jobs = task.get("jobs")
        for index, job in enumerate(jobs if isinstance(jobs, list | tuple) else ()):
            if isinstance(job, dict):
                yield index, f"jobs.{index}.", job


def _variants(prefix: str, job: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield prefix, job
    for cluster, fields in _mapping(job, "per_cluster").items():
        yield f"{prefix}per_cluster.{cluster}.", fields


def _mapping(holder: Any, key: str) -> dict[str, Any]:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def _varied(job: dict[str, Any]) -> dict[str, Any]:
    """The values of each param that differs between the job's members."""
    varied = _mapping(job, "sweep") | _mapping(job.get("search"), "space")
    for setting in settings if isinstance(settings := job.get("sweep"), list) else ():
        for name, value in setting.items() if isinstance(setting, dict) else ():
            varied.setdefault(name, []).append(value)
    return varied


def _copy_to_clusters(job: dict[str, Any]) -> None:
    """Copy a path input into `per_cluster` wherever a cluster overrides a param in the path.

    The server never sees the path, so it cannot fill the param in.
    """
    params = _mapping(job, "params")
    for fields in _mapping(job, "per_cluster").values():
        own = _mapping(fields, "params")
        for name, source in _mapping(job, "inputs").items():
            is_changed = own.keys() & _PLACEHOLDER.findall(str(source))
            is_local = is_changed and any(_is_path_input(source, each, {}) for each in (params, params | own))
            if is_local and isinstance(inputs := fields.get("inputs") or {}, dict):
                fields["inputs"] = {name: source} | inputs


def _is_path_input(source: Any, params: Mapping[str, Any], sweep: Mapping[str, Any]) -> bool:
    if not isinstance(source, str):
        return isinstance(source, dict) and bool(source) and not source.keys() & {"job", "best", "upload"}
    swept = [name for name in _PLACEHOLDER.findall(source) if isinstance(sweep.get(name), list)]
    members = ({**params, name: value} for name in swept for value in sweep[name])
    return _is_local(_filled(source, params)) or any(_is_local(_filled(source, member)) for member in members)


def _is_local(source: str) -> bool:
    # A package's name may hold a backslash, but on Windows nobody means that.
    return is_path(source) or (windows.IS_HOST and "\\" in source)


def _parse(source: str | dict[str, Any], attr: str) -> tuple[str, bool, bool]:
    """The path, whether git chooses its files, and whether links are followed."""
    if isinstance(source, str):
        return source, False, False
    for key in source:
        if key not in _KEYS:
            raise _refusal(unknown("key", key, [*_KEYS, "job"]), f"{attr}.{key}", "unknown_key")
    if ("git" in source) == ("path" in source):
        raise _refusal("Give either git or path, like {git: .} or {path: ./data}.", attr)
    key = "git" if "git" in source else "path"
    if not isinstance(text := source[key], str) or not text:
        raise _refusal("Expected a path, like . or ./src.", f"{attr}.{key}")
    if _REMOTE.match(text):
        raise _refusal(f"{shown(text)} is not on this machine. Clone or download it, and name its folder.", attr)
    follow_links = _BOOLEANS.get(str(source.get("follow_links") or "false").lower())
    if follow_links is None:
        raise _refusal("Expected true or false.", f"{attr}.follow_links")
    return text, key == "git", follow_links


def _check_params(path: str, params: Mapping[str, Any], sweep: Mapping[str, Any], attr: str) -> None:
    for name in _PLACEHOLDER.findall(path):
        if name in sweep:
            raise _refusal(
                f"A path cannot hold the swept param {shown(name)}, since it is uploaded once for the whole sweep."
                " Upload the folder above and choose in the command, or push each folder with `jcs package push` and"
                " sweep over the packages' names.",
                attr,
            )
        if name not in params:
            raise _refusal(unknown("param", name, params), attr)
        if not isinstance(params[name], str) or not _filled(path, params):
            raise _refusal(f"The param {shown(name)} must be a single value that makes a path.", attr)


def _filled(text: str, params: Mapping[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda match: value if isinstance(value := params.get(match[1]), str) else match[0], text)


def _resolve(source: str, base: Path) -> Path:
    path = base / os.path.expanduser(source)
    as_on_windows = base / source.replace("\\", "/")
    return as_on_windows if not os.path.lexists(path) and os.path.lexists(as_on_windows) else path


def _refusal(detail: str, attr: str, code: str = "invalid") -> BadInput:
    return BadInput([Problem(code, detail, attr)])
