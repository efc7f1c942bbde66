"""Finds the lines that a file has gained, and the values in them. Pure."""

import json
import re
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite, nan
from typing import Any

import msgspec

from clusters.drivers.tails import Tail
from jcs_common.formats.escapes import ESCAPE
from jobs.spec.patterns import compiled

LONGEST_LINE = 64 << 10
Record = dict[str, Any]  # What one line says, by name.
Parse = Callable[[bytes], list[Record | None]]  # Takes whole lines. None stands for a line that is skipped.

_CHECKED = 256
_BLOCK = 16 << 10
_PARSING_SECONDS = 0.5  # Of processor time, for one read of one file.
_NOT_TEXT = re.compile(ESCAPE.encode() + rb"|\xef\xbb\xbf")
_AFTER_A_NUMBER = b",;:.)]}|%\"' \t"  # As in tqdm's `loss=0.41]`.


@dataclass
class Cursor:
    """How far a file has been read."""

    offset: int = 0
    checksum: int = 0  # Of the `checked` bytes before the offset, to notice that the file has been written anew.
    checked: int = 0
    is_within_line: bool = False  # The rest of this line is dropped.

    @property
    def wanted_offset(self) -> int:
        return self.offset - self.checked

    def is_outdated_by(self, tail: Tail) -> bool:
        """An empty file may be about to get its old lines back, with more."""
        before = tail.data[max(self.wanted_offset - tail.start, 0) : max(self.offset - tail.start, 0)]
        return 0 < tail.size < self.offset or (len(before) == self.checked and zlib.crc32(before) != self.checksum)

    def advance(self, tail: Tail, *, has_ended: bool) -> tuple[bytes, bool]:
        """Take the new lines. Also returns whether some were passed over, since the tail starts after them."""
        has_gap = tail.start > self.offset and bool(tail.data)
        first = max(self.offset - tail.start, 0)
        new = tail.data[first:].replace(b"\r", b"\n")
        if not new:
            return b"", False
        end = len(new) if has_ended else new.rfind(b"\n") + 1
        is_too_long = len(new) - end > LONGEST_LINE
        end = len(new) if is_too_long else end
        text = new[:end].partition(b"\n")[2] if has_gap or self.is_within_line else new[:end]
        before = tail.data[max(first + end - _CHECKED, 0) : first + end]
        self.is_within_line = is_too_long or (not end and (has_gap or self.is_within_line))
        self.offset, self.checksum, self.checked = tail.start + first + end, zlib.crc32(before), len(before)
        return text, has_gap


def newest_records(text: bytes, parse: Parse) -> tuple[list[Record | None], bool]:
    """In order. Parsing goes from the end, so if its time runs out it is the oldest that are passed over."""
    blocks, end, deadline = [], len(text), time.thread_time() + _PARSING_SECONDS
    while end and time.thread_time() < deadline:
        start = text.rfind(b"\n", 0, max(end - _BLOCK, 0)) + 1
        blocks.append(parse(text[start:end]))
        end = start
    return [record for block in reversed(blocks) for record in block], end > 0


def parse_json(text: bytes) -> list[Record | None]:
    return [_object_in(line) for line in _cleaned(text).split(b"\n") if line.strip()]


def _object_in(line: bytes) -> Record | None:
    if len(line) > LONGEST_LINE:
        return None
    try:
        try:
            value = msgspec.json.decode(line)
        except (msgspec.DecodeError, ValueError):
            value = json.loads(line.decode(errors="replace"))  # Slower, but it reads NaN and Infinity.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def pattern_parser(patterns: Mapping[str, str]) -> Parse:
    """A line gives each name the first match of its pattern."""
    expressions = {name: compiled(pattern) for name, pattern in patterns.items()}

    def parse(text: bytes) -> list[Record | None]:
        text = b"\n".join(line for line in _cleaned(text).split(b"\n") if 0 < len(line) <= LONGEST_LINE) + b"\n"
        found: dict[int, Record] = {}
        for name, expression in expressions.items():
            start = 0
            while start < len(text) and (match := expression.search(text, start, len(text) - 1)):
                start = text.find(b"\n", match.end()) + 1
                if value := next(filter(None, match.groups()), None):
                    found.setdefault(start, {})[name] = _number_in(value)
        return [found[line] for line in sorted(found)]

    return parse


def _number_in(text: bytes) -> float:
    try:
        return float(text.rstrip(_AFTER_A_NUMBER))
    except ValueError:
        return nan


def as_number(value: object) -> float:
    """NaN for all that is no finite number."""
    if type(value) is float:
        return value if isfinite(value) else nan
    return float(value) if type(value) is int and value.bit_length() < 1024 else nan


def _cleaned(text: bytes) -> bytes:
    # A writer that goes on at its old place in a truncated file leaves zero bytes before it.
    text = text.replace(b"\0", b"")
    return _NOT_TEXT.sub(b"", text) if b"\x1b" in text or b"\xef" in text else text
