"""Bar and line charts, drawn by templates so that they follow the theme."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from console.scales import Scale, Tick
from jcs_common.formats.comparing import describe_number

_SPANS_ALONE, _SPANS_OVERLAID, _READINGS = 250, 100, 40


@dataclass(frozen=True)
class Bar:
    parts: list[tuple[str, float]]  # Each segment's tone, and its height in percent.
    title: str


@dataclass(frozen=True)
class Chart:
    legend: Mapping[str, str]  # The tone of each series.
    bars: list[Bar]
    top: str  # Empty if there is nothing to show.
    times: list[str]


def chart(
    legend: Mapping[str, str],
    values: Mapping[datetime, Sequence[float]],
    show: Callable[[float], str],
    *,
    stacked: bool = True,
    at_least: float = 0,
) -> Chart:
    """Unless they are `stacked`, the series rise from one baseline, lowest first. The scale goes up to `at_least`."""
    moments = sorted(values)
    when = "%b %d %H:%M" if moments[-1] - moments[0] > timedelta(days=1) else "%H:%M"
    top = max(at_least, *((sum if stacked else max)(row) for row in values.values()))
    bars = []
    for moment in moments:
        row = values[moment]
        heights = row if stacked else [high - low for low, high in zip([0, *row], row, strict=False)]
        parts = [
            (tone, round(100 * each / top, 2)) for tone, each in zip(legend.values(), heights, strict=True) if each
        ]
        words = ", ".join(f"{name} {show(value)}" for name, value in zip(legend, row, strict=True) if value)
        bars.append(Bar(parts, f"{moment:{when}} UTC: {words or 'none'}"))
    times = [f"{moments[0]:{when}}", f"{moments[len(moments) // 2]:{when}}", "now"]
    return Chart(legend, bars, show(top) if top else "", times)


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float | None]]  # In order of step. None leaves a gap.
    tone: str = "busy"
    url: str = ""


class Line(NamedTuple):
    series: Series
    path: str  # In SVG's notation, in a square whose sides are `LineChart.side`.
    dots: str  # The points that no line reaches.


@dataclass(frozen=True)
class LineChart:
    lines: list[Line]
    steps: list[Tick]
    values: list[Tick]
    readings: list[str]  # For a single line: a tooltip for each of some equal spans of steps.
    is_log: bool
    left_out: int  # The values that a log scale has no place for.
    side = 1000

    @property
    def longest_label(self) -> int:
        return max(len(tick.label) for tick in self.values)


def line_chart(all_series: Sequence[Series], *, log: bool = False) -> LineChart | None:
    """None if there is no value to draw. A log scale is used only if some value is above 0."""
    values = [value for series in all_series for _, value in series.points if value is not None]
    if not values:
        return None
    positive = [value for value in values if value > 0] if log else []
    across = Scale([step for series in all_series for step, _ in series.points], across=True)
    up = Scale(positive or values, log=bool(positive))
    is_single = len(all_series) == 1
    lines = [_line(series, across, up, _SPANS_ALONE if is_single else _SPANS_OVERLAID) for series in all_series]
    readings = _readings(all_series[0], across) if is_single else []
    return LineChart(lines, across.ticks(), up.ticks(), readings, up.log, len(values) - len(positive or values))


def _line(series: Series, across: Scale, up: Scale, spans: int) -> Line:
    """Of the points in each of `spans` equal spans, only the extremes are drawn. So a spike is never lost."""
    path, dots = [], []
    placed = [(across.share(step), value) for step, value in series.points]
    for is_gap, run in groupby(placed, lambda point: point[1] is None or (up.log and point[1] <= 0)):
        if is_gap:
            continue
        points = [(x, up.share(value)) for x, value in run if value is not None]
        kept = {points[0], points[-1]}
        for _, span in groupby(points, lambda point: int(point[0] * spans)):
            by_height = sorted(span, key=itemgetter(1))
            kept |= {by_height[0], by_height[-1]}
        corners = [f"{x * LineChart.side:.0f},{(1 - y) * LineChart.side:.0f}" for x, y in sorted(kept)]
        if len(set(corners)) > 1:
            path.append(f"M{' '.join(corners)}")
        else:
            dots.append(f"M{corners[0]}h0")
    return Line(series, "".join(path), "".join(dict.fromkeys(dots)))


def _readings(series: Series, across: Scale) -> list[str]:
    """The point that is nearest to the middle of each span."""
    shares, found = [across.share(step) for step, _ in series.points], []
    for middle in ((index + 0.5) / _READINGS for index in range(_READINGS)):
        after = min(bisect(shares, middle), len(shares) - 1)
        before = max(after - 1, 0)
        step, value = series.points[before if middle - shares[before] < shares[after] - middle else after]
        found.append(f"step {step:.15g}: {'no number' if value is None else describe_number(value)}")
    return found
