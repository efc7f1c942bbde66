"""What the API server's error answers mean. Pure."""

import json
from contextlib import suppress

from clusters.errors import Busy, ClusterError, OutcomeUnknown, Unavailable

_SHOWN = 1000


class Refused(Unavailable):
    """The server understood the call, and did nothing."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason

    @property
    def is_final(self) -> bool:
        """It is the object that is refused, not the caller or the moment."""
        return self.status in (400, 413, 422) or (self.status == 403 and "denied" in str(self))


def is_over_quota(message: str) -> bool:
    return "exceeded quota" in message or "status unknown for quota" in message


def error_of(status: int, body: bytes, *, is_read: bool) -> ClusterError:
    message, reason = f"HTTP {status}", ""
    with suppress(ValueError, KeyError, TypeError):  # A proxy's page says nothing that we need.
        answer = json.loads(body)
        message, reason = str(answer["message"])[:_SHOWN], answer.get("reason", "")
    if status == 401:
        return Unavailable("Kubernetes does not accept the credentials. Renew them in the cluster's kubeconfig.")
    if status == 429 or is_over_quota(message):
        return Busy(f"Kubernetes takes no more just now: {message}")
    if status >= 500:
        return (Unavailable if is_read else OutcomeUnknown)(f"Kubernetes failed: {message}")
    return Refused(message, status, reason)
