"""Applies a rerun's dotted keys, such as `params.lr`, to a task's document."""

import copy
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from jcs_common.errors import Invalid, UserError, shown, unknown
from jcs_common.formats import documents
from jcs_common.formats.documents import VERBATIM_MAPPINGS
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import is_path, normalise
from jcs_common.formats.schema import Schema
from jobs.spec.graph import SINGLE_JOB_NAME
from jobs.spec.placeholders import params_in
from jobs.spec.schema import ClusterOverrides, JobFields, TaskSpec
from jobs.spec.submitted import jobs_in
from jobs.warnings import MAX_MESSAGE, JobWarning, WarningCode

Path = tuple[str, ...]
Holder = dict[str, Any]
_FIXED = frozenset({"project", "source", "warnings", "jobs"})
_OF_TASK = TaskSpec.model_fields.keys() - JobFields.model_fields.keys()
_TEXT = frozenset({"name", "description", "setup", "output"})
_OF_TEXT = VERBATIM_MAPPINGS - {"sweep"} | {"metrics"}
_MOST_CHANGES = 200


class RerunSpec(Schema):
    set: dict[str, Any] = Field(
        {},
        max_length=_MOST_CHANGES,
        description="New values by dotted key, like `params.lr` or `jobs.train.time_limit`. Null removes the key.",
    )
    resume: bool = Field(False, description="Each job starts from a copy of the checkpoint of its original.")
    no_cache: bool = Field(False, description="Run the jobs that have `cache`, even if they could be reused.")


class ChangedDocument:
    def __init__(self, document: Holder, changes: Mapping[str, Any], limits: Limits) -> None:
        self.data = copy.deepcopy(document)
        self.warnings: list[JobWarning] = []
        self._limits = limits
        self._jobs: dict[str, Any] = {name or SINGLE_JOB_NAME: job for name, job in jobs_in(self.data).items()}
        self._paths: defaultdict[str, list[Path]] = defaultdict(list)
        self._new_params: list[tuple[str, str, list[str]]] = []  # The job, the param, and those that the job had.
        for key, value in changes.items():
            try:
                self._apply(normalise(key), value)
            except UserError as refusal:
                raise Invalid(refusal.problems[0].detail, code=refusal.problems[0].code, attr=_attr(key)) from None
        self._warn_of_surprises()

    def sets(self, job: str, *path: str) -> bool:
        """Whether a change gave this key of the job, or a mapping that holds it."""
        return any(path[: len(each)] == each for each in self._paths[job])

    def sets_anywhere(self, *path: str) -> bool:
        return any(self.sets(job, *path) for job in self._jobs)

    def _apply(self, key: str, value: Any) -> None:
        named, rest = self._split_job(key)
        path = _split(rest)
        if not all(path) or len(path) > self._limits.document_depth:
            raise Invalid("A key is written like params.lr or resources.gpu.")
        if path[0] in _FIXED or (named and path[0] == "name"):
            raise Invalid("A rerun cannot change this. Submit a new task.")
        if path[0] not in (known := JobFields.model_fields.keys() | (set() if named else _OF_TASK - _FIXED)):
            as_param = any(_has(job, ("params", rest)) for job in self._jobs.values())
            detail = f"This is a param: write params.{rest}." if as_param else unknown("key", path[0], known)
            raise Invalid(detail, code="unknown_key")
        value = self._read(path, value)
        if path[0] in _OF_TASK:
            _put(self.data, path, value)
            return
        for name in [named] if named else self._jobs_with(path):
            job = self._jobs[name]
            if value is not None and _is_param(path) and not _has(job, path):
                self._new_params.append((name, path[1], [*(job.get("params") or {}), *_varied(job)]))
            _put_in_job(job, path, copy.deepcopy(value))
            self._paths[name].append(path)

    def _split_job(self, key: str) -> tuple[str | None, str]:
        """The job that a key starts with, by name or by index, and the rest of the key."""
        if not key.startswith("jobs."):
            return None, key
        rest = key.removeprefix("jobs.")
        names = {str(index): name for index, name in enumerate(self._jobs)} | {name: name for name in self._jobs}
        if rest in names:
            raise Invalid(f"Name one of the job's keys, like {key}.params.lr.")
        if not (found := [each for each in names if rest.startswith(f"{each}.")]):
            raise Invalid(unknown("job", rest.partition(".")[0], self._jobs), code="unknown_job")
        longest = max(found, key=len)  # A job's name may hold dots.
        return names[longest], rest.removeprefix(f"{longest}.")

    def _jobs_with(self, path: Path) -> list[str]:
        """The jobs that a key without a job's name is for."""
        if len(self._jobs) == 1:
            return list(self._jobs)
        if having := [name for name, job in self._jobs.items() if _has(job, path)]:
            return having
        example = ".".join(["jobs", next(iter(self._jobs)), *path])
        raise Invalid(f"None of the task's jobs has this key. To add it, name the job, like {example}.")

    def _read(self, path: Path, value: Any) -> Any:
        """Text stays as typed, except where it spells a list or a mapping and the key can take one."""
        field, *below = path[2:] if path[0] == "per_cluster" and path[2:] else path
        if not isinstance(value, str) or field in _TEXT or (below and field in _OF_TEXT):
            return value
        if field == "inputs" and is_path(value):
            raise Invalid("A rerun uploads nothing. Push the folder with `jcs package push`, and name its package.")
        if not value.startswith(("[", "{")):
            return value.split(",") if field == "sweep" and below else value
        # Under its field's name, `null` in a mapping of params stays text, as in a task file.
        holder = field if field in VERBATIM_MAPPINGS else "value"
        try:
            read = documents.load_one(f"{holder}: {value}".encode(), self._limits).data[holder]
        except Invalid:
            if field == "command":  # A script may start with a bracket.
                return value
            raise
        return value if field == "command" and not isinstance(read, list) else read

    def _warn_of_surprises(self) -> None:
        for job, name, known in self._new_params:
            if name not in params_in(json.dumps(self._jobs[job], ensure_ascii=False)):
                problem = unknown("param", name, known) if known else f"The job had no param {shown(name)}."
                self._warn(WarningCode.NEW_PARAM, f"{problem} It is added all the same.")
        for job, fields in self._jobs.items():
            for path in self._paths[job]:
                for own in (("per_cluster", cluster, *path) for cluster in _overriding(fields, path)):
                    if not self.sets(job, *own):
                        message = f"On {own[1]}, {'.'.join(own)} still wins over {'.'.join(path)}. Set that too."
                        self._warn(WarningCode.OVERRIDDEN_KEY, message)

    def _warn(self, code: WarningCode, message: str) -> None:
        self.warnings.append(JobWarning(code=code, message=message[:MAX_MESSAGE]))


