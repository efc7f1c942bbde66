"""How many instances a service wants: up at once, and down only when fewer would have done for a while."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

# A mark is renewed this far ahead, so that steady load does not mean a write on every tick.
_LONGEST_STRIDE = 5


@dataclass(frozen=True)
class Bounds:
    least: int
    most: int
    target: float  # Requests in flight for each instance.
    idle: float


@dataclass(frozen=True)
class Load:
    in_flight: float = 0  # Of the gateways that have reported, with the requests that they hold.
    is_complete: bool = False  # Every live gateway has reported, and we have been looking all along.


def decide(bounds: Bounds, load: Load, marks: Mapping[int, float], now: float) -> tuple[int, dict[int, float]]:
    """The number wanted, and the new marks. A mark says until when a number of instances was needed."""
    if bounds.least == bounds.most:
        return bounds.least, {}
    needed = max(ceil(round(load.in_flight / bounds.target, 3)), int(load.in_flight > 0))
    if not load.is_complete:  # Missing counts are not idleness.
        needed = max([needed, *marks])
    kept = {min(count, bounds.most): until for count, until in sorted(marks.items()) if until + bounds.idle > now}
    if (needed := min(needed, bounds.most)) > bounds.least and kept.get(needed, 0) <= now:
        kept[needed] = now + min(bounds.idle / 10, _LONGEST_STRIDE)
    # A mark adds nothing beside a higher one that lasts as long.
    kept = {count: until for count, until in kept.items() if not any(n > count and t >= until for n, t in kept.items())}
    return max([bounds.least, *kept]), kept
