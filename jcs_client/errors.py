import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jcs_common.errors import Problem, UserError


class JcsError(Exception):
    """The base of all that the client raises. `errors` has a code, a detail and a place for each cause."""

    def __init__(self, errors: str | Sequence[Problem]) -> None:
        super().__init__(errors)
        self.errors = [Problem("error", errors)] if isinstance(errors, str) else list(errors)

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


class BadInput(JcsError):
    """A file, a folder or an argument cannot be used. Nothing was sent."""


class ApiError(JcsError):
    """The server refused the request, or failed."""

    def __init__(self, errors: str | Sequence[Problem], status: int = 500) -> None:
        super().__init__(errors)
        self.status = status


class Unreachable(JcsError):
    """There was no answer."""


class WaitTimeout(JcsError, TimeoutError):
    """The task had not ended in time. It goes on."""


@contextmanager
def local_errors() -> Iterator[None]:
    """Report trouble with the user's own files as `BadInput`."""
    try:
        yield
    except JcsError:
        raise
    except UserError as refusal:
        raise BadInput(refusal.problems) from None
    except sqlite3.OperationalError as error:
        raise BadInput(f"Cannot keep the list of files in the folder for temporary files: {error}.") from None
    except OSError as error:
        file = error.filename2 or error.filename  # Of a rename, the target is the file that the user knows.
        raise BadInput(f"{file}: {error.strerror}." if file else str(error)) from None
