"""How a call to a cluster can fail. The class says what is known about its effect."""

from collections.abc import Iterator
from contextlib import contextmanager


class ClusterError(Exception):
    pass


class Rejected(ClusterError):
    """It did not start, and it will not on this cluster."""


class Unavailable(ClusterError):
    """It did not start; try later."""


class Busy(Unavailable):
    """The cluster is well, but takes no more just now."""


class OutcomeUnknown(ClusterError):
    """It may have happened. Any other exception is read this way too."""


class ScriptFailed(OutcomeUnknown):
    """The cluster answered, but a script failed there: a full disk, say."""


@contextmanager
def outcome_unknown() -> Iterator[None]:
    """For the calls of a submit after the first that may have started something."""
    try:
        yield
    except Unavailable as error:
        raise OutcomeUnknown(str(error)) from error
