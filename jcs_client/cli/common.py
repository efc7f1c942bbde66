"""Options and output that every command shares. Results go to standard output, and progress to standard error."""

import io
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Any, TextIO

import typer

from jcs_client import BadInput, Client, windows
from jcs_client.cli.completion import names_in
from jcs_common.formats.quantities import format_duration, parse_duration

Json = Annotated[bool, typer.Option("--json", help="Print the API's object, and nothing else.")]
Project = Annotated[
    str | None, typer.Option("--project", "-p", help="Default: the token's.", autocompletion=names_in("projects"))
]
AnyProject = Annotated[
    str | None,
    typer.Option("--project", "-p", help="Default: all that you may see.", autocompletion=names_in("projects")),
]
OnlyUser = Annotated[str | None, typer.Option(help="Only this user's.")]
OnlyQueue = Annotated[str | None, typer.Option(help="Only this queue's.", autocompletion=names_in("queues"))]

STATE_COLOURS = {
    **dict.fromkeys(["succeeded", "healthy", "ready", "delivered"], "green"),
    **dict.fromkeys(["failed", "unreachable", "unhealthy", "refused"], "red"),
    **dict.fromkeys(["held", "queued", "pending", "draining", "paused", "degraded", "stopping"], "yellow"),
    **dict.fromkeys(
        ["building", "staging", "submitting", "running", "returning", "starting", "scaling", "updating"], "cyan"
    ),
}
_STATE_COLUMNS = ("state", "status", "health")
_CLOCKS_DIFFER_BY = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def group(about: str) -> typer.Typer:
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )


def connect(project: str | None = None) -> Client:
    client = Client(project=project)
    client.on_outage = lambda error: note(f"{error} Still trying.")
    client.on_newer = lambda task: _note_newer(task["name"], task["newer"])
    return client


@cache  # Once for a command, however often it looks the task up.
def _note_newer(name: str, newer: str) -> None:
    note(plain(f"Note: this is the first task named {name}. The newest is {newer}, or {name}@latest."))


def ask_secret(what: str) -> str:
    typed = typer.prompt(what, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
    if not typed:
        raise BadInput(f"No {what.lower()} was given.")
    return str(typed).lstrip("\ufeff")  # PowerShell may start a pipe with a BOM.


def plain(value: object) -> str:
    """The value as one line, with control characters escaped so that it cannot control the terminal."""
    return "-" if value in (None, "") else _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def print_list(rows: list[Any]) -> None:
    """Print rows as JSON, in the shape of the API's lists."""
    print_json({"next": None, "previous": None, "results": rows})


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Widths are in terminal cells, so that wide characters line up. Nothing is truncated, so that scripts can parse it.
    from rich.cells import cell_len

    cells = [[heading.upper() for heading in headings], *([plain(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    is_coloured = is_terminal(sys.stdout) and not os.environ.get("NO_COLOR") and not _is_legacy_console()
    for row in cells:
        line = ""
        for heading, text, width in zip(headings, row, widths, strict=True):
            colour = STATE_COLOURS.get(text) if heading in _STATE_COLUMNS else None
            line += typer.style(text, colour, bold=row is cells[0] or None) if is_coloured else text
            line += " " * (width - cell_len(text) + 2)
        print(line.rstrip())


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _is_legacy_console() -> bool:
    """Whether this is a Windows console that would print colour codes as text."""
    if not windows.IS_HOST:
        return False
    from rich.console import detect_legacy_windows

    return detect_legacy_windows()


def set_up_streams() -> None:
    # Windows gives pipes and files its local code page, and would turn a log's \n into \r\n.
    as_elsewhere = windows.IS_HOST and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if as_elsewhere and isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def age(timestamp: str | None) -> str | None:
    if timestamp is None:
        return None
    seconds = int(time.time() - _epoch_seconds(timestamp))
    template, seconds = ("in {}", -seconds) if seconds < -_CLOCKS_DIFFER_BY else ("{} ago", max(seconds, 0))
    size, unit = next((each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= each[0]), (1, "s"))
    return template.format(f"{seconds // size}{unit}")


def elapsed(start: str, end: str | None) -> str:
    """The time between two of the API's timestamps. Without an end, until now."""
    last = _epoch_seconds(end) if end else time.time()
    return format_duration(max(round(last - _epoch_seconds(start)), 0))


def _epoch_seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()  # Python 3.10 does not read the Z.


def seconds_of(timeout: str | None) -> int | None:
    """A bare number is seconds."""
    try:
        return (
            None if timeout is None else parse_duration(f"{timeout}s" if re.fullmatch("[0-9.]+", timeout) else timeout)
        )
    except ValueError as error:
        raise BadInput(f"--timeout: {error}") from None
