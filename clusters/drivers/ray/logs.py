"""A job's own output within Ray's log, where ray.sh marks its start and its end. Pure."""

import re
from collections.abc import Iterable, Iterator

from clusters.drivers.base import LogChunk


def find_record(key: str, text: str) -> str:
    """The exit record in the end of a log; empty if there is none."""
    found = re.findall(f"\x1fjcs-end {re.escape(key)} (.*)", text)
    return found[-1] if found else ""


def cut_chunk(key: str, log: Iterable[bytes], offset: int, limit: int) -> LogChunk:
    """Ray cannot serve a range, so the whole log passes through; only the chunk is kept."""
    return LogChunk.cut_from(_output(key, log), offset, limit)


def _output(key: str, log: Iterable[bytes]) -> Iterator[bytes]:
    start, end = f"\x1fjcs-log {key}\n".encode(), f"\x1fjcs-end {key} ".encode()
    held, has_started = b"", False
    for piece in log:
        held += piece
        if not has_started:
            _, mark, rest = held.partition(start)
            held, has_started = (rest, True) if mark else (held[-len(start) :], False)
        if has_started:
            output, mark, _ = held.partition(end)
            # What may be the beginning of the mark waits for the next piece.
            last = output.rfind(end[:1])
            cut = last if not mark and last >= 0 and end.startswith(output[last:]) else len(output)
            yield output[:cut]
            if mark:
                return
            held = output[cut:]
