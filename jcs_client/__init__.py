"""The Python client of JCS. It speaks HTTP only, and does all that the `jcs` command does."""

from typing import TYPE_CHECKING

from jcs_client.client import Client
from jcs_client.errors import ApiError, BadInput, JcsError, Unreachable, WaitTimeout
from jcs_client.functions.errors import JobFailed, PythonMismatch, RemoteError
from jcs_client.progress import Progress

if TYPE_CHECKING:
    from jcs_client.functions.executor import Executor
else:

    def __getattr__(name: str) -> object:
        """`Executor` is imported at first use, so that the `jcs` command starts without it."""
        if name != "Executor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jcs_client.functions.executor import Executor

        return Executor


__all__ = [
    "ApiError",
    "BadInput",
    "Client",
    "Executor",
    "JcsError",
    "JobFailed",
    "Progress",
    "PythonMismatch",
    "RemoteError",
    "Unreachable",
    "WaitTimeout",
]
