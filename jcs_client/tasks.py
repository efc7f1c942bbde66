import copy
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from jcs_client import inputs, taskfiles
from jcs_client.base import Object
from jcs_client.encoding import to_json
from jcs_client.errors import ApiError, BadInput, JcsError
from jcs_client.inputs import Selection
from jcs_client.pacing import Pace
from jcs_client.packages import PackageCalls
from jcs_client.taskfiles import TaskSource
from jcs_client.transport import route
from jcs_client.uploads import Uploads
from jcs_common.errors import unknown
from jcs_common.formats.documents import Document
from jcs_common.formats.names import normalise

# A task or a job: its id, the object that a call returned, or for a task its name or NAME@latest.
Ref = int | str | Mapping[str, Any]
FINAL = frozenset({"succeeded", "failed", "cancelled", "skipped"})
_MOST_WARNINGS = 100  # The most that the server accepts with a task.
_OWN_NOTES = ("source", "warnings")  # The client adds these to a task. They change nothing about how it runs.


class TaskCalls(PackageCalls):
    # Called with a task that was asked for by its bare name, when newer tasks asked for that name too.
    on_newer: Callable[[Object], None] | None = None

    def submit(
        self,
        task: TaskSource,
        *,
        dry_run: bool = False,
        idempotency_key: str | None = None,
        code: str | os.PathLike[str] | None = None,
        no_cache: bool = False,
    ) -> Object:
        """Submit a mapping, a task file or a batch script. `code` becomes every job's input `code: {git: PATH}`.

        Inputs that are paths are uploaded, but only for a task that is accepted. With `no_cache`, no result is reused.
        """
        headers = _once(idempotency_key)
        document, base = taskfiles.load(task, self._limits, code, partial(self._list, "clusters/"))
        if no_cache and isinstance(document.data, dict):
            document.data["no_cache"] = True
        with located(document):
            sources = list(inputs.path_inputs(document.data, base))
            if sources or dry_run:
                for source in sources:
                    source.holder[source.name] = {"upload": str(source.selection)}
                plan = self._post_task(document.data, {"dry_run": "true"})
                uploads = Uploads(sources, self._limits.package_files)
                _record(document.data, uploads.source(), warnings := uploads.warnings())
                if dry_run:
                    # Asked again, so that the server lists these warnings as it would for the task.
                    plan = self._post_task(document.data, {"dry_run": "true"}) if warnings else plan
                    return _with_sizes(plan, uploads)
                self._upload(document.data, uploads)
            return self._post_task(document.data, headers=headers)

    def rerun(
        self,
        task: Ref,
        set: Mapping[str, Any] | None = None,  # noqa: A002 - as in the API.
        *,
        resume: bool = False,
        no_cache: bool = False,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> Object:
        """Submit a new task with the same spec and input versions.

        `set` has new values by dotted key, like `{"params.lr": 0.1}`; None removes a key. With `resume`, each job
        starts from a copy of its original's checkpoint. With `no_cache`, no result is reused.
        """
        self._require_reruns(self.task(task, members=False))
        # The name goes as it was given: if the key is sent again, NAME@latest has become the rerun itself.
        path, body = route("tasks", _id(task), "rerun"), {"set": dict(set or {}), "resume": resume}
        body |= {"no_cache": True} if no_cache else {}
        return self._post(body, {"dry_run": dry_run or None}, _once(idempotency_key), path)

    def run(self, command: str | Sequence[str], *, code: str | os.PathLike[str] | None = None, **fields: Any) -> Object:
        """Submit one job. `fields` are those of a task file."""
        return self.submit({"command": command, **fields}, code=code)

    def tasks(self, *, limit: int | None = 100, **filters: Any) -> list[Object]:
        """Newest first. Filters: state, user, queue, name, and label as KEY=VALUE."""
        return self._list("tasks/", limit, **filters)

    def task(self, task: Ref, *, members: bool = True) -> Object:
        """Without `members`, sweeps show only as counts, which is far cheaper for large ones."""
        found = self._call("GET", route("tasks", _id(task)), {"members": None if members else "false"})
        if self.on_newer and found.get("newer") and normalise(str(_id(task))) == found["asked_name"]:
            self.on_newer(found)
        return found

    def cancel(self, task: Ref, *, sweep: str | None = None, force: bool = False) -> Object:
        """A command that has already ended keeps its result, unless `force` stops that on its way back."""
        params = {"sweep": sweep, "force": force or None}
        return self._call("POST", route("tasks", self._task_id(task), "cancel"), params, repeatable=True)

    def retry(self, task: Ref, *, sweep: str | None = None) -> Object:
        """Run again the jobs that did not succeed: all of them, or one sweep's."""
        if sweep is not None:  # An older server would ignore this, and retry the whole task.
            self._require_reruns(task := self.task(task, members=False))
        return self._call("POST", route("tasks", self._task_id(task), "retry"), {"sweep": sweep})

    def release(self, task: Ref) -> Object:
        return self._call("POST", route("tasks", self._task_id(task), "release"), repeatable=True)

    def set_priority(self, task: Ref, priority: str) -> Object:
        path = route("tasks", self._task_id(task), "priority")
        return self._call("POST", path, json={"priority": priority}, repeatable=True)

    def task_schema(self) -> Object:
        """The JSON Schema of a task file."""
        return self._call("GET", "schema/task.json")

    def watch(self, task: Ref, timeout: float | None = None) -> Iterator[Object]:
        """Yield the task whenever it has changed, until it ends. It rides out a restart of the server.

        Until the end, sweeps show only as counts.
        """
        pace, shown = Pace(timeout), None
        current = self.task(task, members=False)
        while True:
            if current["state"] in FINAL and current["sweeps"]:
                current = self._patiently(partial(self.task, current), pace)
            if current != shown:
                yield (shown := current)
            if current["state"] in FINAL:
                return
            pace.rest(f"The task {current['name']} is still {current['state']}.")
            current = self._patiently(partial(self.task, current, members=False), pace)

    def wait(self, task: Ref, timeout: float | None = None) -> Object:
        """The task once it has ended, however it ended."""
        latest: Object = {}
        for latest in self.watch(task, timeout):  # noqa: B007
            pass
        return latest

    def jobs(self, task: Ref | None = None, *, limit: int | None = None, **filters: Any) -> list[Object]:
        """Newest first. Filters: state, cluster, queue, name, sweep."""
        if task is not None:
            found = self.task(task, members=False)  # An id may name a task of another project than the client's.
            filters = {"task": found["id"], "project": found["project"], **filters}
        return self._list("jobs/", limit, **filters)

    def job(self, job: Ref) -> Object:
        """By its id, or as the calls below name one: its object, `TASK/JOB`, or a task that has only one."""
        return self._call("GET", route("jobs", job if isinstance(job, int) else self._job_id(job)))

    def cancel_job(self, job: Ref, *, force: bool = False) -> Object:
        return self._call(
            "POST", route("jobs", self.job(job)["id"], "cancel"), {"force": force or None}, repeatable=True
        )

    def retry_job(self, job: Ref) -> Object:
        """Run one job again, with the jobs that it had made skipped."""
        found = self.job(job)
        self._require_reruns(self.task(found["task"], members=False))
        return self._call("POST", route("jobs", found["id"], "retry"))

    def fetch(self, job: Ref, *, attempt: int | None = None, timeout: float | None = None) -> Object:
        """Make a package of what a job wrote before it failed or was cancelled, and return that version.

        Its `left_out` says what could not be returned, or is None.
        """
        path, pace = route("jobs", self._job_id(job)), Pace(timeout)
        current = self._call("POST", f"{path}fetch/", {"attempt": attempt}, repeatable=True)
        wrote = [each["number"] for each in current["attempts"] if each["partial_output"]]
        while (left := current["attempts"][(attempt or wrote[-1]) - 1]["partial_output"] or {}).get("fetching"):
            self._tell("fetching", left)
            pace.rest(f"It is still being fetched. {left['message'] or ''}".strip())
            current = self._patiently(partial(self._call, "GET", path), pace)
        if not left.get("package"):
            raise JcsError(left.get("message") or "Its attempt was written off.")
        return self.package(left["package"]) | {"left_out": left["message"]}

    def fetch_checkpoint(self, job: Ref, *, previous: bool = False, timeout: float | None = None) -> Object:
        """Have a job's checkpoint saved, make a package of it, and return that version.

        Its `left_out` says why it may not be the newest, or is None. `previous` takes the store's one before.
        """
        path, pace = route("jobs", self._movable(job)["id"], "checkpoint"), Pace(timeout)
        save = {"saving": False, "message": None} if previous else self._call("POST", path, repeatable=True)
        while save["saving"]:
            pace.rest(f"It is still being saved. {save['message'] or ''}".strip())
            save = self._patiently(partial(self._call, "GET", path), pace)
        version = self._call("POST", f"{path}package/", {"previous": previous or None}, repeatable=True)
        return version | {"left_out": save["message"] and f"This may not be its newest checkpoint. {save['message']}"}

    def move(self, job: Ref, cluster: str) -> Object:
        """Warn and stop a job, and resume it from its checkpoint on that cluster."""
        return self._call("POST", route("jobs", self._movable(job)["id"], "move"), json={"cluster": cluster})

    def _movable(self, job: Ref) -> Object:
        if "checkpoint" not in (found := self.job(job)):
            raise JcsError(f"The server at {self.url} is too old to move a job or its checkpoint. Upgrade it.")
        return found

    def events(self, job: Ref) -> list[Object]:
        return self._list(route("jobs", self._job_id(job), "events"))

    def job_usage(self, job: Ref, *, attempt: int | None = None) -> Object:
        """What an attempt really used, over time: the latest, unless told otherwise."""
        return self._call("GET", route("jobs", self._job_id(job), "usage"), {"attempt": attempt})

    def top(self, task: Ref | None = None, **filters: Any) -> list[Object]:
        """What the running jobs really use just now. Filters: cluster, queue, name, sweep."""
        task_id = None if task is None else self.task(task, members=False)["id"]
        return self._list("jobs/top/", None, task=task_id, **filters)

    def why(self, job: Ref) -> Object:
        return self._call("GET", route("jobs", self._job_id(job), "explain"))

    def log_page(self, job: Ref, offset: int = 0, *, attempt: int | None = None, rank: int = 0) -> Object:
        params = {"offset": offset, "attempt": attempt, "rank": rank}
        return self._call("GET", route("jobs", self._job_id(job), "logs"), params)

    def logs(self, job: Ref, *, attempt: int | None = None, rank: int = 0) -> str:
        """The log so far, of the latest attempt unless told otherwise."""
        return "".join(self.stream_logs(job, attempt=attempt, rank=rank))

    def stream_logs(
        self, job: Ref, *, follow: bool = False, attempt: int | None = None, rank: int = 0
    ) -> Iterator[str]:
        """The log in pieces. Following goes on through retries until the job ends, unless `attempt` is given."""
        job_id, number, offset, pace = self._job_id(job), attempt, 0, Pace()
        while True:
            read = partial(self.log_page, {"id": job_id}, offset, attempt=number, rank=rank)
            page = self._patiently(read, pace) if follow else read()
            if page["text"]:
                yield page["text"]
            advanced, offset, number = page["next_offset"] > offset, page["next_offset"], page["attempt"]
            if advanced and not page["complete"]:
                continue
            if not follow or (page["complete"] and attempt):
                return
            if page["complete"]:
                latest = self._patiently(partial(self.job, job_id), pace)
                if len(latest["attempts"]) > (number or 0):
                    number, offset = (number or 0) + 1, 0
                    continue
                if latest["state"] in FINAL:
                    return
            pace.rest()

    def _task_id(self, task: Ref) -> int | str:
        """A name is looked up first, so that a request that is repeated cannot reach another NAME@latest."""
        return _id(self.task(task, members=False) if isinstance(task, str) and not task.isdigit() else task)

    def _require_reruns(self, task: Object) -> None:
        if "rerun_of" not in task:
            raise JcsError(f"The server at {self.url} is too old to rerun a task or retry a part of one. Upgrade it.")

    def _job_id(self, job: Ref) -> int:
        if isinstance(job, int):
            raise BadInput(f"{job} could be a task or a job. Pass client.task({job}) or client.job({job}).")
        if isinstance(job, Mapping) and "jobs" not in job:
            return int(job["id"])
        task_name, _, name = job.partition("/") if isinstance(job, str) else (job, "", "")
        task = self.task(task_name)
        ids = {each["name"]: int(each["id"]) for each in task["jobs"]}
        if name:
            if (found := ids.get(normalise(name))) is None:
                raise BadInput(unknown("job", name, ids))
            return found
        if len(ids) > 1:
            raise BadInput(f"{task['name']} has {len(ids)} jobs. Name one, like {task['name']}/{next(iter(ids))}.")
        return next(iter(ids.values()))

    def _post_task(self, data: Any, params: Object | None = None, headers: Object | None = None) -> Object:
        """A server from before `source` and `warnings` gets the task without them."""
        try:
            return self._post(data, params, headers)
        except ApiError as error:
            if not any(each.code == "unknown_key" and each.attr in _OWN_NOTES for each in error.errors):
                raise
        answer = self._post({key: data[key] for key in data if key not in _OWN_NOTES}, params, headers)
        return {"warnings": data.get("warnings", [])} | answer

    def _post(
        self, data: Any, params: Object | None = None, headers: Object | None = None, path: str = "tasks/"
    ) -> Object:
        headers = {"Content-Type": "application/json", **(headers or {})}
        body = to_json(data, self._limits)
        return self._call("POST", path, params, data=body, headers=headers, repeatable=True)

    def _upload(self, task: Object, uploads: Uploads) -> None:
        in_project = copy.copy(self)
        in_project.project = task.get("project") or self.project
        references: dict[Selection, str] = {}
        for source in uploads.inputs:
            if source.selection not in references:
                name = inputs.package_name(task, source, self._limits)
                references[source.selection] = in_project._push(uploads.scanned[source.selection], name)["reference"]
            source.holder[source.name] = references[source.selection]


def _with_sizes(plan: Object, uploads: Uploads) -> Object:
    """A dry run's answer, with the sizes that only this machine knows."""
    sizes = {str(selection): local.manifest.size for selection, local in uploads.scanned.items()}
    for planned in (each for job in plan["jobs"] for each in job["copies"]):
        planned["size"] = sizes.get(planned["package"], planned["size"])
    return plan


def _record(task: Object, source: Object | None, warnings: Sequence[Object]) -> None:
    if source:
        task["source"] = source
    if warnings:
        task["warnings"] = [*(task.get("warnings") or []), *warnings][:_MOST_WARNINGS]


def _once(idempotency_key: str | None) -> Object:
    """Headers with which a request whose answer was lost can be sent again."""
    if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable()):
        raise BadInput("An idempotency key is printable ASCII.")
    return {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}


def _id(ref: Ref) -> int | str:
    return ref if isinstance(ref, int | str) else int(ref["id"])


@contextmanager
def located(document: Document) -> Iterator[None]:
    """Add the file's line numbers to errors. The server sees only JSON, so it cannot give them."""
    try:
        yield
    except JcsError as error:
        error.errors = [document.locate(problem) if problem.attr else problem for problem in error.errors]
        raise
