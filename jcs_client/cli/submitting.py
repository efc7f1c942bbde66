"""Commands that start a task, or wait for one."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from jcs_client import BadInput, Client
from jcs_client.base import Object
from jcs_client.cli.common import Json, Project, connect, group, note, plain, print_json, print_table, seconds_of
from jcs_client.cli.completion import names_in
from jcs_client.cli.logs import await_environment, write_log
from jcs_client.cli.progress import showing
from jcs_client.cli.warnings import WarningPrinter
from jcs_client.cli.watching import wait_and_exit
from jcs_client.requirements import python_field
from jcs_client.taskfiles import DEFAULT_FILE
from jcs_common.formats.quantities import describe_size

app = group("")

Wait = Annotated[bool, typer.Option("--wait", "-w", help="Wait for the end; exit 1 unless it succeeded.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Store nothing, and say where each job would go.")]
Hold = Annotated[bool, typer.Option("--hold", help="Start nothing until `jcs release`.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Run every job, even one whose result could be reused.")]
Code = Annotated[
    str | None, typer.Option(metavar="PATH", help="Upload this folder as git sees it, and start the job in a copy.")
]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A task's id or name.", autocompletion=names_in("tasks"))]


def _text(help_text: str, *names: str, metavar: str | None = None, of: str = "") -> Any:
    """A text option. `of` is the collection whose names the shell completes it with."""
    return typer.Option(
        *names, help=help_text, metavar=metavar, show_default=False, autocompletion=names_in(of) if of else None
    )


@app.command()
def submit(
    file: Annotated[
        str, typer.Argument(help="A task in YAML or JSON, or a batch script; - reads standard input.")
    ] = DEFAULT_FILE,
    code: Code = None,
    no_cache: NoCache = False,
    wait: Wait = False,
    dry_run: DryRun = False,
    idempotency_key: Annotated[str | None, _text("The same key gives the same task.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Submit a task file, or a script with #SBATCH lines. Inputs that are paths are uploaded first."""
    if file == DEFAULT_FILE and not os.path.lexists(file):
        raise BadInput(f"There is no {DEFAULT_FILE} in this folder. Run `jcs init` to write one, or name a task file.")
    with showing(client := connect(project)):
        answer = client.submit(file, dry_run=dry_run, idempotency_key=idempotency_key, code=code, no_cache=no_cache)
    report_submitted(client, answer, dry_run, wait, as_json)


@dataclass(frozen=True)
class JobOptions:
    fields: Object  # Of a task file, without `command` and `python`.
    code: str | None
    requirements: str | None
    packages: list[str]
    version: str | None

    def python(self, *more_packages: str) -> Object:
        return python_field(self.requirements, [*self.packages, *more_packages], self.version, self.code)


