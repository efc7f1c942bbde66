from jcs_client.errors import JcsError


class JobFailed(JcsError):
    """A function's job ended with neither a result nor an exception. `log` is the end of its log."""

    def __init__(self, message: str, reason: str = "", log: str = "") -> None:
        super().__init__(f"{message}\nThe end of its log:\n{log}" if log else message)
        self.reason, self.log = reason, log


class PythonMismatch(JcsError):
    """The job's Python is not the caller's, so neither can run what the other has pickled."""


class RemoteError(JcsError):
    """Stands for an exception that cannot be raised here: it does not survive pickling, or it would end the caller."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a job. Its text is the traceback there."""
