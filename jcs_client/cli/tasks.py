"""Commands that look at a task, or change one."""

from typing import Annotated

import typer

from jcs_client import BadInput, Client
from jcs_client.base import Object
from jcs_client.cli.common import (
    Json,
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
from jcs_client.cli.submitting import TaskName, Wait, describe_job, wait_and_exit, write_log

app = group("")

JobName = Annotated[str, typer.Argument(metavar="TASK[/JOB]", help="A task's id or name, and one of its jobs.")]


@app.command("list")
def list_tasks(
    state: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    user: str | None = None,
    queue: str | None = None,
    label: Annotated[list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many; 0 lists all.")] = 50,
    project: Annotated[str | None, typer.Option("--project", "-p", help="Default: all that you may see.")] = None,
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
    rows = [[t["id"], t["name"], t["state"], _counts(t), t["project"], t["user"], age(t["created_at"])] for t in tasks]
    return print_table(["id", "name", "state", "jobs", "project", "user", "submitted"], rows)


@app.command()
def show(task: JobName, project: Project = None, as_json: Json = False) -> None:
    """Show a task and its jobs, or one job and its attempts."""
    client = connect(project)
    found = client.job(task) if "/" in task else client.task(task)
    if as_json:
        print_json(found)
    elif "/" in task:
        print(describe_job(found), end="\n\n")
        columns = ["number", "state", "cluster", "nodes", "exit_code", "message"]
        print_table(columns, ([attempt[column] for column in columns] for attempt in found["attempts"]))
    else:
        found["labels"] = ", ".join(f"{key}={value}" for key, value in found["labels"].items())
        for key in (
            "id",
            "name",
            "state",
            "description",
            "project",
            "queue",
            "priority",
            "user",
            "labels",
            "created_at",
        ):
            if found[key]:
                print(f"{key.removesuffix('_at') + ':':13}{plain(found[key])}")
        print()
        columns = ["name", "state", "cluster", "output", "message"]
        print_table(["job", *columns[1:]], ([job[column] for column in columns] for job in found["jobs"]))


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
        return print_json(_whole(client, client.job(task), attempt, rank))
    jobs = _jobs(client, task)
    for job in jobs:
        if len(jobs) > 1:
            note(f"==> {plain(job['name'])} <==")
        write_log(client.stream_logs(job, follow=follow, attempt=attempt, rank=rank))
    return None


def _whole(client: Client, job: Object, attempt: int | None, rank: int) -> Object:
    """The log so far, as one page."""
    whole = client.log_page(job, attempt=attempt, rank=rank)
    while not whole["complete"]:
        page = client.log_page(job, whole["next_offset"], attempt=whole["attempt"], rank=rank)
        whole = page | {"text": whole["text"] + page["text"]}
        if not page["text"]:
            break
    return whole


@app.command()
def why(task: JobName, project: Project = None, as_json: Json = False) -> None:
    """Say why a job waits, and how each cluster fits it."""
    client = connect(project)
    jobs = _jobs(client, task)
    answers = [client.why(job) for job in jobs]
    if as_json:
        return print_json(answers[0] if len(answers) == 1 else answers)
    for job, answer in zip(jobs, answers, strict=True):
        print(describe_job(job | answer))
        for verdict in answer["clusters"]:
            print(f"  {verdict['verdict']:12}{plain(verdict['cluster'])} {plain(verdict['detail'])}")
    return None


@app.command()
def cancel(task: JobName, project: Project = None, as_json: Json = False) -> None:
    """Cancel a task, or one job of it."""
    client = connect(project)
    _report(client.cancel_job(task) if "/" in task else client.cancel(task), as_json)


@app.command()
def retry(task: TaskName, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Run again the jobs that did not succeed."""
    client = connect(project)
    retried = client.retry(task)
    if wait:
        wait_and_exit(client, retried, as_json)
    _report(retried, as_json)


@app.command()
def release(task: TaskName, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Let a held task start."""
    client = connect(project)
    released = client.release(task)
    if wait:
        wait_and_exit(client, released, as_json)
    _report(released, as_json)


def _jobs(client: Client, name: str) -> list[Object]:
    return [client.job(name)] if "/" in name else list(client.task(name)["jobs"])


def _counts(task: Object) -> str:
    return ", ".join(f"{count} {state}" for state, count in task["counts"].items())


def _report(changed: Object, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        print(f"{plain(changed['name'])}: {_counts(changed)}" if "counts" in changed else describe_job(changed))
