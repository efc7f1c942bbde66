"""What one read adds to a job's metrics. It changes rows in memory only."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

import msgspec

from clusters.drivers.tails import Source, Tail
from experiments.metrics import lines, points
from experiments.metrics.lines import Cursor, Record
from experiments.models import JobMetrics, Series
from jcs_common.db.database import storable
from jcs_common.errors import shown
from jobs.spec.patterns import LONGEST_NAME, STEP
from jobs.warnings import WarningCode

_MOST_NAMED = 5
_Written = list[tuple[float | None, float]]  # Steps and values, in the order of their lines.


@dataclass
class Progress:
    """Of reading one attempt. It is stored as JSON, so a new field needs a default."""

    cursors: dict[Source, Cursor] = field(default_factory=lambda: {source: Cursor() for source in Source})
    log_step: float | None = None  # The latest match of the pattern `step`. It holds for the lines after it.
    not_numbers: list[str] = field(default_factory=list)
    warned: dict[str, str] = field(default_factory=dict)  # By code.


class Update:
    def __init__(self, row: JobMetrics, patterns: Mapping[str, str], mask: Callable[[str], str], most_names: int):
        self.row, self.patterns = row, patterns
        self.progress = msgspec.convert(row.progress, Progress)
        self.written: dict[str, _Written] = {}  # By name.
        self.warnings: dict[WarningCode, str] = {}
        self._mask, self._most_names = mask, most_names
        self._by_raw_name: dict[str, _Written] = {}
        self._tried: set[str] = set()  # New names. Masking is costly, so each gets one try, and only so many do.

    def take(self, source: Source, tail: Tail, *, has_ended: bool) -> None:
        what = "log" if source == Source.LOG else "$JCS_METRICS"
        if not tail.is_regular:
            self.warn(WarningCode.METRICS_INCOMPLETE, f"Its {what} is not read, since it is not a plain file.")
            return
        text, has_gap = self.progress.cursors[source].advance(tail, has_ended=has_ended)
        if not (text or has_gap):
            return
        parse = lines.pattern_parser(self.patterns) if source == Source.LOG else lines.parse_json
        records, is_cut = lines.newest_records(text, parse)
        self.add(self._with_log_steps(records, has_gap or is_cut) if source == Source.LOG else records)
        if has_gap or is_cut:
            self.row.is_thinned = True
            message = f"Its {what} grew faster than JCS reads metrics, so some lines were passed over for newer ones."
            self.warn(WarningCode.METRICS_INCOMPLETE, message)

    def add(self, records: Iterable[Record | None]) -> None:
        known, as_number = self._by_raw_name, lines.as_number
        for record in records:
            if record is None:
                self.row.skipped_lines += 1
                continue
            if (step := record.pop(STEP, None)) is not None and not abs(step := as_number(step)) < points.LARGEST_STEP:
                self.row.skipped_lines += 1
                continue
            for name, value in record.items():
                if (written := known.get(name)) is not None or (written := self._admit(name)) is not None:
                    written.append((step, as_number(value)))

    def merge(self, stored: Mapping[str, Series], *, resumes: bool) -> list[Series]:
        """The series that have changed. `resumes` says that the attempt goes on from a checkpoint."""
        changed = []
        for name, written in self.written.items():
            series = stored.get(name) or Series(job_id=self.row.job_id, name=name, points=b"", attempt=0, last_step=-1)
            kept, is_first = points.unpack(series.points), series.attempt != self.row.attempt
            step = -1.0 if is_first and not resumes else float(series.last_step)
            new = {(step := step + 1 if given is None else given): value for given, value in written}
            if is_first:
                # The earlier attempts' later points belong to work that was lost.
                restart = next(iter(new))
                kept = {each: value for each, value in kept.items() if each < restart}
            kept, series.width = points.thin(kept | new, series.width if kept else 0, step)
            series.points, series.attempt, series.last_step = points.pack(kept), self.row.attempt, step
            self.row.last[name] = points.or_none(new[step])
            self.row.is_thinned |= bool(series.width)
            if name not in self.progress.not_numbers and any(isnan(value) for _, value in written):
                self.progress.not_numbers.append(name)
            changed.append(series)
        if names := self.progress.not_numbers:
            message = f"Some values of {_listed(names)} were not finite numbers, and are stored as null."
            self.warn(WarningCode.METRIC_NOT_A_NUMBER, message)
        return changed

    def at_success(self, objective: str = "") -> None:
        found = {*self.row.last, *self.written, *([] if self.progress.log_step is None else [STEP])}
        if missing := [name for name in self.patterns if name not in found and self._mask(name) not in found]:
            message = f"No line of its log matched the pattern of {_listed([self._mask(name) for name in missing])}."
            self.warn(WarningCode.METRIC_NOT_FOUND, message)
        elif self.row.skipped_lines and not found:
            message = 'No line of its $JCS_METRICS could be read. Write lines like {"step": 3, "loss": 0.41}.'
            self.warn(WarningCode.METRIC_NOT_FOUND, message)
        elif objective and objective not in found:
            others = f" It reported {_listed(sorted(found))}." if found else " Write it to $JCS_METRICS."
            message = f"It reported no {shown(objective)}, so it cannot be its search's best trial.{others}"
            self.warn(WarningCode.METRIC_NOT_FOUND, message)

    def warn(self, code: WarningCode, message: str) -> None:
        if self.progress.warned.get(code) != message:
            self.progress.warned[code.value] = self.warnings[code] = message

    def stored_progress(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.progress))

    def _with_log_steps(self, records: Iterable[Record | None], follow_a_gap: bool) -> Iterable[Record]:
        found = list(filter(None, records))
        # The step of the first lines was passed over, and under the one before it they would replace true values.
        first = next((place for place, record in enumerate(found) if STEP in record), 0) if follow_a_gap else 0
        for record in found[first:]:
            if abs(step := lines.as_number(record.get(STEP))) < points.LARGEST_STEP:
                self.progress.log_step = step
            yield record | {STEP: self.progress.log_step}

    def _admit(self, raw_name: str) -> _Written | None:
        """Where a name's values go. None if the job can have no such name."""
        name = raw_name
        if name not in self.row.last:
            if name in self._tried or len(self._tried) >= 2 * self._most_names:
                return None
            self._tried.add(name)
            name = storable(self._mask(raw_name), LONGEST_NAME + 1)
        is_full = name not in self.row.last and len(self.row.last) >= self._most_names
        if is_full or not 0 < len(name) <= LONGEST_NAME:
            if WarningCode.TOO_MANY_METRICS not in self.progress.warned:
                limit = f"A job has up to {self._most_names} metrics (JCS_MAX_METRIC_NAMES)"
                rule = limit if is_full else f"A metric's name has 1 to {LONGEST_NAME} characters"
                self.warn(WarningCode.TOO_MANY_METRICS, f"{rule}. The first that is left out is {shown(name)}.")
            return None
        self.row.last.setdefault(name, None)
        self._by_raw_name[raw_name] = written = self.written.setdefault(name, [])
        return written


def _listed(names: list[str]) -> str:
    return ", ".join(shown(name) for name in names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")
