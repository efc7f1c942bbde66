"""Options and output that every command shares. Results go to standard output, and progress to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from jcs_client import BadInput, Client

Json = Annotated[bool, typer.Option("--json", help="Print the API's object, and nothing else.")]
Project = Annotated[str | None, typer.Option("--project", "-p", help="Default: the token's.")]

_CLOCKS_DIFFER_BY = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def group(about: str) -> typer.Typer:
    return typer.Typer(help=about, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def connect(project: str | None = None) -> Client:
    client = Client(project=project)
    client.on_outage = lambda error: note(f"{error} Still trying.")
    return client


def ask_secret(what: str) -> str:
    typed = typer.prompt(what, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
    if not typed:
        raise BadInput(f"No {what.lower()} was given.")
    return str(typed)


def plain(value: object) -> str:
    """One line that cannot steer a terminal."""
    return "-" if value in (None, "") else _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def print_list(rows: list[Any]) -> None:
    """In the shape of the API's lists."""
    print_json({"next": None, "previous": None, "results": rows})


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Measured in terminal cells, so that wide scripts line up. Never cut, so that scripts can read it.
    from rich.cells import cell_len

    cells = [[heading.upper() for heading in headings], *([plain(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)).rstrip()
        )


def age(timestamp: str | None) -> str | None:
    if timestamp is None:
        return None
    seconds = int((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds())
    template, seconds = ("in {}", -seconds) if seconds < -_CLOCKS_DIFFER_BY else ("{} ago", max(seconds, 0))
    size, unit = next((each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= each[0]), (1, "s"))
    return template.format(f"{seconds // size}{unit}")
