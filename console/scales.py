"""The axes of line charts."""

from collections.abc import Sequence
from decimal import Decimal
from math import ceil, floor, log10
from typing import NamedTuple

_MOST_TICKS = 6
_ROOM_ACROSS = 28  # In characters, for all the labels of the narrowest chart.


class Tick(NamedTuple):
    label: str
    percent: float


class Scale:
    """From the lowest of some values to the highest. The axis `across` has steps, so whole numbers get whole ticks."""

    def __init__(self, values: Sequence[float], *, log: bool = False, across: bool = False) -> None:
        self.log, self._low, self._high = log, float(min(values)), float(max(values))
        self._is_across = across
        self._is_whole = across and self._low.is_integer() and self._high.is_integer()
        self._unit = max(abs(self._low), abs(self._high)) or 1  # Without it, high - low could overflow.
        self._start = self._position(self._low)
        self._length = self._position(self._high) - self._start

    def _position(self, value: float) -> float:
        return log10(value) if self.log else value / self._unit

    def share(self, value: float) -> float:
        """From 0 to 1. A constant is in the middle."""
        return (self._position(value) - self._start) / self._length if self._length else 0.5

    def ticks(self) -> list[Tick]:
        low, high = Decimal(repr(self._low)), Decimal(repr(self._high))
        if not self._length:
            return [Tick(_label(Decimal(f"{self._low:.6g}")), 50)]
        values = _by_magnitude(low, high) if self.log and high > 5 * low else _evenly(low, high, self._is_whole)
        ticks = [Tick(_label(each), round(100 * self.share(float(each)), 2)) for each in values]
        return ticks[::2] if self._is_across and sum(len(tick.label) for tick in ticks) > _ROOM_ACROSS else ticks


def _evenly(low: Decimal, high: Decimal, whole: bool) -> list[Decimal]:
    least = max((high - low) / _MOST_TICKS, Decimal(whole))
    step = next(step for digit in (1, 2, 5, 10) if (step := Decimal(digit).scaleb(least.adjusted())) >= least)
    return [step * index for index in range(ceil(low / step), floor(high / step) + 1)]


def _by_magnitude(low: Decimal, high: Decimal) -> list[Decimal]:
    powers = range(low.adjusted(), high.adjusted() + 1)
    digits = (1, 2, 5) if high < 100 * low else (1,)
    found = [value for power in powers for digit in digits if low <= (value := Decimal(digit).scaleb(power)) <= high]
    return found[:: ceil(len(found) / _MOST_TICKS)]


def _label(value: Decimal) -> str:
    value = value.normalize()
    return f"{value:,f}" if not value or -4 <= value.adjusted() < 7 else f"{value:e}".replace("e+", "e")
