"""A user's cancel of a whole task, which may stand for something that an app above this one keeps running."""

from collections.abc import Callable

from accounts.access import Caller
from jobs.models import Task
from jobs.transitions import requests

Stopper = Callable[[Task, Caller], bool]
_stoppers: set[Stopper] = set()


def register(stopper: Stopper) -> None:
    """It stops what the task stands for, or returns False if that is nothing."""
    _stoppers.add(stopper)


def cancel(task: Task, caller: Caller, *, force: bool = False, why: str = "") -> None:
    caller.require_member(task.project)
    is_stopped = task.owner and any(stop(task, caller) for stop in _stoppers)
    if force or not is_stopped:
        requests.cancel(task, caller.user.username, force=force, why=why)
