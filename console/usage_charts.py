"""A job's measured use, as charts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil

from console.charts import Chart, chart
from jcs_common.formats.quantities import describe_size, format_duration
from jobs.models import Sample
from jobs.services.measured import Series

_MOST_BARS = 60


@dataclass(frozen=True)
class Panel:
    title: str
    summary: str
    chart: Chart | None  # None for a run that was too short to be sampled.


def panels(series: Series) -> list[Panel]:
    """One for each figure that is known. A chart reaches up to what was granted, so that waste shows."""
    if not (series.attempt and series.granted):
        return []
    usage, granted, found = series.attempt.usage, series.granted, []

    def add(title: str, summary: str, field: str, show: Callable[[float], str], limit: float | None) -> None:
        drawn = _chart(series.samples, field, title, show, limit)
        if drawn and series.attempt and series.attempt.finished_at:
            drawn = replace(drawn, times=[*drawn.times[:-1], "end"])
        found.append(Panel(title, summary, drawn))

    if (seconds := usage["cpu_seconds"]) is not None:
        spent = format_duration(round(seconds)) if seconds >= 10 else f"{seconds:g}s"
        add("CPUs", f"{spent} of processor time; {granted.cpus:g} granted", "cpus", "{:.3g}".format, granted.cpus)
    if (peak := usage["peak_memory"]) is not None:
        limit = f"; {_size(granted.memory)} granted" if granted.memory else ""
        add("Memory", f"peak {_size(peak)}{limit}", "memory", _size, granted.memory)
    if (mean := usage["gpu_utilisation"]) is not None:
        add("GPU utilisation", f"mean {mean:.0%}; {granted.gpus:g} granted", "gpu_utilisation", "{:.0%}".format, 1)
    if (peak := usage["peak_gpu_memory"]) is not None:
        add("GPU memory", f"peak {_size(peak)}", "gpu_memory", _size, None)
    return found


def _chart(
    samples: Sequence[Sample], field: str, title: str, show: Callable[[float], str], limit: float | None
) -> Chart | None:
    """Bars of equal spans of time. A sample fills every bar that it covers."""
    if not (known := [each for each in samples if getattr(each, field) is not None]):
        return None
    first, count = known[0].at, min(len(known), _MOST_BARS)
    width = (known[-1].at - first) / max(count - 1, 1)
    bars: list[list[Sample]] = [[] for _ in range(count)]
    for sample in known:
        end = round((sample.at - first) / width) if width else 0
        covered = ceil(sample.seconds / width.total_seconds()) if width else 1
        for index in range(max(end - covered + 1, 0), end + 1):
            bars[index].append(sample)
    values = {first + index * width: [_merged(bar, field)] for index, bar in enumerate(bars)}
    return replace(chart({title: "busy"}, values, show, at_least=limit or 0), legend={})


def _merged(samples: Sequence[Sample], field: str) -> float:
    if not samples or field.endswith("memory"):
        return max((getattr(each, field) for each in samples), default=0)
    return float(sum(getattr(each, field) * each.seconds for each in samples) / sum(each.seconds for each in samples))


def _size(size: float) -> str:
    return describe_size(int(size))
