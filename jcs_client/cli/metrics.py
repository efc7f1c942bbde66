"""Commands that show jobs' metrics."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

import typer

from jcs_client import BadInput
from jcs_client.base import Object
from jcs_client.cli.common import Json, Project, connect, note, plain, print_json, print_list, print_table
from jcs_client.cli.completion import names_in
from jcs_client.cli.tasks import JobName
from jcs_client.columns import FIXED_HEADINGS, Column, columns_of, find_column
from jcs_client.members import objective_of
from jcs_common.formats.comparing import csv_cell, describe_number, differing
from jcs_common.formats.quantities import format_duration

app = typer.Typer()
_METRICS_SHOWN = 8

Csv = Annotated[bool, typer.Option("--csv", help="Print CSV, with every column and every digit.")]


@app.command()
def compare(
    tasks: Annotated[
        list[str],
        typer.Argument(
            metavar="TASK...",
            help="Each an id, a name or NAME@latest. TASK/SWEEP and TASK/JOB take a part of one.",
            autocompletion=names_in("tasks"),
        ),
    ],
    sort: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="Or a param, or duration. Lowest first, unless a search maximizes it."),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="Sort the other way.")] = False,
    column: Annotated[
        list[str] | None,
        typer.Option("--column", "-c", metavar="NAME", help="Only this param or metric, or like 'val_*'; may repeat."),
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="Only the first rows; 0 shows all.")] = 0,
    project: Project = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Tabulate params against metrics. A search's best trial is first."""
    _refuse_both(as_csv, as_json)
    if column and as_json:
        raise BadInput("--json prints whole rows. Leave out --column.")
    client = connect(project)
    rows = client.compare(*tasks, sort=sort, reverse=reverse)
    if as_json:
        return print_list(rows[: limit or None])
    sweeps = [sweep for task in {row["task"] for row in rows} for sweep in client.task(task, members=False)["sweeps"]]
    objectives = [objective[0] for objective in map(objective_of, sweeps) if objective]
    columns = columns_of(rows, next(iter(objectives), None))
    if not any(row["metrics"] for row in rows):
        note("No job has reported a metric. A job appends JSON lines to $JCS_METRICS.")
    if column:
        columns = _chosen(column, columns)
    elif not as_csv:
        columns = _worth_showing(columns, rows, [sort or "", *objectives])
    return (_print_as_csv if as_csv else _print_as_table)(rows[: limit or None], columns)


def _chosen(patterns: Sequence[str], columns: Sequence[Column]) -> list[Column]:
    chosen: list[Column] = []
    for pattern in patterns:
        exact = [each for each in columns if pattern in (each.name, each.full_name)]
        alike = [each for each in columns if fnmatchcase(each.name, pattern) or fnmatchcase(each.full_name, pattern)]
        chosen += exact or alike or [find_column(pattern, columns)]
    return list(dict.fromkeys(chosen))


def _worth_showing(columns: Sequence[Column], rows: Sequence[Object], leading: Sequence[str]) -> list[Column]:
    """The params that differ, and as many metrics as a terminal has room for, starting with those in `leading`."""
    varied = differing([row["params"] for row in rows])
    params = [each for each in columns if each.group == "params" and (each.name in varied or len(rows) == 1)]
    metrics = [each for each in columns if each.group == "metrics"]
    metrics.sort(key=lambda each: each.name not in leading and each.full_name not in leading)
    if len(metrics) > _METRICS_SHOWN:
        note(f"Showing {_METRICS_SHOWN} of {len(metrics)} metrics. --column chooses, and --csv has all.")
    return [*params, *metrics[:_METRICS_SHOWN], *(each for each in columns if not each.group)]


def _print_as_table(rows: Sequence[Object], columns: Sequence[Column]) -> None:
    has_several = len({row["task"] for row in rows}) > 1
    lines = [
        [
            f"{row['task_name']}/{row['name']}" if has_several else row["name"],
            row["state"],
            *(_cell(each, row) for each in columns),
            ", ".join(filter(None, [row["best"] and "best", row["cached_from"] and "reused", row["reason"]])),
        ]
        for row in rows
    ]
    print_table(["job", "state", *(plain(each.heading) for each in columns), "note"], lines)


def _cell(column: Column, row: Object) -> str | None:
    if (value := column.value_of(row)) is None or isinstance(value, str):
        return value
    return describe_number(value) if column.group else format_duration(round(value))


def _print_as_csv(rows: Sequence[Object], columns: Sequence[Column]) -> None:
    fixed = ("id", "task_name", "name", "state", "reason", "best")
    lines = ([*(row[key] for key in fixed), *(each.value_of(row) for each in columns)] for row in rows)
    _print_csv([*FIXED_HEADINGS, *(each.heading for each in columns)], lines)


@app.command()
def metrics(
    task: JobName,
    name: Annotated[list[str] | None, typer.Option("--name", "-n", help="Only this metric; may be repeated.")] = None,
    project: Project = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Show a job's metrics at each step, also while it runs."""
    _refuse_both(as_csv, as_json)
    found = connect(project).metrics(task, name or ())
    if as_json:
        return print_json(found)
    if found["skipped_lines"]:
        note(f"{found['skipped_lines']:,} line(s) that it wrote could not be read, and were skipped.")
    if found["thinned"]:
        note("Its series were long, so only some of their steps were kept.")
    if not found["series"]:
        note(f"It has reported no {'such metric' if name else 'metric'}. A job appends JSON lines to $JCS_METRICS.")
    names = [each for each in dict.fromkeys(name or sorted(found["series"])) if each in found["series"]]
    if not (as_csv or name) and len(names) > _METRICS_SHOWN:
        note(f"Showing {_METRICS_SHOWN} of {len(names)} metrics. --name chooses, and --csv has all.")
        del names[_METRICS_SHOWN:]
    series = [{point["step"]: point["value"] for point in found["series"][each]} for each in names]
    steps = sorted({step for each in series for step in each})
    if as_csv:
        return _print_csv(["step", *names], ([step, *(each.get(step) for each in series)] for step in steps))
    rows = (
        [step if isinstance(step, int) else f"{step:.15g}", *(_at(step, each) for each in series)] for step in steps
    )
    return print_table(["step", *map(plain, names)], rows)


def _at(step: float, values: dict[float, float | None]) -> str | None:
    if step not in values:
        return None
    return "null" if (value := values[step]) is None else describe_number(value)


def _refuse_both(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise BadInput("Choose --csv or --json.")


def _print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([csv_cell(value) for value in row] for row in (headings, *rows))
    sys.stdout.buffer.write(text.getvalue().encode(errors="replace"))
