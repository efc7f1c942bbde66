"""A sweep's page: a table of params against results, and one metric of the members on the table's page.

Its query has `state`, `sort` (a column's key, after a minus for highest first), `page`, `metric` and `log`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from django.core.paginator import Paginator
from django.http import QueryDict

from console.base import Context
from console.charts import Series, line_chart
from console.links import page_of, with_query
from console.members import Member, members_of, seconds_run, tallies_of
from experiments.metrics import store
from experiments.search.results import best_of, spec_of
from jcs_common.formats.comparing import Value, differing, names_in, ordered
from jobs.models import Job, Sweep
from jobs.services.waits import Waits
from jobs.spec.search import SearchSpec
from jobs.states import JobState

ROWS_SHOWN, METRICS_SHOWN, _COLOURS = 50, 12, 8


class Heading(NamedTuple):
    title: str
    kind: str
    url: str
    order: str  # As aria-sort has it. It is empty unless the table is sorted by this column.


class Row(NamedTuple):
    job: Job
    status: str
    reason: str
    message: str
    params: list[str | None]
    metrics: list[float | None]
    seconds: float | None
    tone: str  # Of its line. It is empty if it has none.


def context_of(sweep: Sweep, query: QueryDict) -> Context:
    members, search = members_of(sweep), spec_of(sweep) if sweep.search else None
    settings = [each.params for each in members if each.params]
    params = differing(settings) if len(settings) > 1 else names_in(settings)
    names = sorted(names_in(each.metrics for each in members))
    sort, state = query.get("sort", ""), query.get("state", "")
    leading = [name for name in (query.get("metric"), search and search.metric) if name in names]
    metric = next(iter([*leading, *(name for name in names if "loss" in name), *names]), "")
    sorted_by = [name for name in names if f"metrics.{name}" == sort.removeprefix("-")]
    kept = list(dict.fromkeys([*leading, *sorted_by, *([metric] if names else []), *names]))[:METRICS_SHOWN]
    metrics = sorted(kept, key=lambda name: (not search or name != search.metric, name))

    chosen = _in_order(sweep, [each for each in members if state in ("", each.status)], sort, search)
    page = Paginator(chosen, ROWS_SHOWN).get_page(query.get("page"))
    series = _series(list(page), metric, params) if names else {}
    jobs = Job.objects.defer("run_spec", "requirements").in_bulk([each.pk for each in page])
    seconds, waits = seconds_run(Job.objects.filter(pk__in=jobs)), Waits()
    rows = [
        Row(
            jobs[each.pk],
            each.status,
            *waits.of(jobs[each.pk]),
            [each.params.get(name) for name in params],
            [each.metrics.get(name) for name in metrics],
            seconds.get(each.pk),
            series[each.pk].tone if each.pk in series else "",
        )
        for each in page
        if each.pk in jobs
    ]
    return {
        "tally": tallies_of([sweep])[sweep],
        "search": search,
        "made": len(settings),
        "best": _best(sweep, members) if search else None,
        "shared": {name: value for name, value in (settings or [{}])[0].items() if name not in params},
        "state": state,
        "filter_url": with_query(query, state=None, page=None),
        "names": names,
        "metric": metric,
        "metrics_shown": len(metrics),
        "chart": line_chart(list(series.values())[::-1], log="log" in query),  # The first is drawn on top.
        "legend": list(series.values())[:_COLOURS],
        "headings": _headings(params, metrics, query, search),
        "rows": rows,
        "page": page,
    }


def _in_order(sweep: Sweep, members: list[Member], sort: str, search: SearchSpec | None) -> list[Member]:
    if value_of := _reader(sort.removeprefix("-"), sweep):
        return ordered(members, value_of, sort.startswith("-"))
    if not search:
        return members
    # A trial that did not succeed cannot be the best, however good its last value was.
    ranked = ordered(members, lambda each: each.metrics.get(search.metric), bool(search.maximize))
    return sorted(ranked, key=lambda each: (each.metrics.get(search.metric) is None, each.status != JobState.SUCCEEDED))


def _reader(key: str, sweep: Sweep) -> Callable[[Member], Value] | None:
    group, _, name = key.partition(".")
    seconds = seconds_run(sweep.jobs.all()) if key == "duration" else {}
    readers: dict[str, Callable[[Member], Value]] = {
        "job": lambda each: each.pk,
        "state": lambda each: each.status,
        "params": lambda each: each.params.get(name),
        "metrics": lambda each: each.metrics.get(name),
        "duration": lambda each: seconds.get(each.pk),
    }
    return readers.get(group)


def _series(members: Sequence[Member], metric: str, params: Sequence[str]) -> dict[int, Series]:
    """By job id. Only the first few get a colour, since more could not be told apart."""
    points = store.series_of([each.pk for each in members], metric)
    drawn = [each for each in members if any(value is not None for _, value in points.get(each.pk, ()))]
    return {
        each.pk: Series(
            " ".join([each.name, *(f"{name}={each.params[name]}" for name in params if name in each.params)]),
            points[each.pk],
            f"series-{place}" if place < _COLOURS else "rest",
            page_of(Job, "change", each.pk),
        )
        for place, each in enumerate(drawn)
    }


def _best(sweep: Sweep, members: Sequence[Member]) -> Context | None:
    pk, value = best_of(sweep) or (None, None)
    member = next((each for each in members if each.pk == pk), None)
    return {"member": member, "value": value, "url": page_of(Job, "change", pk)} if member else None


def _headings(
    params: Sequence[str], metrics: Sequence[str], query: QueryDict, search: SearchSpec | None
) -> list[Heading]:
    def heading(title: str, kind: str, key: str) -> Heading:
        sort = query.get("sort")
        first, second = (f"-{key}", key) if search and key == f"metrics.{search.maximize}" else (key, f"-{key}")
        url = with_query(query, sort=second if sort == first else first, page=None)
        return Heading(title, kind, url, {key: "ascending", f"-{key}": "descending"}.get(sort or "", ""))

    return [
        heading("Job", "job", "job"),
        heading("State", "state", "state"),
        *(heading(name, "param", f"params.{name}") for name in params),
        *(heading(name, "metric", f"metrics.{name}") for name in metrics),
        heading("Duration", "duration", "duration"),
    ]
