"""How a call to a cluster can fail. The class says what is known about its effect."""


class ClusterError(Exception):
    pass


class Rejected(ClusterError):
    """It did not start, and it will not on this cluster."""


class Unavailable(ClusterError):
    """It did not start; try later."""


class OutcomeUnknown(ClusterError):
    """It may have happened. Any other exception is read this way too."""


class ScriptFailed(OutcomeUnknown):
    """The cluster answered, but a script failed there: a full disk, say."""
