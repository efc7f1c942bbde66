"""What running jobs really use."""

from typing import Annotated

import typer

from jcs_client.base import Object
from jcs_client.cli.common import AnyProject, Json, OnlyQueue, connect, elapsed, print_list, print_table
from jcs_client.cli.completion import names_in
from jcs_common.formats.quantities import describe_size, format_duration

app = typer.Typer()


@app.command()
def top(
    task: Annotated[
        str | None, typer.Argument(help="A task, or TASK/JOB. Default: all.", autocompletion=names_in("tasks"))
    ] = None,
    project: AnyProject = None,
    queue: OnlyQueue = None,
    cluster: Annotated[str | None, typer.Option(help="Only there.", autocompletion=names_in("clusters"))] = None,
    as_json: Json = False,
) -> None:
    """Show what running jobs really use, against what they were granted."""
    task_name, _, name = (task or "").partition("/")
    found = connect(project).top(task_name or None, name=name or None, queue=queue, cluster=cluster)
    if as_json:
        return print_list(found)
    headings = ["job", "user", "cluster", "ran", "cpus", "memory", "peak", "gpus", "gpu_use", "gpu_memory", "idle"]
    return print_table(headings, map(_row, found))


def _row(job: Object) -> list[object]:
    granted, now = job["granted"], job["latest"] or {}
    return [
        f"{job['task_name']}/{job['name']}",
        job["user"],
        job["cluster"],
        elapsed(job["started_at"], None),
        _against(None if now.get("cpus") is None else f"{now['cpus']:.1f}", f"{granted['cpus']:g}"),
        _against(_size(now.get("memory")), _size(granted["memory"])),
        _size(job["usage"]["peak_memory"]),
        f"{granted['gpus']:g}" if granted["gpus"] else None,
        None if now.get("gpu_utilisation") is None else f"{now['gpu_utilisation']:.0%}",
        _size(now.get("gpu_memory")),
        format_duration(job["idle_seconds"]) if job["idle_seconds"] else None,
    ]


def _size(size: int | None) -> str | None:
    return None if size is None else describe_size(size)


def _against(used: str | None, granted: str | None) -> str | None:
    return f"{used or '-'} of {granted}" if granted else used
