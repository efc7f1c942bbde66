"""The Python client of JCS. It speaks HTTP only, and does all that the `jcs` command does."""

from jcs_client.client import Client
from jcs_client.errors import ApiError, BadInput, JcsError, Unreachable, WaitTimeout

__all__ = ["ApiError", "BadInput", "Client", "JcsError", "Unreachable", "WaitTimeout"]
