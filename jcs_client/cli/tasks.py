"""Commands that look at a task, or change one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from jcs_client import BadInput, Client
from jcs_client.base import Object
from jcs_client.cli import packages
from jcs_client.cli.common import (
    AnyProject,
    Json,
    OnlyQueue,
    OnlyUser,
    Project,
    age,
    connect,
    group,
    note,
    plain,
    print_json,
    print_list,
    print_table,
)
from jcs_client.cli.completion import among, names_in
from jcs_client.cli.details import print_job, print_jobs, print_searches, print_task
from jcs_client.cli.logs import await_environment, whole_log, write_log
from jcs_client.cli.progress import showing
from jcs_client.cli.submitting import DryRun, NoCache, TaskName, Wait, pairs_of, report_submitted
from jcs_client.cli.warnings import WarningPrinter
from jcs_client.cli.watching import describe_counts, describe_job, wait_and_exit
from jcs_client.members import objective_of
from jcs_common.formats.names import normalise

app = group("")
_PRIORITIES = "very_low low normal high very_high"
_MOST_EXPLAINED = 10
_WAITS = {"pending": 0, "queued": 1, "waiting": 2, "held": 3}

JobName = Annotated[
    str,
    typer.Argument(
        metavar="TASK[/JOB]",
        help="A task's id, name or NAME@latest, and one of its jobs.",
        autocompletion=names_in("tasks"),
    ),
]


@app.command("list")
def list_tasks(
    state: Annotated[
        list[str] | None,
        typer.Option(
            help="Only these; may be repeated.", autocompletion=among("held queued running succeeded failed cancelled")
        ),
    ] = None,
    user: OnlyUser = None,
    queue: OnlyQueue = None,
    label: Annotated[
        list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE", help="Only those with this label.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many; 0 lists all.")] = 50,
    project: AnyProject = None,
    as_json: Json = False,
) -> None:
    """List tasks, newest first."""
    states = [each.lower() for each in state or []]
    tasks = connect(project).tasks(
        limit=limit + 1 if limit else None, state=states, user=user, queue=queue, label=label
    )
    if limit and tasks[limit:]:
        note(f"Showing the newest {limit}; --limit shows more.")
        del tasks[limit:]
    if as_json:
        return print_list(tasks)
    rows = [
        [t["id"], t["name"], t["state"], describe_counts(t), t["project"], t["user"], age(t["created_at"])]
        for t in tasks
    ]
    return print_table(["id", "name", "state", "jobs", "project", "user", "submitted"], rows)


@app.command()
def show(task: JobName, project: Project = None, as_json: Json = False) -> None:
    """Show a task's jobs, a sweep's members, or a job's command, durations, warnings and attempts."""
    client = connect(project)
    if sweep := _sweep_named(client, task):
        members = _jobs(client, task)
        if as_json:
            print_list(members)
        else:
            print_jobs(members, [])
            sweeps = client.task(members[0]["task"], members=False)["sweeps"]
            print_searches(client, [each for each in sweeps if each["name"] == sweep])
        return
    found = client.job(task) if "/" in task else client.task(task, members=as_json)
    if as_json:
        print_json(found)
    elif "/" in task:
        print_job(found, client.task(found["task"], members=False))
    else:
        has_one_job = len(found["jobs"]) == 1 and not found["sweeps"]
        print_task(client, found, client.job(found["jobs"][0]) if has_one_job else None)


