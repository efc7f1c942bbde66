"""Commands that run the server, or work on its home. They import the server only when they are called."""

from enum import Enum
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import typer

from jcs_client import JcsError
from jcs_client.cli.common import group

app = group("")

Home = Annotated[Path | None, typer.Option(help="Default: $JCS_HOME, else the platform's data folder.")]
Host = Annotated[str, typer.Option(help="The address to listen on.")]


class Role(str, Enum):
    MIGRATE = "migrate"
    WEB = "web"
    GATEWAY = "gateway"
    STEPS = "steps"
    TRANSFERS = "transfers"
    BEAT = "beat"
    FLOWER = "flower"


def _call(name: str, *arguments: object) -> None:
    if name not in (commands := entry_points(group="jcs.server")).names:
        raise JcsError(
            f"`jcs {name}` needs the server, and only jcs-client is installed here. Install jcs-scheduler in an"
            " environment of its own, on Linux with Python 3.11 or later: `pip install .` at the root of JCS's"
            " repository. To use a server that already runs, `jcs login URL`."
        )
    commands[name].load()(*arguments)


@app.command()
def up(
    home: Home = None,
    host: Host = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=1, max=65533, help="The gateway takes the next, and Flower the one after.")
    ] = 8700,
    flower: Annotated[bool, typer.Option("--flower", help="Also run Flower, behind a password.")] = False,
) -> None:
    """Run the whole system in the foreground. Stopping it leaves jobs running."""
    _call("up", home, host, port, flower)


@app.command()
def serve(
    role: Annotated[Role, typer.Argument(metavar="ROLE", case_sensitive=False, help=f"One of {', '.join(Role)}.")],
    home: Home = None,
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 8700 for web, 8701 for gateway, 8702 for flower.")
    ] = None,
    flower: Annotated[bool, typer.Option("--flower", help="For a worker: report its steps to Flower.")] = False,
) -> None:
    """Run one part of the server, on DATABASE_URL and REDIS_URL."""
    _call("serve", home, role.value, host, port, flower)


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="The tar archive to write.")], home: Home = None) -> None:
    """Save the embedded database, the keys and the home's store. JCS may be running."""
    _call("backup", home, file)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="From `jcs backup`.")], home: Home = None
) -> None:
    """Make a new home from a backup."""
    _call("restore", home, file)
