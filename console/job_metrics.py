"""A job's metrics, as charts."""

from dataclasses import dataclass

from django.core.paginator import Page, Paginator
from django.http import QueryDict

from console.charts import LineChart, Series, line_chart
from console.links import with_query
from experiments.metrics import store
from jobs.models import Job

CHARTS_SHOWN = 12


@dataclass(frozen=True)
class Panel:
    name: str
    last: float | None
    chart: LineChart | None
    other_scale: str  # A link. It is empty if a log scale could show nothing.


@dataclass(frozen=True)
class Metrics:
    panels: list[Panel]
    page: Page[str]
    index: list[tuple[str, float | None, str]]  # Each metric's last value, and a link to its chart.


def metrics_of(job: Job, query: QueryDict) -> Metrics | None:
    """The query has the `page` of charts, and `log` for each metric that is on a log scale."""
    if not (last := store.last_values([job.pk]).get(job.pk)):
        return None
    names, logs, panels = sorted(last), set(query.getlist("log")), []
    page = Paginator(names, CHARTS_SHOWN).get_page(query.get("page"))
    series = store.all_series(job.pk, list(page))
    for place, name in enumerate(page):
        points = series.get(name, [])
        has_log = len(points) > 1 and any(value and value > 0 for _, value in points)
        link = f"{with_query(query, log=sorted(logs ^ {name}))}#metric-{place}" if has_log else ""
        panels.append(Panel(name, last[name], line_chart([Series(name, points)], log=name in logs), link))
    index = [
        (name, last[name], f"{with_query(query, page=place // CHARTS_SHOWN + 1)}#metric-{place % CHARTS_SHOWN}")
        for place, name in enumerate(names)
    ]
    return Metrics(panels, page, index)
