"""What attempts held and used, from the start of their command to its end, whatever came of it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Count, DateTimeField, F, FloatField, Func, Q, QuerySet, Sum, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast, Coalesce, Greatest, Least, Now, NullIf

from accounts.models import Project
from clusters.resources import DEVICE_VARIABLES, WHOLE
from jobs.models import Attempt, PastUsage
from jobs.states import LIVE

DIMENSIONS = {
    "project": "job__task__project__name",
    "user": "job__task__user__username",
    "queue": "job__queue__name",
    "cluster": "cluster_name",
}
_PAST_DIMENSIONS = {"project": "project__name", "user": "user", "queue": "queue", "cluster": "cluster_name"}
_RANKS = "jsonb_array_length(shares)"
_DEVICES = {kind: f"coalesce(jsonb_array_length(shares -> 0 -> 'devices' -> '{kind}'), 0)" for kind in DEVICE_VARIABLES}
_DEVICES["gpu"] += f" * gpu_share / {WHOLE}.0"
# Of each node.
_AMOUNTS = {
    "cpu_hours": "cpu / 1000.0",
    "memory_gib_hours": f"memory / {1 << 30}.0",
    "accelerator_hours": f"({' + '.join(_DEVICES.values())})",
    **{f"{kind}_hours": count for kind, count in _DEVICES.items()},
}
_PARTS = {
    "borrowed_gpu_hours": f"{_DEVICES['gpu']} * is_borrowed::int",
    "preempted_gpu_hours": f"{_DEVICES['gpu']} * (preempted_by IS NOT NULL)::int",
}
COUNTS = ("attempts", "preemptions")
# Each figure of use has beside it the hours of the attempts for which it is known, so that the two can be divided.
_MEASURED = (
    *("used_cpu_hours", "measured_cpu_hours", "peak_memory_gib_hours", "measured_memory_gib_hours"),
    *("used_gpu_hours", "measured_gpu_hours"),
)
# New columns go last, since programs read the CSV by position.
COLUMNS = (*_AMOUNTS, *COUNTS, *_PARTS, *_MEASURED)


class _Source(NamedTuple):
    rows: QuerySet[Any]
    columns: Mapping[str, str]  # By dimension.
    is_running: Q
    total: Callable[[str], Any]  # The expression for one of an attempt's measured totals.


def _sources(projects: QuerySet[Project]) -> list[_Source]:
    attempts = Attempt.objects.filter(job__task__project__in=projects)
    return [
        _Source(attempts, DIMENSIONS, Q(finished_at=None, phase__in=LIVE), lambda n: Coalesce(n, f"meter__{n}")),
        _Source(PastUsage.objects.filter(project__in=projects), _PAST_DIMENSIONS, Q(), F),
    ]


def _hours(span: Any) -> Func:
    return Func(span, template="date_part('epoch', %(expressions)s) / 3600", output_field=FloatField())


def _on_all_nodes(amount: str) -> RawSQL:
    return RawSQL(f"{_RANKS} * {amount}", [], FloatField())


def _measured(hours: Func, total: Callable[[str], Any]) -> dict[str, Sum]:
    """An attempt's use is spread evenly over its run. Memory counts only for attempts that asked for some."""
    cpu, peak, busy = (Cast(total(name), FloatField()) for name in ("cpu_seconds", "peak_memory", "gpu_utilisation"))
    whole_run = NullIf(_hours(Coalesce("finished_at", Now()) - F("started_at")), 0.0)
    cpus, memory, gpus = (hours * _on_all_nodes(_AMOUNTS[f"{each}_hours"]) for each in ("cpu", "memory_gib", "gpu"))
    nodes = hours * _on_all_nodes("(memory > 0)::int")
    # Adding 0 times a figure makes the term null where the figure is unknown, and a sum skips nulls.
    terms = (
        *(cpu / 3600.0 * hours / whole_run, cpus + cpu * 0.0, nodes * peak / float(1 << 30), memory + peak * 0.0),
        *(gpus * busy, gpus + busy * 0.0),
    )
    return {name: Sum(term, default=0.0) for name, term in zip(_MEASURED, terms, strict=True)}


def has_usage(projects: QuerySet[Project], dimension: str, value: str) -> bool:
    return any(each.rows.filter(**{each.columns[dimension]: value}).exists() for each in _sources(projects))


def usage(
    projects: QuerySet[Project], start: datetime, end: datetime, group_by: Sequence[str], only: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Each attempt counts for its part of the period, so adjoining periods add up. `end` is not after now."""
    if start >= end:
        return []
    since, until = Value(start, DateTimeField()), Value(end, DateTimeField())
    hours = _hours(Least(Coalesce("finished_at", until), until) - Greatest("started_at", since))
    sums = {name: Sum(hours * _on_all_nodes(sql)) for name, sql in (_AMOUNTS | _PARTS).items()}
    counts = {"attempts": Count("pk"), "preemptions": Count("preempted_by", filter=Q(finished_at__lte=end))}
    groups = defaultdict(list)
    for rows, columns, is_running, total in _sources(projects):
        wanted = {columns[name]: value for name, value in only.items()}
        counted = rows.filter(Q(finished_at__gt=start) | is_running, started_at__lt=end, **wanted)
        figures = counts | sums | _measured(hours, total)
        for row in counted.values(*(columns[name] for name in group_by)).annotate(**figures):
            groups[tuple(row[columns[name]] for name in group_by)].append(row)
    return [
        dict(zip(group_by, key, strict=True))
        | {name: round(sum(row[name] for row in groups[key]), 6) for name in COLUMNS}
        for key in sorted(groups)
    ]
