"""Reads what a job that has ended gave: its results, its exception, or why there is neither."""

import hashlib
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from jcs_client.base import Object
from jcs_client.client import Client
from jcs_client.errors import ApiError, JcsError, local_errors
from jcs_client.functions import advice, pickling, runner
from jcs_client.functions.errors import JobFailed, PythonMismatch, RemoteError, RemoteTraceback
from jcs_client.transport import route
from jcs_common.formats.entries import read_layout

_TAIL_LINES, _TAIL_CHARACTERS = 30, 4000
_IN_MEMORY = 8 << 20
_FETCH_PATIENCE = 60  # Seconds for which an exception may be stuck on its cluster, before the log stands in for it.


@dataclass(frozen=True)
class Outcome:
    results: list[Any] | None = None
    error: BaseException | None = None
    spent: str | None = None  # A version that holds nothing more of value.


class Reader:
    """Reads the jobs of one task."""

    def __init__(self, client: Client, task: str, fields: Object) -> None:
        self._client, self._task, self._fields = client, task, fields
        self._fetching: dict[int, float] = {}  # By job: when its fetch was last seen with nothing in its way.

    def read(self, job: Object) -> Outcome | None:
        """None while an exception is still on its way from the cluster."""
        if job["state"] == "succeeded":
            return self._unpack(job, job["output"], runner.RESULT)
        detail = self._client.job(job["id"])
        if detail["state"] != job["state"]:  # Someone has retried it.
            return None
        if (job["reason"], detail["exit_code"]) == ("exit_code", runner.RAISED):
            left = self._fetch(detail)
            if left.get("package"):
                return self._unpack(job, left["package"], runner.ERROR)
            if left.get("fetching") and time.monotonic() - self._fetching[job["id"]] < _FETCH_PATIENCE:
                return None
        return Outcome(error=self._failure(job))

    def _fetch(self, job: Object) -> Object:
        """Have the last attempt's output brought back, without waiting for it, and say how far that is."""
        number = len(job["attempts"])
        if job["id"] not in self._fetching:
            path = route("jobs", job["id"], "fetch")
            try:
                job = self._client._call("POST", path, {"attempt": number}, repeatable=True)
            except ApiError as error:
                if error.errors[0].code != "nothing_to_fetch":
                    raise
        left: Object = job["attempts"][number - 1]["partial_output"] or {}
        if job["id"] not in self._fetching or not left.get("message"):
            self._fetching[job["id"]] = time.monotonic()
        return left

    def _unpack(self, job: Object, reference: str | None, name: str) -> Outcome:
        if reference is None:
            return Outcome(error=self._failure(job))
        with self._download(reference, name) as (file, has_more):
            spent = None if has_more or "output" in self._fields else reference
            if file is None:
                return Outcome(error=self._failure(job), spent=spent)
            header = json.loads(file.readline())
            if header["python"] != pickling.PYTHON:
                advised = advice.for_mismatch(header["python"], self._fields)
                return Outcome(error=PythonMismatch(f"{self._name(job)}: {advised}"), spent=spent)
            if name == runner.ERROR:
                return Outcome(error=self._exception(job, header, file), spent=spent)
            try:
                return Outcome(results=pickling.load(file), spent=spent)
            except Exception as cause:
                error = JcsError(
                    f"The result of {self._name(job)} cannot be unpickled here: {cause!r}. It is kept as {name} in"
                    f" the package {reference}."
                )
                error.__cause__ = cause
                return Outcome(error=error)

    @contextmanager
    def _download(self, reference: str, name: str) -> Iterator[tuple[IO[bytes] | None, bool]]:
        """One file of a version, and whether the version also holds the user's own files, which may be large."""
        package, _, number = reference.partition(":")
        path, params = route("packages", package, "versions", number), {"project": self._client.project}
        layout = self._client._http.send("GET", f"{path}layout/", params=params).content
        found, has_more = None, False
        for entry, pieces in read_layout(layout.splitlines(keepends=True)):
            found = (entry, pieces) if entry.path == name else found
            has_more |= not entry.path.startswith((runner.RESULT, runner.ERROR, runner.DRAFT))
        if found is None:
            yield None, has_more
            return
        with local_errors(), tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
            sha256 = hashlib.sha256()
            for blob, offset, length in found[1]:
                part = params | {"offset": offset, "length": length}
                content = self._client._http.send("GET", f"{path}blobs/{blob}/", params=part).content
                sha256.update(content)
                file.write(content)
            if sha256.hexdigest() != found[0].sha256:
                raise JcsError(f"{name} in {reference} does not match its SHA-256. The store may be damaged.")
            file.seek(0)
            yield file, has_more

    def _exception(self, job: Object, header: Object, file: IO[bytes]) -> BaseException:
        where = self._name(job) + (f", rank {header['rank']}" if header["rank"] else "")
        where += f", while {header['step']}" if header["step"] else ""
        error: BaseException
        try:
            error = pickling.load(file)
        except Exception:
            error = RemoteError(f"{header['summary']} (in the job {where})")
        if isinstance(error, ModuleNotFoundError) and error.name:
            error.msg = f"{str(error).rstrip('.')}. {advice.for_missing_module(error.name, self._fields)}"
            error.args = (error.msg,)
        # A frozen dataclass would refuse an ordinary assignment.
        object.__setattr__(error, "__cause__", RemoteTraceback(f"In the job {where}:\n{header['traceback'].rstrip()}"))
        return error

    def _failure(self, job: Object) -> JobFailed:
        reason, message = job["reason"], job["message"] or ""
        if job["state"] == "succeeded":
            reason, message = "no_result", "Its process exited with 0 before the function had returned."
        return JobFailed(f"The job {self._name(job)} failed ({reason}). {message}".strip(), reason, self._log_tail(job))

    def _log_tail(self, job: Object) -> str:
        tail = ""
        with suppress(ApiError):  # The log may be on a cluster that is out of reach.
            for text in self._client.stream_logs(job):
                tail = (tail + text)[-_TAIL_CHARACTERS:]
        return "\n".join(tail.splitlines()[-_TAIL_LINES:])

    def _name(self, job: Object) -> str:
        return f"{self._task}/{job['name']}"
