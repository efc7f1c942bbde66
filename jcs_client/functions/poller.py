"""One thread that follows all of an executor's tasks, and what happens to them when the interpreter exits."""

import atexit
import sys
import threading
import time
from contextlib import suppress

from jcs_client.base import Object
from jcs_client.client import Client
from jcs_client.errors import JcsError, Unreachable
from jcs_client.functions.futures import TaskFutures
from jcs_client.transport import is_temporary

_active: set["Poller"] = set()


class Poller:
    """Its thread runs only while there are tasks to follow."""

    def __init__(self, client: Client, label: str) -> None:
        self._client, self._label = client, label
        self._tasks: list[TaskFutures] = []
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._last_added = 0.0

    def add(self, task: TaskFutures) -> None:
        with self._changed:
            self._tasks = [*self._tasks, task]  # Replaced, never changed, so that readers need no lock.
            self._last_added = time.monotonic()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="jcs-executor", daemon=True)
                self._thread.start()
                _active.add(self)

    def busy_tasks(self) -> list[TaskFutures]:
        """Empty in a forked child, which has the parent's tasks but not its thread."""
        thread = self._thread
        return [task for task in self._tasks if task.is_busy] if thread and thread.is_alive() else []

    def wait(self) -> None:
        """Ctrl-C cancels all that is left."""
        try:
            while threading.current_thread() is not self._thread and self.busy_tasks():
                with self._changed:
                    self._changed.wait(0.2)  # On Windows, Ctrl-C does not interrupt a wait without a timeout.
        except KeyboardInterrupt:
            self.cancel()
            raise

    def cancel(self) -> bool:
        """False if the server could not be told."""
        tasks = self.busy_tasks()
        for task in tasks:
            task.cancel()
        return all(task.send_cancels() for task in tasks)

    def _run(self) -> None:
        in_outage = False
        while True:
            took = 0.0
            try:
                took = self._poll()
                in_outage = False
            except JcsError as error:
                if self._client.on_outage and not in_outage:
                    with suppress(Exception):
                        self._client.on_outage(error)
                in_outage = True
            with self._changed:
                self._tasks = [task for task in self._tasks if task.open]
                self._changed.notify_all()
                if not self._tasks:
                    self._thread = None
                    _active.discard(self)
                    return
            # Quickly after one of a few submits, else once a second, and less often where answers are slow.
            pause = max((time.monotonic() - self._last_added) / 10, 0.03 * len(self._tasks))
            time.sleep(min(pause, 1) + min(3 * took, 10))

    def _poll(self) -> float:
        """One round. Returns the seconds that it took to ask for the news, apart from reading the results.

        Raises only for an outage.
        """
        tasks, began = self._tasks, time.monotonic()
        counts = self._unfinished_counts()
        took = time.monotonic() - began
        for task in tasks:
            try:
                task.send_cancels()
                if task.has_news(counts.get(task.id)):
                    began = time.monotonic()
                    task.refresh()
                    took = max(took, time.monotonic() - began)
                task.collect()
            except Unreachable:
                raise
            except BaseException as error:  # Such as a callback's SystemExit. No future may be left hanging.
                task.fail(error)
        return took

    def _unfinished_counts(self) -> dict[int, Object]:
        try:
            listed = self._client.tasks(limit=None, label=self._label, state=["held", "queued", "running"])
        except Exception as error:
            if is_temporary(error):
                raise
            return {}  # Each task then asks for itself, and judges the error.
        return {task["id"]: task["counts"] for task in listed}


@atexit.register
def _finish_at_exit() -> None:
    """Wait for the futures, as the standard executors do, unless Ctrl-C has ended the program."""
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    try:
        while not was_interrupted and (busy := [poller for poller in _active.copy() if poller.busy_tasks()]):
            print(f"Waiting for {_names(busy[0])} before exiting. Ctrl-C cancels the jobs.", file=sys.stderr)
            busy[0].wait()
    except KeyboardInterrupt:
        pass
    for poller in _active.copy():
        if not poller.cancel():
            print(f"JCS is out of reach. Cancel {_names(poller)} with `jcs cancel`.", file=sys.stderr)


def _names(poller: Poller) -> str:
    names = [task.name for task in poller.busy_tasks()]
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more tasks" if names[5:] else "")
