import concurrent.futures
import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar

from jcs_client.client import Client
from jcs_client.errors import BadInput
from jcs_client.functions.futures import JobFuture, TaskFutures
from jcs_client.functions.pickling import Chunk
from jcs_client.functions.poller import Poller
from jcs_client.functions.submitting import LABEL, Submitter, checked_fields

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Executor(concurrent.futures.Executor):
    """Runs Python functions as jobs. `job_fields` are those of a task file, and `code` is as in `Client.run`."""

    def __init__(self, client: Client | None = None, **job_fields: Any) -> None:
        if not isinstance(client, Client | None):
            raise BadInput(f"The first argument is a Client, not {client!r}. Give a job's fields by name.")
        self._fields = checked_fields(job_fields)
        self.client = client or Client()
        if "project" in self._fields:
            self.client = copy.copy(self.client)
            self.client.project = self._fields["project"]
        self._submitter = Submitter(self.client, self._fields)
        self._poller = Poller(self.client, f"{LABEL}={self._submitter.id}")
        self._submitting = threading.RLock()
        self._is_shut_down = False

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> JobFuture[Result]:
        """Run `fn(*args, **kwargs)` as a task with one job."""
        self._check(fn)
        # Pickled as one, so that arguments which share an object with the function still do.
        return self._start(partial(fn, *args, **kwargs), [[()]], is_map=False)[1][0]

    def map(
        self,
        fn: Callable[..., Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
    ) -> "Results[Result]":
        """Submit one task, with a job for every `chunksize` items, and yield the results in order.

        The default `chunksize` is 1, or the least that keeps within the server's limit on a task's jobs.
        """
        self._check(fn)
        if chunksize is not None and chunksize < 1:
            raise ValueError("chunksize must be at least 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        if not (items := list(zip(*iterables, strict=False))):
            return Results(None, [], deadline)
        least = -(-len(items) // (limit := self.client._limits.jobs_per_task))
        if (size := chunksize or least) < least:
            raise BadInput(f"A task is limited to {limit:,} jobs, so {len(items):,} items need chunksize={least}.")
        chunks = [items[start : start + size] for start in range(0, len(items), size)]
        return Results(*self._start(fn, chunks, is_map=True, is_chunked=True), deadline)

    def submit_all(self, fn: Callable[..., Result], *iterables: Iterable[Any]) -> list[JobFuture[Result]]:
        """Submit one task, as `map` does, and return a future for each item. One that fails cancels no other."""
        self._check(fn)
        chunks: list[Chunk] = [[item] for item in zip(*iterables, strict=False)]
        if len(chunks) > (limit := self.client._limits.jobs_per_task):
            raise BadInput(f"A task is limited to {limit:,} jobs. Submit these {len(chunks):,} in parts, or use map.")
        return self._start(fn, chunks, is_map=True)[1] if chunks else []

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` also cancels the jobs that run. So does Ctrl-C during the wait."""
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            self._poller.cancel()
        if wait:
            self._poller.wait()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        is_interrupted = isinstance(error, KeyboardInterrupt)
        self.shutdown(wait=not is_interrupted, cancel_futures=is_interrupted)

    def _check(self, fn: object) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not callable(fn):
            raise BadInput(f"A {type(fn).__name__} cannot be called. Pass the function, and then its arguments.")

    def _start(
        self, fn: Callable[..., Any], chunks: list[Chunk], *, is_map: bool, is_chunked: bool = False
    ) -> tuple[TaskFutures, list[JobFuture[Any]]]:
        with self._submitting:
            self._check(fn)
            task = TaskFutures(self.client, *self._submitter.submit(fn, chunks, is_map), self._fields, is_chunked)
            futures = list(task.open.values())
            self._poller.add(task)
        return task, futures


class Results(Generic[Result]):
    """The iterator of `map`. Once it has started, whatever ends it early cancels the jobs that are left.

    One that is dropped before it has started cancels nothing, so a `map` can be run for its effects alone.
    """

    def __init__(self, task: TaskFutures | None, futures: list[JobFuture[Any]], deadline: float | None) -> None:
        self._task = task
        self._results: Generator[Result, None, None] = _in_order(task, deque(futures), deadline)

    def __iter__(self) -> Iterator[Result]:
        return self

    def __next__(self) -> Result:
        return next(self._results)

    def close(self) -> None:
        """Cancel the jobs that are left, even before the first result."""
        self._results.close()
        _cancel(self._task)


def _in_order(
    task: TaskFutures | None, futures: deque[JobFuture[Any]], deadline: float | None
) -> Generator[Any, None, None]:
    try:
        while futures:
            yield from futures.popleft().result(None if deadline is None else deadline - time.monotonic())
    finally:
        _cancel(task)


def _cancel(task: TaskFutures | None) -> None:
    if task:
        task.cancel()
        task.send_cancels()
