import sys
from typing import Annotated

import typer

from jcs_client import ApiError, BadInput, JcsError
from jcs_client.cli import (
    access,
    apps,
    environments,
    events,
    init,
    inside,
    metrics,
    operating,
    packages,
    schedules,
    secrets,
    server,
    services,
    submitting,
    tasks,
    teams,
    top,
)
from jcs_client.cli.common import group, note, set_up_streams
from jcs_client.versions import client_version
from jcs_common.errors import UserError

_ABOUT = """JCS: one queue over all your clusters.

\b
  jcs up                                  start it on this machine
  jcs run --wait --gpu 1 -- nvidia-smi    run one command
  jcs init                                write a jcs.yaml for this folder
  jcs submit task.yaml --wait             run a task file, or a batch script
  jcs why TASK                            see why a job waits

The server is JCS_URL with JCS_TOKEN, else the one of `jcs login`, else the one that runs on this machine's home.
Exit codes: 0 done, 1 the task or the request failed, 2 bad usage or a bad file.
"""

app = group(_ABOUT)
for commands in (init, submitting, tasks, metrics, inside, apps, top, operating, teams, events, access, server):
    app.add_typer(commands.app)
app.add_typer(packages.app, name="package")
app.add_typer(environments.app, name="environment")
app.add_typer(services.app, name="service")
app.add_typer(schedules.app, name="schedule")
app.add_typer(operating.clusters, name="cluster")
app.add_typer(operating.queues, name="queue")
app.add_typer(operating.flavours, name="flavour")
app.add_typer(operating.images, name="image")
app.add_typer(operating.stores, name="store")
app.add_typer(secrets.app, name="secret")
app.add_typer(access.tokens, name="token")
app.add_typer(teams.projects, name="project")
app.add_typer(teams.users, name="user")
app.add_typer(events.webhooks, name="webhook")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jcs {client_version()}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    set_up_streams()
    try:
        # On Windows, Typer would expand the globs and variables that are meant for the job.
        app(prog_name="jcs", windows_expand_args=False)
    except (JcsError, UserError) as error:
        note(f"Error: {error}".replace("\n", "\n  "))
        is_bad_input = isinstance(error, BadInput) or (isinstance(error, ApiError) and error.status in (400, 413))
        sys.exit(2 if is_bad_input else 1)
