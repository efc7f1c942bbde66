"""Shows a task until it ends: as a live table on a terminal, and elsewhere as a line for each change."""

import sys
from collections.abc import Iterator
from typing import Any

import typer

from jcs_client import Client
from jcs_client.base import Object
from jcs_client.cli.common import STATE_COLOURS, is_terminal, note, plain, print_json
from jcs_client.cli.warnings import WarningPrinter
from jcs_client.members import objective_of, sweep_of
from jcs_client.tasks import FINAL
from jcs_common.formats.comparing import describe_number
from jcs_common.formats.quantities import describe_size


def wait_and_exit(
    client: Client,
    task: Object | str,
    as_json: bool,
    timeout: float | None = None,
    warnings: WarningPrinter | None = None,
) -> None:
    """Wait for a task, and exit with its result. `warnings` remembers those that the command has already printed."""
    changes = _with_warnings(client.watch(task, timeout), warnings or WarningPrinter())
    ended = (_as_table if is_terminal(sys.stderr) else _as_lines)(changes)
    if as_json:
        print_json(ended)
    elif (searches := [each for each in ended["sweeps"] if objective_of(each)]) or _part_count(ended) > 1:
        outputs = {job["id"]: job["output"] for job in ended["jobs"]}
        for sweep in (each for each in searches if each["best"]):
            note(plain(f"Best trial: {ended['name']}/{describe_best(sweep, outputs.get(sweep['best']['job']))}"))
        note(f"{plain(ended['name'])} {ended['state']}")
    raise typer.Exit(0 if ended["state"] == "succeeded" else 1)


def _with_warnings(changes: Iterator[Object], warnings: WarningPrinter) -> Iterator[Object]:
    for latest in changes:
        warnings.print_new(latest)
        yield latest


def _single_jobs(task: Object) -> list[Object]:
    return [job for job in task["jobs"] if not (job["params"] or sweep_of(job, task))]


def _part_count(task: Object) -> int:
    return len(_single_jobs(task)) + len(task["sweeps"])


def _as_lines(changes: Iterator[Object]) -> Object:
    shown: dict[str, str] = {}
    for latest in changes:
        lines = {job["name"]: describe_job(job, step=10) for job in _single_jobs(latest)}
        lines |= {sweep["name"]: f"{plain(sweep['name'])}: {describe_sweep(sweep)}" for sweep in latest["sweeps"]}
        for name, line in lines.items():
            if shown.get(name) != line:
                shown[name] = line
                note(f"{plain(latest['name'])}/{line}")
    return latest


def _as_table(changes: Iterator[Object]) -> Object:
    from rich.console import Console
    from rich.live import Live

    with Live(console=Console(stderr=True), refresh_per_second=8, redirect_stdout=False) as live:
        for latest in changes:
            live.update(_table(latest))
    return latest


def _table(task: Object) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text  # A plain string would be read as markup.

    def add(name: str, is_over: bool, state: Any, about: str) -> None:
        table.add_row("" if is_over else Spinner("dots"), Text(plain(f"{task['name']}/{name}")), state, Text(about))

    table = Table.grid(padding=(0, 2))
    for job in _single_jobs(task):
        state = Text(job["state"] + plain(_place(job)).removeprefix("-"), STATE_COLOURS.get(job["state"], ""))
        about = job["message"] or describe_transfers(job) or (job["output"] and f"output {job['output']}")
        add(job["name"], job["state"] in FINAL, state, plain(about) if about else "")
    for sweep in task["sweeps"]:
        ended = sum(count for state, count in sweep["counts"].items() if state in FINAL)
        is_over = ended == sum(sweep["counts"].values())  # A search may end before it has made all its trials.
        add(sweep["name"], is_over, ProgressBar(sweep["size"], ended, 24), describe_sweep(sweep))
    return table


def _place(job: Object) -> str:
    return f" on {job['cluster']}" if job["cluster"] and job["state"] not in ("queued", "waiting") else ""


def describe_job(job: Object, step: int = 1) -> str:
    output = f", output {job['output']}" if job["output"] else ""
    about = job["message"] or describe_transfers(job, step)
    return plain(f"{job['name']}: {job['state']}{_place(job)}{output}" + (f". {about}" if about else ""))


def describe_transfers(job: Object, step: int = 1) -> str:
    """The progress of a job's transfers, rounded down to multiples of `step` percent."""
    return " ".join(
        f"{each['package']}: {100 * each['bytes_done'] // each['bytes_total'] // step * step}%"
        f" of {describe_size(each['bytes_total'])}."
        for each in job["transfers"]
        if each["bytes_done"]
    )


def describe_sweep(sweep: Object) -> str:
    if not (objective := objective_of(sweep)):
        return describe_counts(sweep)
    words = {"cancelled": "pruned or cancelled"} if sweep["search"].get("early_stop") else {}
    counts = ", ".join(f"{count} {words.get(state, state)}" for state, count in sweep["counts"].items())
    ended = sum(count for state, count in sweep["counts"].items() if state in FINAL)
    best = f"; best {objective[0]} {describe_number(sweep['best']['value'])}" if sweep["best"] else ""
    return plain(f"{ended} of {sweep['size']} trials ended ({counts}){best}")


def describe_best(sweep: Object, output: str | None) -> str:
    """The best trial of a search that has one."""
    best, search = sweep["best"], sweep["search"]
    result = f"{search.get('minimize') or search['maximize']} {describe_number(best['value'])}"
    params = " ".join(f"{name}={value}" for name, value in best["params"].items())
    return f"{best['name']}, {result}, with {params}" + (f", output {output}" if output else "")


def describe_counts(counted: Object) -> str:
    return ", ".join(f"{count} {state}" for state, count in counted["counts"].items())
