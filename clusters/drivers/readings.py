"""Reads what measure.sh and usage.sh say of a rank's use, and adds up an attempt's ranks. Pure."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from clusters.drivers.base import Observation, Reading, Ref, Status
from clusters.drivers.tails import Source, path_of

# The kinds of note in an exit record that are about use.
_TICK_COUNTS = ("child_ticks", "container_ticks", "member_ticks", "group_ticks")
NOTE_KINDS = frozenset({"reading", "group_peak", *_TICK_COUNTS})
# Seconds. Measuring costs a host about as much for a few of its ranks as for all, and more for each that runs.
REST_FOR_EACH, LONGEST_REST = 0.06, 60
_TICKS_A_SECOND = 100
_LARGEST = 1 << 56  # A job can write its own files, and its figures must fit the database.
_FIELDS = (
    *("clock", "cpu_seconds", "memory", "peak_memory", "gpu_now", "gpu_memory", "peak_gpu_memory"),
    *("gpu_busy_seconds", "gpu_seconds", "idle_seconds", "inherited", "strayed", "apart"),
)
# One grep reads them all, where the shell would read a byte at a time. A FIFO in a file's place would block it.
_PRINT = """
for usage_file in {files}; do [ ! -f "$usage_file" ] || echo "$usage_file"; done |
    LC_ALL=C xargs grep -sH -m 1 -xE '[0-9.,-]{{1,300}}' /dev/null || :"""
_PRINT_PRESENT = """
for metrics_file in {files}; do [ ! -e "$metrics_file" ] && [ ! -L "$metrics_file" ] || echo "$metrics_file:"; done"""


def print_readings(refs: Sequence[Ref]) -> str:
    """A script for the workdir, which prints the readings that are wanted, and which attempts have metrics."""
    files = [usage_file(ref.key, rank) for ref in refs if ref.wants_usage for rank in range(ref.ranks)]
    return print_files(files) + print_metrics_files([ref.key for ref in refs])


def print_metrics_files(keys: Sequence[str]) -> str:
    """Script lines that name the metrics files that exist. They start no process."""
    return _PRINT_PRESENT.format(files=shlex.join(path_of(key, Source.METRICS) for key in keys)) if keys else ""


def print_files(files: Sequence[str]) -> str:
    return _PRINT.format(files=shlex.join(files)) if files else ""


def usage_file(key: str, rank: int) -> str:
    return f"attempts/{key}/usage.{rank}"


def with_readings(seen: Mapping[str, Observation], refs: Iterable[Ref], output: str) -> dict[str, Observation]:
    """Add to the attempts' observations what `print_readings` has printed."""
    texts = dict(line.partition(":")[::2] for line in output.splitlines() if line.startswith("attempts/"))
    found = dict(seen)
    for ref in refs:
        if ref.wants_usage and ref.key in seen and seen[ref.key].status == Status.RUNNING:
            ranks = [parse_reading(texts.get(usage_file(ref.key, rank), "")) for rank in range(ref.ranks)]
            found[ref.key] = replace(seen[ref.key], usage=of_ranks(ranks))
        if ref.key in seen and path_of(ref.key, Source.METRICS) in texts:
            found[ref.key] = replace(found[ref.key], has_metrics=True)
    return found


def parse_reading(text: str) -> Reading | None:
    if not (values := _values(text)):
        return None
    return Reading(
        clock=values["clock"],
        cpu_seconds=values["cpu_seconds"],
        memory=_bytes(values["memory"]),
        peak_memory=_bytes(values["peak_memory"]) or None,  # A peak of 0 means that no process was seen.
        gpu_memory=_bytes(values["gpu_memory"]),
        peak_gpu_memory=_bytes(values["peak_gpu_memory"]),
        gpu_busy_seconds=values["gpu_busy_seconds"] or 0,
        gpu_seconds=values["gpu_seconds"] or 0,
        idle_seconds=values["idle_seconds"] or 0,
    )


def of_record(notes: Mapping[str, str]) -> Reading | None:
    """A rank's last reading, with the counts that its wrapper read at the end. An older wrapper gives none."""
    if not notes:
        return None
    text = notes.get("reading", "")
    last, counts = parse_reading(text) or Reading(), {kind: _number(value) for kind, value in notes.items()}
    ticks = {kind: count / _TICKS_A_SECOND for kind, count in counts.items() if count is not None}
    if "child_ticks" in ticks:
        ticks["child_ticks"] += _values(text).get("strayed") or 0
    # Each count may lack some processes, so the highest is the best.
    cpu = highest([last.cpu_seconds, *(ticks.get(kind) for kind in _TICK_COUNTS)])
    return replace(last, cpu_seconds=cpu, peak_with_cache=_bytes(counts.get("group_peak")))


def of_ranks(ranks: Sequence[Reading | None]) -> Reading | None:
    """Memory is that of the fullest node or GPU. Processor time and idleness need word of every rank."""
    if len(ranks) == 1 or not any(ranks):
        return ranks[0]
    columns: defaultdict[str, list[float]] = defaultdict(list)
    for name, value in (item for each in ranks if each for item in vars(each).items() if item[1] is not None):
        columns[name].append(value)
    is_whole = {name for name, values in columns.items() if len(values) == len(ranks)}
    return Reading(
        clock=fmean(columns["clock"]) if columns["clock"] else None,
        cpu_seconds=sum(columns["cpu_seconds"]) if "cpu_seconds" in is_whole else None,
        memory=_bytes(highest(columns["memory"])),
        peak_memory=_bytes(highest(columns["peak_memory"])),
        peak_with_cache=_bytes(highest(columns["peak_with_cache"])),
        gpu_memory=_bytes(highest(columns["gpu_memory"])),
        peak_gpu_memory=_bytes(highest(columns["peak_gpu_memory"])),
        gpu_busy_seconds=sum(columns["gpu_busy_seconds"]),
        gpu_seconds=sum(columns["gpu_seconds"]),
        idle_seconds=min(columns["idle_seconds"]) if "idle_seconds" in is_whole else 0,
    )


def highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _values(text: str) -> dict[str, float | None]:
    numbers = text.split(",")
    return dict(zip(_FIELDS, map(_number, numbers), strict=False)) if len(numbers) >= len(_FIELDS) else {}


def _number(text: str) -> float | None:
    try:
        return number if 0 <= (number := float(text)) < _LARGEST else None
    except ValueError:
        return None


def _bytes(amount: float | None) -> int | None:
    return None if amount is None else int(amount)
