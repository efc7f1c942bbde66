"""The points of one series: how they are packed, and which are kept. Pure."""

import struct
from bisect import bisect_left
from collections.abc import Mapping
from itertools import chain
from math import isnan

Point = tuple[float, float | None]  # A step and its value, which is None if it was no finite number.
Points = dict[float, float]  # Values by step, with NaN for None.

MOST_POINTS = 1000
LARGEST_STEP = 2.0**53
_POINT = struct.Struct("<dd")
_WIDTHS = [2.0**exponent for exponent in range(-40, 55)]


def pack(points: Mapping[float, float]) -> bytes:
    return struct.pack(f"<{2 * len(points)}d", *chain.from_iterable(sorted(points.items())))


def unpack(data: bytes | memoryview) -> Points:
    return dict(_POINT.iter_unpack(data))


def listed(data: bytes | memoryview) -> list[Point]:
    """In order of step. A whole step is an integer."""
    return [(int(step) if step.is_integer() else step, or_none(value)) for step, value in _POINT.iter_unpack(data)]


def or_none(value: float) -> float | None:
    return None if isnan(value) else value


def thin(points: Points, width: float, last_step: float) -> tuple[Points, float]:
    """Keep the first point of each span of `width` steps, the highest, and the one that was written last.

    The width is the least power of two that will do. So jobs with the same steps keep the same ones, however their
    lines were batched, and a longer job keeps some of those of a shorter one.
    """
    if not width and len(points) <= MOST_POINTS:
        return points, 0
    steps = sorted(points, reverse=True)

    def fits(candidate: float) -> bool:
        return len({step // candidate for step in steps}) <= MOST_POINTS - 2

    if not width or not fits(width):
        width = _WIDTHS[bisect_left(_WIDTHS, True, bisect_left(_WIDTHS, width), key=fits)]
    firsts = {step // width: step for step in steps}
    return {step: points[step] for step in (*firsts.values(), steps[0], last_step)}, width
