"""A job's log, for the commands of tasks and of services."""

import sys
from collections.abc import Iterable

from jcs_client import Client
from jcs_client.base import Object


def write_log(pieces: Iterable[str]) -> None:
    for piece in pieces:
        sys.stdout.write(piece)
        sys.stdout.flush()


def whole_log(client: Client, job: Object, attempt: int | None, rank: int) -> Object:
    """The log so far, as one page."""
    whole = client.log_page(job, attempt=attempt, rank=rank)
    while not whole["complete"]:
        page = client.log_page(job, whole["next_offset"], attempt=whole["attempt"], rank=rank)
        whole = page | {"text": whole["text"] + page["text"]}
        if not page["text"]:
            break
    return whole
