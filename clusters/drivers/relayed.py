"""Without a workdir, relay.sh sends the metrics file in frames, among the lines of the cluster's own log. Pure."""

import base64
import binascii
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from clusters.drivers.tails import Tail

LINES = 1000  # How much of the end of a log to read. The wrapper's last frames take under 400.
_MARK, _LONGEST = b"\x1fjcs-metrics ", 1000
_FRAME = re.compile(re.escape(_MARK) + rb"([0-9]{1,18}) ([0-9]{1,18}|irregular) ([A-Za-z0-9+/=]{0,900})\n")


def without_frames(log: Iterable[bytes]) -> Iterator[bytes]:
    return (_FRAME.sub(b"", piece) for piece in _uncut(log))


def tail_from(log: Iterable[bytes]) -> Tail:
    """As much of the file's end as the frames give without a gap."""
    start, data, size, is_regular = 0, bytearray(), 0, True
    for frame in (each for piece in _uncut(log) for each in _FRAME.finditer(piece)):
        if is_regular := frame[2] != b"irregular":
            with suppress(binascii.Error):
                offset, piece = int(frame[1]), base64.b64decode(frame[3])
                if not start <= offset <= start + len(data):
                    start, data = offset, bytearray()
                data[offset - start : offset - start + len(piece)] = piece
                size = max(int(frame[2]), offset + len(piece))
                del data[size - start :]
    return Tail(start, bytes(data), size) if is_regular else Tail(is_regular=False)


def _uncut(log: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that do not end within a frame."""
    held = b""
    for piece in log:
        held += piece
        last = held.rfind(_MARK[:1], -_LONGEST)
        cut = last if last >= 0 and b"\n" not in held[last:] else len(held)
        yield held[:cut]
        held = held[cut:]
    yield held
