"""A task's dependencies, laid out from left to right. A sweep is one box."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

from django.db.models import Case, F, When
from django.utils.text import Truncator

from console.links import page_of
from console.members import Tally
from jobs.models import Dependency, Job, Sweep, Task

MOST_BOXES = 200
_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 176, 48, 56, 16
_PITCH, _LANE = _WIDTH + _GAP_X, 14
_TRIED = ("succeeded", "pruned", "failed")
_Key = tuple[int | None, int | None]  # A job's id, or a sweep's.


@dataclass
class Box:
    name: str
    state: str
    detail: str
    url: str
    x: int = 0
    y: int = 0

    @property
    def label(self) -> str:
        return Truncator(self.name).chars(20)


class Edge(NamedTuple):
    path: str  # In SVG's notation.
    has_arrow: bool


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    edges: list[Edge]
    width: int
    height: int
    box_size = _WIDTH, _HEIGHT


def graph_of(task: Task, jobs: Sequence[Job], sweeps: Mapping[Sweep, Tally]) -> Graph:
    """`jobs` are all that are in no sweep."""
    boxes: dict[_Key, Box] = {(job.pk, None): Box(job.name, job.state, job.state, page_of(job)) for job in jobs}
    for sweep, tally in sweeps.items():
        detail = f"{tally.counts['succeeded']:,} of {sweep.size:,} succeeded"
        if sweep.search and tally.counts["succeeded"]:  # Trials that were pruned are no shortfall.
            detail = f"{sum(tally.counts[each] for each in _TRIED):,} of {sweep.size:,} trials done"
        boxes[None, sweep.pk] = Box(sweep.name, tally.state, detail, page_of(sweep))
    needs: dict[_Key, list[_Key]] = {key: [] for key in boxes}
    single = Case(When(job__sweep=None, then=F("job")))
    rows = Dependency.objects.filter(job__task=task).values_list(single, "job__sweep", "needs", "needs_sweep")
    for job_id, sweep_id, *needed in rows.distinct():
        needs[job_id, sweep_id].append(tuple(needed))

    return _lay_out(boxes, needs)


def _lay_out(boxes: Mapping[_Key, Box], needs: Mapping[_Key, list[_Key]]) -> Graph:
    """An edge that passes a column gets a lane there, so that no box hides it. Edges from one box share theirs."""
    depth: dict[_Key, int] = {}
    for key in TopologicalSorter(needs).static_order():
        depth[key] = max((depth[each] + 1 for each in needs[key]), default=0)
    # A slot is a (key, column) pair. Each maps to the slots with an edge into it.
    slots = {(key, depth[key]): [(each, depth[key] - 1) for each in needs[key]] for key in boxes}
    for key in needs:
        for each in needs[key]:
            slots |= {(each, column): [(each, column - 1)] for column in range(depth[each] + 1, depth[key])}
    columns = defaultdict(list)
    for key, column in slots:
        columns[column].append((key, _HEIGHT + _GAP_Y if column == depth[key] else _LANE))
    height, middle = max(sum(room for _, room in each) for each in columns.values()), dict[tuple[_Key, int], int]()
    for column, members in sorted(columns.items()):
        top = (height - sum(room for _, room in members)) // 2
        # Sort slots by the mean height of their predecessors, so that few edges cross.
        levels = {key: fmean([middle[each] for each in slots[key, column]] or [0]) for key, _ in members}
        for key, room in sorted(members, key=lambda member: levels[member[0]]):
            middle[key, column], top = top + room // 2, top + room
    for key, box in boxes.items():
        box.x, box.y = depth[key] * _PITCH, middle[key, depth[key]] - _HEIGHT // 2
    edges = [
        Edge(_curve(column, middle[source], middle[key, column]) + ("" if is_box else f" h{_WIDTH}"), is_box)
        for (key, column), sources in slots.items()
        for is_box in [column == depth[key]]
        for source in sources
    ]
    return Graph(list(boxes.values()), edges, len(columns) * _PITCH - _GAP_X, height)


def _curve(column: int, start: int, end: int) -> str:
    """Across the gap before this column."""
    right = column * _PITCH
    return f"M{right - _GAP_X},{start} C{right - _GAP_X // 2},{start} {right - _GAP_X // 2},{end} {right},{end}"
