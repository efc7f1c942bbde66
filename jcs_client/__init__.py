"""The Python client of JCS. It speaks HTTP only, and does all that the `jcs` command does."""

from jcs_client.client import Client
from jcs_client.errors import ApiError, BadInput, JcsError, Unreachable, WaitTimeout
from jcs_client.progress import Progress

__all__ = ["ApiError", "BadInput", "Client", "JcsError", "Progress", "Unreachable", "WaitTimeout"]
