"""Reads what wrappers report, and makes one result of an attempt's ranks. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from clusters.drivers import readings
from clusters.drivers.base import Cause, Note, Observation, Status

# For the workdir: `results KEY` prints each rank's exit record. Listing the folder refreshes what NFS has cached.
RESULTS_FUNCTION = """
results() {
    for exit_file in "attempts/$1"/exit.*; do
        ! { read -r record <"$exit_file"; } 2>/dev/null || echo "$1 ${exit_file##*.} finished - $record"
    done
}
"""
_SIZE = "checkpoint_kib="  # The first of a record's notes, if it is there.
_METRICS = "metrics"  # The note of a rank that left a metrics file.
PRINT_NOW = 'echo "now $(date +%s.%N)"'


def parse_reports(output: bytes) -> dict[str, dict[int, Observation]]:
    """By key and rank, from lines of `KEY RANK STATUS [HANDLE [RECORD]]` and one of `now SECONDS`."""
    rows = [line.split() for line in output.decode(errors="replace").splitlines()]
    now = next((_seconds(row[1]) for row in rows if len(row) == 2 and row[0] == "now"), None)
    reports: dict[str, dict[int, Observation]] = {}
    for row in rows:
        match row[2:]:
            case ["absent"]:
                seen: Observation | None = Observation(Status.ABSENT)
            case ["running", handle]:
                seen = Observation(Status.RUNNING, handle)
            case ["finished", handle, *record]:
                seen = parse_record(" ".join(record), now, handle.removeprefix("-"))
            case _:
                seen = None
        if seen and row[1].isdecimal():
            reports.setdefault(row[0], {})[int(row[1])] = seen
    return reports


def parse_record(record: str, now: float | None, handle: str = "") -> Observation | None:
    """`CAUSE EXIT_CODE STARTED FINISHED LEFT_CHECKPOINT [KIND=VALUE]…`, with `now` on the same clock, or None."""
    match record.split():
        case [cause, code, started, finished, checkpoint, *notes] if cause in set(Cause):
            kibibytes = notes.pop(0).removeprefix(_SIZE) if notes and notes[0].startswith(_SIZE) else ""
            noted = [Note(*note.split("=", 1)) for note in notes if note != _METRICS]
            return Observation(
                Status.FINISHED,
                handle,
                Cause(cause),
                int(code) if code.isdecimal() else None,
                started_ago=_ago(started, now),
                finished_ago=_ago(finished, now),
                left_checkpoint=checkpoint == "yes",
                notes=tuple(note for note in noted if note.kind not in readings.NOTE_KINDS),
                usage=readings.of_record({kind: value for kind, value in noted if kind in readings.NOTE_KINDS}),
                checkpoint_size=int(kibibytes) << 10 if kibibytes.isdecimal() else 0,
                has_metrics=_METRICS in notes,
            )
    return None


def is_success(seen: Observation) -> bool:
    return seen.cause == Cause.EXITED and seen.exit_code == 0


def combine(finished: Mapping[int, Observation], ranks: int) -> Observation:
    """The result of an attempt of which nothing runs any more. A rank that left no record was lost."""
    lost = Observation(Status.FINISHED, cause=Cause.LOST)
    everyone = [finished.get(rank, lost) for rank in range(ranks)]
    rank = min(range(ranks), key=lambda each: _innocence(everyone[each]))
    result = lost if everyone[rank].cause == Cause.PEER_FAILED else everyone[rank]
    return replace(
        result,
        message=f"That was rank {rank}." if ranks > 1 and result.cause in _OF_ONE_RANK and result.exit_code else "",
        started_ago=max(_known([each.started_ago for each in everyone]), default=None),
        finished_ago=min(_known([each.finished_ago for each in everyone]), default=None),
        left_checkpoint=any(each.left_checkpoint for each in everyone),
        checkpoint_size=max(each.checkpoint_size for each in everyone),
        notes=tuple(dict.fromkeys(note for each in everyone for note in each.notes))[:_MOST_NOTES],
        usage=readings.of_ranks([each.usage for each in everyone]),
        has_metrics=everyone[0].has_metrics,
    )


_MOST_NOTES = 20
_OF_ONE_RANK = (Cause.EXITED, Cause.SETUP_FAILED, Cause.OUT_OF_MEMORY, Cause.IMAGE_UNAVAILABLE)


def _innocence(seen: Observation) -> tuple[int, float]:
    """Sort key that puts first the rank that caused the attempt's end.

    Ordinary exits come after other causes, because a rank that loses its peers often exits with an error of its own.
    """
    if is_success(seen):
        order = 3
    elif seen.cause == Cause.PEER_FAILED:
        order = 2
    else:
        order = 1 if seen.cause == Cause.EXITED else 0
    return order, -(seen.finished_ago or 0)


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _seconds(text: str) -> float | None:
    try:
        return float(text.removesuffix(".%N").removesuffix(".N"))  # Not every `date` knows %N.
    except ValueError:
        return None


def _ago(text: str, now: float | None) -> float | None:
    then = _seconds(text)
    return None if then is None or now is None else max(now - then, 0)