def _job_options(
    name: Annotated[str | None, _text("The task's name.", "--name", "-n")] = None,
    code: Code = None,
    requirements: Annotated[str | None, _text("Python packages for the job, as for pip.", metavar="FILE")] = None,
    packages: Annotated[
        list[str] | None, _text("One more Python package; may be repeated.", "--with", metavar="PACKAGE")
    ] = None,
    python: Annotated[str | None, _text("The job's Python, like 3.12.", metavar="VERSION")] = None,
    cpu: Annotated[str | None, _text("Like 2, 0.5 or 500m.")] = None,
    memory: Annotated[str | None, _text("Like 8Gi.")] = None,
    gpu: Annotated[str | None, _text("Like 2, A100:2 or 0.5.")] = None,
    resource: Annotated[list[str] | None, _text("Any resource, like npu=2.", metavar="KEY=VALUE")] = None,
    flavour: Annotated[str | None, _text("Named resources.", of="flavours")] = None,
    nodes: Annotated[int | None, _text("How many nodes, each with those resources.")] = None,
    launch: Annotated[str | None, _text("per_node, or once: on the first node only, for srun or mpirun.")] = None,
    tasks_per_node: Annotated[int | None, _text("With --launch once: the ranks that each node has room for.")] = None,
    image: Annotated[str | None, _text("A name in the image catalogue.", of="images")] = None,
    secret: Annotated[list[str] | None, _text("A project secret, given as a variable.", of="secrets")] = None,
    cluster: Annotated[
        list[str] | None, _text("A candidate; may be repeated.", "--cluster", "-c", of="clusters")
    ] = None,
    queue: Annotated[str | None, _text("Default: default.", "--queue", "-q", of="queues")] = None,
    priority: Annotated[str | None, _text("very_low, low, normal, high or very_high.")] = None,
    env: Annotated[list[str] | None, _text("A variable.", "--env", "-e", metavar="KEY=VALUE")] = None,
    param: Annotated[list[str] | None, _text("Appended as --KEY=VALUE.", metavar="KEY=VALUE")] = None,
    no_append_params: Annotated[bool, _text("Append no param to the command.", "--no-append-params")] = False,
    sweep: Annotated[list[str] | None, _text("One job for each value.", metavar="KEY=VALUE,VALUE…")] = None,
    param_style: Annotated[str | None, _text("How params are appended: equals, flags or hydra.")] = None,
    max_running: Annotated[int | None, _text("How many members of the sweep may run at once.")] = None,
    metric: Annotated[
        list[str] | None, _text("Read from the log, like 'loss=loss: (\\S+)'.", metavar="NAME=PATTERN")
    ] = None,
    cache: Annotated[bool, _text("If the same work has succeeded before, reuse its output.", "--cache")] = False,
    notify: Annotated[
        list[str] | None, _text("Mail me when it has failed, succeeded or been cancelled.", metavar="STATE")
    ] = None,
    strategy: Annotated[str | None, _text("balanced, least_load or data_locality.")] = None,
    label: Annotated[list[str] | None, _text("A label.", "--label", "-l", metavar="KEY=VALUE")] = None,
    inputs: Annotated[list[str] | None, _text("A package or a path.", "--input", "-i", metavar="NAME=SOURCE")] = None,
    output: Annotated[str | None, _text("The package that $JCS_OUTPUT becomes.", "--output", "-o")] = None,
    output_path: Annotated[
        list[str] | None, _text("Also return this from the working folder; may be repeated.", metavar="PATTERN")
    ] = None,
    strict: Annotated[bool, _text("The first failing line or pipeline stage ends the job.", "--strict")] = False,
    setup: Annotated[str | None, _text("Runs first, in the command's shell.")] = None,
    time_limit: Annotated[str | None, _text("Like 90s or 2h.")] = None,
    grace: Annotated[str | None, _text("From the stop signal to SIGKILL.")] = None,
    stop_signal: Annotated[str | None, _text("The warning before a stop, like USR1. Default: TERM.")] = None,
    stop_scope: Annotated[str | None, _text("Who gets the stop signal: program, or all.")] = None,
    retries: Annotated[int | None, _text("How often to try again after a failure.")] = None,
    retry_on: Annotated[list[str] | None, _text("A reason to try again; default: exit_code.")] = None,
    preemptible: Annotated[bool, _text("It may be stopped for other work, and queued again.", "--preemptible")] = False,
    checkpoint_every: Annotated[str | None, _text("Save $JCS_CHECKPOINT to the store this often, like 10m.")] = None,
    apps: Annotated[
        list[str] | None, _text("A web program to run beside it, on $PORT.", "--app", metavar="NAME=COMMAND")
    ] = None,
    idle_gpu_timeout: Annotated[
        str | None, _text("Stop it once its GPUs have been unused this long, like 30m.")
    ] = None,
    hold: Hold = False,
) -> JobOptions:
    resources = {"cpu": cpu, "memory": memory, "gpu": gpu} | pairs_of("--resource", resource)
    task = {
        "name": name,
        "queue": queue,
        "priority": priority,
        "labels": pairs_of("--label", label),
        "hold": hold,
        "setup": setup,
        "strict": strict,
        "params": pairs_of("--param", param),
        "sweep": {key: values.split(",") for key, values in pairs_of("--sweep", sweep).items()},
        "param_style": param_style,
        "max_running": max_running,
        "metrics": pairs_of("--metric", metric),
        "cache": cache,
        "notify": notify,
        "strategy": strategy,
        "env": pairs_of("--env", env),
        "resources": {key: value for key, value in resources.items() if value is not None},
        "flavour": flavour,
        "nodes": nodes,
        "launch": launch,
        "tasks_per_node": tasks_per_node,
        "image": image,
        "secrets": secret,
        "inputs": pairs_of("--input", inputs),
        "output": output,
        "output_paths": output_path,
        "clusters": cluster,
        "time_limit": time_limit,
        "grace": grace,
        "stop_signal": stop_signal,
        "stop_scope": stop_scope,
        "retries": retries,
        "retry_on": retry_on,
        "preemptible": preemptible,
        "checkpoint": None if checkpoint_every is None else {"every": checkpoint_every},
        "apps": pairs_of("--app", apps),
        "idle_gpu_timeout": idle_gpu_timeout,
    }
    if code is not None and "code" in pairs_of("--input", inputs):
        raise BadInput("Give --code or --input code=…, not both.")
    given = {
        key: value for key, value in task.items() if value is not None and value is not False and value not in ({}, [])
    }
    if no_append_params:
        given["append_params"] = False
    return JobOptions(given, code, requirements, packages or [], python)