def _attr(key: str) -> str:
    return f"set.{key[:200]}"


def _split(key: str) -> Path:
    """The names of params, labels and clusters may hold dots."""
    field, dot, rest = key.partition(".")
    if not dot:
        return (field,)
    if field in VERBATIM_MAPPINGS:
        return field, rest
    parts = rest.split(".")
    if field == "metrics" or (field, parts[0]) == ("search", "space"):
        return (field, rest) if field == "metrics" else (field, *rest.split(".", 1))
    if field != "per_cluster":
        return field, *parts
    for index, part in enumerate(parts[1:], 1):
        if part in ClusterOverrides.model_fields:
            return field, ".".join(parts[:index]), *_split(".".join(parts[index:]))
    return field, *parts


def _is_param(path: Path) -> bool:
    return len(path) == 2 and path[0] in ("params", "sweep")


def _holds(holder: Any, path: Path) -> bool:
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder is not None


def _overriding(job: Holder, path: Path) -> list[str]:
    clusters = job.get("per_cluster")
    return [name for name, own in clusters.items() if _holds(own, path)] if isinstance(clusters, dict) else []


def _has(job: Holder, path: Path) -> bool:
    paths = [("params", path[1]), ("sweep", path[1])] if _is_param(path) else [path]
    is_varied = _is_param(path) and path[1] in _varied(job)
    return is_varied or any(_holds(job, each) or _overriding(job, each) for each in paths)


def _settings(job: Holder) -> list[Holder]:
    """Those of a sweep that is a list."""
    return [each for each in sweep if isinstance(each, dict)] if isinstance(sweep := job.get("sweep"), list) else []


def _varied(job: Holder) -> list[str]:
    """The params that differ between a job's members."""
    search = job.get("search")
    holders = [job.get("sweep"), search.get("space") if isinstance(search, dict) else None, *_settings(job)]
    return list(dict.fromkeys(name for each in holders if isinstance(each, dict) for name in each))


def _put_in_job(job: Holder, path: Path, value: Any) -> None:
    if _is_param(path):
        fixed = "params", path[1]
        swept = ("search", "space", path[1]) if job.get("search") else ("sweep", path[1])
        if path == fixed and (having := [each for each in _settings(job) if path[1] in each]):
            for setting in having:
                del setting[path[1]]
            if value is None and not _holds(job, fixed):
                return
        elif path == fixed and _holds(job, swept):
            # It stays a sweep, so that the jobs which read its outputs find the same folders.
            path, value = swept, value if value is None or isinstance(value, list) else [value]
        elif path == swept and value is not None and _holds(job, fixed):
            _put(job, fixed, None)
    _put(job, path, value)


def _put(holder: Holder, path: Path, value: Any) -> None:
    """None removes the key."""
    for depth, key in enumerate(path[:-1], 1):
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder := holder[key], dict):
            raise Invalid(f"{shown('.'.join(path[:depth]))} is not a mapping. Set the whole of it.")
    if value is not None:
        holder[path[-1]] = value
    elif holder.pop(path[-1], None) is None:
        raise Invalid(f"There is no {shown(path[-1])} to remove.", code="unknown_key")