@app.command()
def logs(
    task: JobName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    rank: Annotated[int, typer.Option(min=0, help="Of a job on several nodes.")] = 0,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Print a job's log. For a task of several jobs, each one's in turn."""
    client = connect(project)
    if as_json:
        if follow:
            raise BadInput("--json prints one object, so it cannot follow.")
        return print_json(whole_log(client, client.job(task), attempt, rank))
    name, slash, part = task.partition("/")
    found = client.task(name, members=False)
    task = f"{found['id']}{slash}{part}"  # NAME@latest could become another task meanwhile.
    is_search = any(objective_of(each) and normalise(part) in ("", each["name"]) for each in found["sweeps"])
    jobs = _jobs(client, task)
    for job in _with_later_trials(client, task, jobs) if follow and is_search else jobs:
        if len(jobs) > 1 or is_search:
            note(f"==> {plain(job['name'])} <==")
        if job.get("cached_from"):
            note(plain(f"{job['name']} did not run. {job['message']} Any log below is that job's."))
        if follow and not attempt:
            await_environment(client, job)
        write_log(client.stream_logs(job, follow=follow, attempt=attempt, rank=rank))
    return None


def _with_later_trials(client: Client, name: str, jobs: list[Object]) -> Iterator[Object]:
    """A search makes its trials one by one, so look for new ones once these have been followed to their end."""
    seen: set[int] = set()
    while jobs:
        yield from jobs
        seen.update(job["id"] for job in jobs)
        jobs = [job for job in _jobs(client, name) if job["id"] not in seen]


@app.command()
def why(task: JobName, project: Project = None, as_json: Json = False) -> None:
    """Say why a job waits, and how each cluster fits it."""
    client = connect(project)
    jobs = _jobs(client, task)
    if len(jobs) > _MOST_EXPLAINED:
        note(f"Of its {len(jobs):,} jobs, these are the first that wait.")
        jobs = sorted(jobs, key=lambda job: _WAITS.get(job["state"], len(_WAITS)))[:_MOST_EXPLAINED]
    answers = [client.why(job) for job in jobs]
    if as_json:
        return print_json(answers[0] if len(answers) == 1 else answers)
    for job, answer in zip(jobs, answers, strict=True):
        print(describe_job(job | answer))
        if answer["position"]:
            print(f"  It is number {answer['position']:,} in the queue {plain(answer['queue'])}, by priority and age.")
        preemption = answer.get("preemption") if answer.get("preemption") != answer["message"] else None
        for line in filter(None, [preemption, answer["reservation"], _describe_estimate(answer)]):
            print(f"  {plain(line)}")
        for verdict in answer["clusters"]:
            print(f"  {verdict['verdict']:12}{plain(verdict['cluster'])} {plain(verdict['detail'])}")
    return None


def _describe_estimate(answer: Object) -> str:
    if when := answer.get("estimated_start"):
        return f"Estimated start: {when[:16].replace('T', ' ')} UTC. {answer['estimate']}"
    return f"Its start cannot be estimated. {answer['estimate']}" if answer.get("estimate") else ""


@app.command()
def cancel(
    task: JobName,
    force: Annotated[bool, typer.Option("--force", help="Also stop output that is on its way back.")] = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Cancel a task, or one job or sweep of it."""
    client = connect(project)
    sweep = _sweep_named(client, task)
    if "/" in task and not sweep:
        _report(client.cancel_job(task, force=force), as_json)
    else:
        _report(client.cancel(task.partition("/")[0], sweep=sweep, force=force), as_json)


@app.command()
def fetch(
    task: JobName,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Also pull it into this folder.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Default: the last that wrote anything.")] = None,
    checkpoint: Annotated[bool, typer.Option("--checkpoint", help="Its checkpoint, even while it runs.")] = False,
    previous: Annotated[bool, typer.Option("--previous", help="With --checkpoint: the store's one before.")] = False,
    overwrite: packages.Overwrite = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Make a package of what a failed or cancelled job wrote, or of a job's checkpoint."""
    if checkpoint and attempt:
        raise BadInput("A job has one checkpoint, whichever attempt wrote it. Leave out --attempt.")
    if previous and not checkpoint:
        raise BadInput("--previous goes only with --checkpoint.")
    with showing(client := connect(project)):
        version = (
            client.fetch_checkpoint(task, previous=previous) if checkpoint else client.fetch(task, attempt=attempt)
        )
        if folder:
            WarningPrinter().print_new(client.pull(version["reference"], folder, overwrite=overwrite))
    if version["left_out"]:
        note(plain(version["left_out"]))
    packages.report(version, as_json, f" is in {plain(folder)}" if folder else "")


@app.command()
def move(
    task: JobName,
    cluster: Annotated[str, typer.Argument(help="Where it goes on.", autocompletion=names_in("clusters"))],
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Warn and stop a job, and resume it from its checkpoint on another cluster."""
    _report(connect(project).move(task, cluster), as_json)


@app.command()
def retry(task: JobName, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Run again what did not succeed: of a task, or one job or sweep with the jobs that it had made skipped."""
    client = connect(project)
    sweep = _sweep_named(client, task)
    is_one_job = "/" in task and not sweep
    retried = client.retry_job(task) if is_one_job else client.retry(task.partition("/")[0], sweep=sweep)
    if wait:
        wait_and_exit(client, str(retried["task"]) if is_one_job else retried, as_json)
    _report(retried, as_json)


@app.command()
def rerun(
    task: TaskName,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Like params.lr=0.1 or jobs.train.time_limit=2h."),
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a key, like params.warmup.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Start from a copy of its checkpoint.")] = False,
    no_cache: NoCache = False,
    wait: Wait = False,
    dry_run: DryRun = False,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same task.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Submit a new task with the same spec and input versions."""
    values = pairs_of("--set", changes)
    for key in values.keys() & set(unset or []):
        raise BadInput(f"{key!r} is given to both --set and --unset.")
    client, asked = connect(project), {**dict.fromkeys(unset or []), **values}
    answer = client.rerun(
        task, asked, resume=resume, no_cache=no_cache, dry_run=dry_run, idempotency_key=idempotency_key
    )
    report_submitted(client, answer, dry_run, wait, as_json)


@app.command()
def release(task: TaskName, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Let a held task start."""
    client = connect(project)
    released = client.release(task)
    if wait:
        wait_and_exit(client, released, as_json)
    _report(released, as_json)


@app.command()
def priority(
    task: TaskName,
    level: Annotated[str, typer.Argument(help=f"One of: {_PRIORITIES}.", autocompletion=among(_PRIORITIES))],
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Move a task's waiting jobs up or down their queue."""
    changed = connect(project).set_priority(task, level)
    print_json(changed) if as_json else print(f"{plain(changed['name'])} has the priority {changed['priority']}")


def _sweep_named(client: Client, name: str) -> str | None:
    task, _, job = name.partition("/")
    sweeps = client.task(task, members=False)["sweeps"] if job else []
    return next((sweep["name"] for sweep in sweeps if sweep["name"] == normalise(job)), None)


def _jobs(client: Client, name: str) -> list[Object]:
    """The jobs of a task or of a sweep, or the one job that `name` names."""
    if sweep := _sweep_named(client, name):
        return client.jobs(name.partition("/")[0], sweep=sweep)[::-1]
    return [client.job(name)] if "/" in name else list(client.task(name)["jobs"])


def _report(changed: Object, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        print(f"{plain(changed['name'])}: {describe_counts(changed)}" if "counts" in changed else describe_job(changed))