def with_job_options(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options that describe a job, in place of its parameter `options`."""
    shared = [each for each in inspect.signature(_job_options).parameters.values() if each.name not in left_out]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def expanded(**given: Any) -> None:
            options = _job_options(**{each.name: given.pop(each.name) for each in shared})
            command(options=options, **given)

        own = inspect.signature(command).parameters.values()
        parameters = [each for one in own for each in (shared if one.name == "options" else [one])]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return decorate


@app.command(context_settings={"allow_interspersed_args": False})
@with_job_options()
def run(
    command: Annotated[list[str], typer.Argument(help="The exact argv; or one quoted argument, for a shell.")],
    options: JobOptions,
    wait: Wait = False,
    dry_run: DryRun = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Run one command. Write it as `jcs run [options] -- COMMAND…`. With --wait, its log is shown."""
    task = {"command": command[0] if len(command) == 1 and len(command[0].split()) > 1 else command, **options.fields}
    task |= {"python": python} if (python := options.python()) else {}
    with showing(client := connect(project)):
        answer = client.submit(task, dry_run=dry_run, code=options.code)
    report_submitted(client, answer, dry_run, wait, as_json, with_log=not (as_json or "sweep" in task))


@app.command("wait")
def wait_for(
    task: TaskName,
    timeout: Annotated[str | None, _text("Give up after this long, like 90s; the task goes on.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Wait for a task to end. Exits 1 unless it succeeded."""
    seconds = seconds_of(timeout)
    wait_and_exit(connect(project), task, as_json, seconds)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a task file, for editors."""
    print_json(connect().task_schema())


def pairs_of(option: str, items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals or key in pairs:
            raise BadInput(
                f"{option}: {key!r} is given twice." if equals else f"{option}: write {item!r} as KEY=VALUE."
            )
        pairs[key] = value
    return pairs


def report_submitted(
    client: Client, answer: Object, dry_run: bool, wait: bool, as_json: bool, with_log: bool = False
) -> None:
    warnings = WarningPrinter()
    warnings.print_new(answer)
    if dry_run:
        _print_plan(answer, as_json)
        return
    _announce(answer, wait, as_json)
    if wait:
        if with_log:
            await_environment(client, answer["jobs"][0])
            write_log(client.stream_logs(answer["jobs"][0], follow=True))
        wait_and_exit(client, answer, as_json, warnings=warnings)


def _announce(task: Object, will_wait: bool, as_json: bool) -> None:
    line = f"Submitted task {task['id']}: {plain(task['name'])}"
    if will_wait:
        note(line)
    elif as_json:
        print_json(task)
    else:
        print(line)


def _print_plan(plan: Object, as_json: bool) -> None:
    if as_json:
        return print_json(plan)
    rows = [
        [
            job["name"],
            job["cluster"],
            ", ".join(f"{copy['package']} ({describe_size(copy['size'])})" for copy in job["copies"]),
            job["message"],
        ]
        for job in plan["jobs"]
    ]
    return print_table(["job", "cluster", "would copy", "would wait"], rows)
