"""The usage report as charts, over the projects that the user may see."""

from collections import defaultdict
from datetime import timedelta
from typing import Any, NamedTuple

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from accounts.authentication import admin_caller
from jcs_common.db import database
from jobs.api.usage import as_csv
from jobs.services.usage import COLUMNS, DIMENSIONS, usage

_PERIODS = {"day": 1, "week": 7, "month": 30, "quarter": 90, "year": 365}
# Each choice's title, and its columns: the hours granted, those used, and those granted whose use is known.
_HOURS = {
    "gpu": ("GPU", "gpu_hours", "used_gpu_hours", "measured_gpu_hours"),
    "cpu": ("CPU", "cpu_hours", "used_cpu_hours", "measured_cpu_hours"),
    "memory": ("GiB", "memory_gib_hours", "peak_memory_gib_hours", "measured_memory_gib_hours"),
}
_BARS = 15


class Bar(NamedTuple):
    name: str
    hours: float
    length: float  # In percent of the longest.
    used: float | None  # In percent of what was granted.


def usage_view(request: HttpRequest) -> HttpResponse:
    period = asked if (asked := request.GET.get("period", "")) in _PERIODS else "month"
    now = database.now()
    rows = usage(admin_caller(request).projects(), now - timedelta(days=_PERIODS[period]), now, list(DIMENSIONS), {})
    if request.GET.get("format") == "csv":
        return as_csv([*DIMENSIONS, *COLUMNS], rows)
    usual = "gpu" if any(row["gpu_hours"] for row in rows) else "cpu"
    hours = asked if (asked := request.GET.get("hours", "")) in _HOURS else usual
    unit, *columns = _HOURS[hours]
    context = {
        "title": "Usage",
        "period": period,
        "periods": _PERIODS,
        "hours": hours,
        "kinds": _HOURS,
        "unit": unit,
        "total": sum(row[columns[0]] for row in rows),
        "charts": {name: _bars(rows, name, columns) for name in DIMENSIONS},
    }
    return TemplateResponse(request, "console/usage.html", admin.site.each_context(request) | context)


def _bars(rows: list[dict[str, Any]], dimension: str, columns: list[str]) -> list[Bar]:
    """The largest first. The last bar stands for all that have none of their own."""
    groups = defaultdict(list)
    for row in (row for row in rows if row[columns[0]]):
        groups[row[dimension]].append(row)
    ranked = sorted(groups.items(), key=lambda group: -sum(row[columns[0]] for row in group[1]))
    if len(ranked) > _BARS:
        rest = ranked[_BARS - 1 :]
        ranked[_BARS - 1 :] = [(f"{len(rest):,} others", [row for _, group in rest for row in group])]
    sums = {name: [sum(row[column] for row in group) for column in columns] for name, group in ranked}
    longest = max((granted for granted, _, _ in sums.values()), default=0)
    return [
        Bar(name, granted, round(100 * granted / longest, 2), 100 * used / measured if measured else None)
        for name, (granted, used, measured) in sums.items()
    ]
