"""What attempts held, from the start of their command to its end, whatever came of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Count, DateTimeField, FloatField, Func, Q, QuerySet, Sum, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Greatest, Least

from clusters.resources import DEVICE_VARIABLES
from jobs.models import Attempt
from jobs.states import LIVE

DIMENSIONS = {
    "project": "job__task__project__name",
    "user": "job__task__user__username",
    "queue": "job__queue__name",
    "cluster": "cluster_name",
}
_RANKS = "jsonb_array_length(shares)"
_DEVICES = {kind: f"coalesce(jsonb_array_length(shares -> 0 -> 'devices' -> '{kind}'), 0)" for kind in DEVICE_VARIABLES}
# Of each node.
_AMOUNTS = {
    "cpu_hours": "jobs_attempt.cpu / 1000.0",
    "memory_gib_hours": f"jobs_attempt.memory / {1 << 30}.0",
    "accelerator_hours": f"({' + '.join(_DEVICES.values())})",
    **{f"{kind}_hours": count for kind, count in _DEVICES.items()},
}
MEASURES = tuple(_AMOUNTS)


def usage(
    attempts: QuerySet[Attempt],
    start: datetime,
    end: datetime,
    group_by: Sequence[str],
    only: Mapping[str, str],
) -> list[dict[str, Any]]:
    """Each attempt counts for its part of the period, so adjoining periods add up. `end` is not after now."""
    if start >= end:
        return []
    attempts = attempts.filter(Q(finished_at__gt=start) | Q(finished_at=None, phase__in=LIVE), started_at__lt=end)
    attempts = attempts.filter(**{DIMENSIONS[name]: value for name, value in only.items()})
    since, until = Value(start, DateTimeField()), Value(end, DateTimeField())
    span = Least(Coalesce("finished_at", until), until) - Greatest("started_at", since)
    hours = Func(span, template="date_part('epoch', %(expressions)s) / 3600", output_field=FloatField())
    sums = {name: Sum(hours * RawSQL(f"{_RANKS} * {sql}", [], FloatField())) for name, sql in _AMOUNTS.items()}
    columns = [DIMENSIONS[name] for name in group_by]
    rows = attempts.values(*columns).annotate(count=Count("pk"), **sums).order_by(*columns)
    return [
        {name: row[DIMENSIONS[name]] for name in group_by}
        | {name: round(row[name], 6) for name in MEASURES}
        | {"attempts": row["count"]}
        for row in rows
    ]
