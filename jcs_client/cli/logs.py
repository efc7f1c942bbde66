"""A job's log, for the commands of tasks and of services."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from jcs_client import Client, JcsError
from jcs_client.base import Object
from jcs_client.cli.common import note, plain
from jcs_client.pacing import Pace


def write_log(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.write(piece)
        sys.stdout.flush()


def await_environment(client: Client, job: Object) -> None:
    """A job has no log while its environment is built, which can take minutes. So show how far that is."""
    pace, shown = Pace(), None
    # An outage is left to the caller, which waits it out.
    with suppress(JcsError):
        while (job := client.job(job)).get("environment") and job["state"] in ("waiting", "queued", "staging"):
            if job["message"] and job["message"] != shown:
                note(plain(shown := job["message"]))
            pace.rest()


def whole_log(client: Client, job: Object, attempt: int | None, rank: int) -> Object:
    """The log so far, as one page."""
    whole = client.log_page(job, attempt=attempt, rank=rank)
    while not whole["complete"]:
        page = client.log_page(job, whole["next_offset"], attempt=whole["attempt"], rank=rank)
        whole = page | {"text": whole["text"] + page["text"]}
        if not page["text"]:
            break
    return whole
