"""A build's log, which is kept in its row, and what JCS tells from it."""

import re
from collections.abc import Callable
from typing import Any

from clusters.drivers.base import LogChunk
from jcs_common.formats.escapes import without_escapes
from storage.models import Build

_HEAD, _TAIL = 512 << 10, 512 << 10  # A longer log loses its middle.
_GAP = "\n[jcs: part of this log was not kept]\n"
_EXPLANATION = 600
_ERROR_LINE = re.compile(r"^\s*(?:×|error\b|critical\b)", re.MULTILINE)
_NO_NETWORK = re.compile("dns error|tcp connect error|Could(?: no|n')t (?:resolve|connect)")


def read_on(build: Build, read: Callable[[int, int], LogChunk], has_ended: bool) -> dict[str, Any]:
    """The build's fields with what its script has written since. `read` takes an offset and a limit."""
    chunk, gap, start = read(build.log_offset, _TAIL), "", build.log_offset
    if has_ended and chunk.size - start > _TAIL:
        start, gap = chunk.size - _TAIL, _GAP
        chunk = read(start, _TAIL)
    data = chunk.data if has_ended else chunk.data[: chunk.data.rfind(b"\n") + 1]
    if not data or (len(build.log) > _HEAD and not has_ended):
        return {}
    text = without_escapes(data.decode(errors="replace"))
    last_line = next((line.strip() for line in reversed(text.splitlines()) if line.strip()), build.message)
    return {"log": build.log + gap + text, "log_offset": start + len(data), "message": last_line[:200]}


def explanation(log: str) -> str:
    """The start of the installer's error, or else the end of its log."""
    error = _ERROR_LINE.search(log)
    text = " ".join(re.sub("[×╰├│─▶]", " ", log[error.start() :] if error else log[-_EXPLANATION:]).split())
    return text if len(text) <= _EXPLANATION else f"{text[:_EXPLANATION]}…"


def advice(log: str) -> str:
    if _NO_NETWORK.search(log):
        return "If the cluster cannot reach the public index or channel, an operator sets index_url and conda_channel."
    return ""


def lack_of_room(log: str) -> str:
    found = re.search("No space left on device|Disk quota exceeded", log)
    return found[0] if found else ""
