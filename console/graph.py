"""A task's dependencies, laid out from left to right. A sweep is one box."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from django.db.models import Case, F, When
from django.utils.text import Truncator

from console.links import page_of
from jobs.models import Dependency, Job, Sweep, Task
from jobs.states import task_state

MOST_BOXES = 200
_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 176, 48, 56, 16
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


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    edges: list[str]  # SVG paths.
    width: int
    height: int
    box_size = _WIDTH, _HEIGHT


def members_page(sweep: Sweep) -> str:
    return f"{page_of(Job, 'changelist')}?sweep__id__exact={sweep.pk}"


def graph_of(task: Task, jobs: Sequence[Job], sweeps: Mapping[Sweep, Counter[str]]) -> Graph:
    """`jobs` are all that are in no sweep."""
    boxes: dict[_Key, Box] = {(job.pk, None): Box(job.name, job.state, job.state, page_of(job)) for job in jobs}
    for sweep, counts in sweeps.items():
        detail = f"{counts['succeeded']:,} of {sweep.size:,} succeeded"
        boxes[None, sweep.pk] = Box(sweep.name, task_state(counts), detail, members_page(sweep))
    needs: dict[_Key, list[_Key]] = {key: [] for key in boxes}
    single = Case(When(job__sweep=None, then=F("job")))
    rows = Dependency.objects.filter(job__task=task).values_list(single, "job__sweep", "needs", "needs_sweep")
    for job_id, sweep_id, *needed in rows.distinct():
        needs[job_id, sweep_id].append(tuple(needed))

    depth: dict[_Key, int] = {}
    columns = defaultdict(list)
    for key in TopologicalSorter(needs).static_order():
        depth[key] = max((depth[each] + 1 for each in needs[key]), default=0)
        columns[depth[key]].append(key)
    tallest = max(map(len, columns.values()))
    for index, column in sorted(columns.items()):
        # Level with what it needs, so that few edges cross.
        column.sort(key=lambda key: sum(boxes[each].y for each in needs[key]) / (len(needs[key]) or 1))
        for row, key in enumerate(column):
            boxes[key].x = index * (_WIDTH + _GAP_X)
            boxes[key].y = (2 * row + tallest - len(column)) * (_HEIGHT + _GAP_Y) // 2
    edges = [_edge(boxes[each], boxes[key]) for key in needs for each in needs[key]]
    width, height = len(columns) * (_WIDTH + _GAP_X) - _GAP_X, tallest * (_HEIGHT + _GAP_Y) - _GAP_Y
    return Graph(list(boxes.values()), edges, width, height)


def _edge(source: Box, target: Box) -> str:
    x1, y1, x2, y2 = source.x + _WIDTH, source.y + _HEIGHT // 2, target.x, target.y + _HEIGHT // 2
    # One that skips a column dips, or it would hide behind the boxes there.
    dip = _HEIGHT if x2 - x1 > _GAP_X else 0
    bend = max((x2 - x1) // 4, _GAP_X // 2)
    return f"M{x1},{y1} C{x1 + bend},{y1 + dip} {x2 - bend},{y2 + dip} {x2},{y2}"
