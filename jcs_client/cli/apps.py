"""Commands that open a job's apps, and that start interactive jobs."""

from typing import Annotated

import typer

from jcs_client import BadInput, Client, JcsError, interactive
from jcs_client.base import Object
from jcs_client.cli.browsing import NoBrowser, show_link
from jcs_client.cli.common import Json, Project, connect, note, plain
from jcs_client.cli.inside import run_in
from jcs_client.cli.progress import showing
from jcs_client.cli.submitting import DryRun, JobOptions, report_submitted, with_job_options
from jcs_client.cli.tasks import JobName
from jcs_client.cli.warnings import WarningPrinter
from jcs_client.cli.watching import describe_job, wait_and_exit
from jcs_client.tasks import FINAL
from jcs_common.formats.quantities import parse_duration

app = typer.Typer()

Idle = Annotated[str, typer.Option(help="End the job once it has been unused this long.", metavar="DURATION")]
_with_options_of_run = with_job_options(
    "param", "no_append_params", "sweep", "param_style", "max_running", "cache", "hold"
)


@app.command("open")
def open_app(
    job: JobName,
    name: Annotated[str | None, typer.Argument(metavar="[APP]", help="Default: the job's only one.")] = None,
    no_browser: NoBrowser = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Open a job's app in a browser, by a link that works once. For a service, use `jcs service open`."""
    client = connect(project)
    show_link(client, client.app_link(job, name), no_browser, as_json)


@app.command()
@_with_options_of_run
def notebook(
    options: JobOptions,
    idle: Idle = "1h",
    no_install: Annotated[bool, typer.Option("--no-install", help="Use the JupyterLab that the job has.")] = False,
    no_browser: NoBrowser = False,
    dry_run: DryRun = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Start a job with JupyterLab, and open it in a browser. Its files are returned when it ends."""
    if interactive.NOTEBOOK in options.fields.get("apps", ()):
        raise BadInput(f"--app: the name {interactive.NOTEBOOK} is JupyterLab's here.")
    own = options.python()
    python = own if no_install else options.python("jupyterlab>=4")
    fields = options.fields | ({"python": python} if python else {})
    task = interactive.notebook_job(fields, _seconds(idle), installs=not no_install, has_own_packages=bool(own))
    started = _start(client := connect(project), task, options.code, dry_run, as_json)
    show_link(client, client.app_link(started, interactive.NOTEBOOK), no_browser, as_json)
    again = f"jcs open {started['id']} {interactive.NOTEBOOK}"
    note(f"For another, run `{again}`. File > Shut Down ends the job and returns its files, as does {idle} unused.")
    note(f"After a cancel or a time limit, `jcs fetch {started['id']}` gets them.")


@app.command()
@_with_options_of_run
def shell(options: JobOptions, idle: Idle = "30m", dry_run: DryRun = False, project: Project = None) -> None:
    """Start a job with a shell in it. Leaving the shell ends the job, and returns its files."""
    fields = options.fields | ({"python": python} if (python := options.python()) else {})
    task = _start(client := connect(project), interactive.shell_job(fields, _seconds(idle)), options.code, dry_run)
    attempts = len(client.job(task["jobs"][0])["attempts"])
    code: int | None
    try:
        code = run_in(client, task["jobs"][0], [])
        client.exec(task["jobs"][0], interactive.END_SHELL)
    except JcsError as error:
        if not _says_ended(error):
            raise JcsError(
                f"{error} `jcs exec {task['id']}` gets back in, until it has been idle for {idle}."
            ) from None
        code = None
    if not (ended := _await_end(client, task, attempts)):
        ways = f"`jcs exec {task['id']}` gets into the next attempt, and `jcs cancel {task['id']}` ends it."
        raise JcsError(f"The job was interrupted, and starts again with a new working folder. {ways}")
    if code is None:
        why = f", which had been idle for {idle}" if ended["state"] == "succeeded" else ""
        note(f"The job has ended under the shell{why}.")
        code = 1
    note(f"{plain(ended['name'])}/{describe_job(ended['jobs'][0])}")
    if ended["state"] != "succeeded":
        note(f"`jcs fetch {task['id']}` gets its files.")
    raise typer.Exit(code or int(ended["state"] != "succeeded"))


def _seconds(idle: str) -> int:
    try:
        seconds = parse_duration(idle)
    except ValueError as error:
        raise BadInput(f"--idle: {error}") from None
    if seconds < 1:
        raise BadInput("--idle: It is at least 1s.")
    return seconds


def _await_end(client: Client, task: Object, attempts: int) -> Object | None:
    """None if the job runs again, since nobody would be in that attempt to end it."""
    for latest in client.watch(task):
        if (job := client.job(latest["jobs"][0]))["state"] == "queued" or len(job["attempts"]) > attempts:
            return None
    return latest


def _says_ended(error: JcsError) -> bool:
    """A session hears of the job's end before the server does, and has only a sentence for it."""
    return str(error).startswith("The job has ended") or any(each.code == "not_running" for each in error.errors)


def _start(client: Client, spec: Object, code: str | None, dry_run: bool, as_json: bool = False) -> Object:
    """Submit a task and return it once its setup is done. Exits after a dry run, or if the job ends first."""
    with showing(client):
        task = client.submit(spec, dry_run=dry_run, code=code)
    if dry_run:
        report_submitted(client, task, dry_run=True, wait=False, as_json=as_json)
        raise typer.Exit
    WarningPrinter().print_new(task)
    note(f"Submitted task {task['id']}: {plain(task['name'])}")
    try:
        if not _await_ready(client, task):
            wait_and_exit(client, task, as_json=False)
    except KeyboardInterrupt:
        client.cancel(task)
        note(f"Cancelled task {task['id']}.")
        raise
    return task


def _await_ready(client: Client, task: Object) -> bool:
    """Show the job's wait, and then its log up to the line that says that it is ready."""
    shown = unfinished = ""
    for latest in client.watch(task):
        if (job := latest["jobs"][0])["state"] in (*FINAL, "running"):
            break
        if shown != (shown := describe_job(job, step=10)):
            note(f"{plain(task['name'])}/{shown}")
    for piece in client.stream_logs(task, follow=True):
        *lines, unfinished = (unfinished + piece).split("\n")
        for line in lines:
            if line.endswith(interactive.READY):
                return True
            note(line)
    return False
