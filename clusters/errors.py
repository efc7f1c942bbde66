"""How a call to a cluster can fail. The class says what is known about its effect."""

from collections.abc import Iterator
from contextlib import contextmanager


class ClusterError(Exception):
    pass


class Rejected(ClusterError):
    """The attempt did not start, and never will on this cluster."""


class Unavailable(ClusterError):
    """The attempt did not start; try later."""


class Busy(Unavailable):
    """The cluster is healthy, but takes no more just now."""


class OutcomeUnknown(ClusterError):
    """The call may have taken effect. Any other exception is read this way too."""


class ScriptFailed(OutcomeUnknown):
    """The cluster answered, but a script failed there: a full disk, say."""


@contextmanager
def outcome_unknown() -> Iterator[None]:
    """Turn `Unavailable` into `OutcomeUnknown`, for calls that follow one that may have started an attempt."""
    try:
        yield
    except Unavailable as error:
        raise OutcomeUnknown(str(error)) from error


def is_lost_contact(error: Exception) -> bool:
    """A script that failed shows that its cluster answers."""
    return isinstance(error, ClusterError) and not isinstance(error, ScriptFailed)
