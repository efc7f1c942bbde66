"""A future for each job, and the futures of one task together."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from jcs_client.base import Object
from jcs_client.client import Client
from jcs_client.errors import ApiError, JcsError, Unreachable
from jcs_client.functions.outcomes import Outcome, Reader
from jcs_client.tasks import FINAL
from jcs_client.transport import is_temporary, route

_SERVER_ERROR_PATIENCE = 60

Result = TypeVar("Result")


class JobFuture(Future[Result]):
    """`task` is its task's name, and `job` its job as last seen.

    It stays pending until its job ends, because the base class refuses to cancel a future that runs.
    """

    def __init__(self, task: str, job: Object, on_cancel: Callable[[], object]) -> None:
        super().__init__()
        self.task, self.job, self._on_cancel = task, job, on_cancel
        self._first_cancel = threading.Lock()

    def running(self) -> bool:
        return not self.done() and self.job["state"] in ("running", "returning", "succeeded", "failed")

    def cancel(self) -> bool:
        """Also cancel the job, even if it runs. If the server is out of reach, it is told once it is back."""
        if self.mark_cancelled():
            self._on_cancel()
        return self.cancelled()

    def mark_cancelled(self) -> bool:
        """Cancel the future alone. True only the first time."""
        is_first = super().cancel() and self._first_cancel.acquire(blocking=False)
        if is_first:
            self.set_running_or_notify_cancel()  # Without this, `wait` and `as_completed` would go on waiting.
        return is_first


class TaskFutures:
    """Any thread may cancel. Only the poller calls `refresh` and `collect`."""

    def __init__(self, client: Client, task: Object, calls: str, fields: Object, is_chunked: bool) -> None:
        self._client, self._calls, self._is_chunked = client, calls, is_chunked
        self.id, self.name, self._counts = task["id"], task["name"], task["counts"]
        self._reader = Reader(client, self.name, fields)
        # By job, in the order of the items. A future leaves once its job has ended and its callbacks have run.
        self.open = {job["id"]: JobFuture[Any](self.name, job, self.send_cancels) for job in task["jobs"]}
        self._cancels_sent: set[int] = set()
        self._failing_since: dict[int | None, float] = {}
        self._all_succeeded = True

    @property
    def is_busy(self) -> bool:
        """Whether there is more to wait for than jobs that have been told to stop."""
        return not self._cancels_sent.issuperset(self.open.copy())

    def cancel(self) -> None:
        """Cancel all futures that are not done. `send_cancels` then needs one request."""
        for future in self.open.copy().values():
            future.mark_cancelled()

    def send_cancels(self) -> bool:
        """False if the server could not be told. The poller then tries again."""
        futures = self.open.copy()
        unsent = [job for job, future in futures.items() if job not in self._cancels_sent and future.cancelled()]
        if unsent and all(future.done() for future in futures.values()):
            requests = [(route("tasks", self.id, "cancel"), {"members": "false"}, unsent)]
        else:
            requests = [(route("jobs", job, "cancel"), {}, [job]) for job in unsent]
        for path, params, jobs in requests:
            try:
                self._client._call("POST", path, params, repeatable=True)
            except JcsError as error:
                if self._may_pass(error, jobs[0]):
                    return False
            self._cancels_sent.update(jobs)
        return True

    def has_news(self, counts: Object | None) -> bool:
        """`counts` are its jobs by state, or None if the task is not listed as unfinished."""
        return not FINAL.issuperset(self._counts) if counts is None else counts != self._counts

    def refresh(self) -> None:
        try:
            task = self._client.task(self.id)
        except JcsError as error:
            if isinstance(error, Unreachable):
                raise
            if not self._may_pass(error, None):
                self.fail(error)
            return
        self._failing_since.pop(None, None)
        self._counts = task["counts"]
        for job in task["jobs"]:
            if future := self.open.get(job["id"]):
                future.job = job

    def collect(self) -> None:
        """Finish the futures whose jobs have ended."""
        for job, future in self.open.copy().items():
            if future.job["state"] not in FINAL:
                continue
            if future.job["state"] == "cancelled":
                future.mark_cancelled()
            try:
                # A result that nobody wants is still read, to learn whether its package can be deleted.
                is_wanted = future.job["state"] == "succeeded" or not future.cancelled()
                outcome = self._reader.read(future.job) if is_wanted else Outcome()
            except Unreachable:
                raise
            except Exception as error:
                outcome = None if self._may_pass(error, job) else Outcome(error=error)
            if outcome:
                self._finish(future, outcome)
                del self.open[job]

    def fail(self, error: BaseException) -> None:
        """Give up on the task. Its jobs go on."""
        for job, future in self.open.copy().items():
            with suppress(InvalidStateError):
                future.set_exception(error)
            del self.open[job]

    def _finish(self, future: JobFuture[Any], outcome: Outcome) -> None:
        self._all_succeeded &= future.job["state"] == "succeeded"
        self._delete(outcome.spent)
        if self._all_succeeded and len(self.open) == 1:  # Otherwise `jcs retry` needs the calls.
            self._delete(self._calls)
        with suppress(InvalidStateError):  # It has been cancelled.
            if outcome.results is None:
                future.set_exception(outcome.error)
            else:
                future.set_result(outcome.results if self._is_chunked else outcome.results[0])

    def _delete(self, reference: str | None) -> None:
        if reference:
            with suppress(JcsError):  # A version that stays costs only space.
                self._client.delete_version(reference)

    def _may_pass(self, error: Exception, job: int | None) -> bool:
        """Whether to try again: through an outage of any length, and for a while after other faults of the server."""
        if is_temporary(error) and not (isinstance(error, ApiError) and error.errors[0].code == "content_missing"):
            return True
        since = self._failing_since.setdefault(job, time.monotonic())
        return isinstance(error, ApiError) and error.status >= 500 and time.monotonic() - since < _SERVER_ERROR_PATIENCE
