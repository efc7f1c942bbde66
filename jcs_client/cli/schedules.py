"""Commands for schedules."""

import json
from typing import Annotated

import typer

from jcs_client.base import Object
from jcs_client.cli.common import Json, Project, age, connect, group, plain, print_json, print_list, print_table
from jcs_client.cli.completion import names_in
from jcs_client.cli.warnings import WarningPrinter

app = group("Watch and steer tasks that run at set times. `jcs apply` defines them.")

Name = Annotated[str, typer.Argument(help="The schedule.", autocompletion=names_in("schedules"))]


@app.command("list")
def list_schedules(project: Project = None, as_json: Json = False) -> None:
    """List schedules, with their last and next runs."""
    found = connect(project).schedules()
    rows = [
        [
            *(each[field] for field in ("name", "cron", "timezone", "user", "status")),
            *(age(each[field]) for field in ("next_run_at", "last_run_at")),
            _last_state(each),
            each["message"],
        ]
        for each in found
    ]
    headings = ["name", "cron", "timezone", "user", "status", "next run", "last run", "state", "message"]
    print_list(found) if as_json else print_table(headings, rows)


@app.command()
def show(name: Name, project: Project = None, as_json: Json = False) -> None:
    """Show a schedule, with its task."""
    schedule = connect(project).schedule(name)
    if as_json:
        return print_json(schedule)
    task = schedule["last_task"]
    facts = {field: schedule[field] for field in ("name", "project", "user", "cron", "timezone", "overlap", "status")}
    facts |= {
        "next run": _moment(schedule["next_run_at"]),
        "last run": schedule["last_run_at"] and f"{_moment(schedule['last_run_at'])}, {schedule['last_outcome']}",
        "message": schedule["message"],
        "last task": task and f"{task['name']} (task {task['id']}), {task['state']}",
        "task": json.dumps(schedule["task"], ensure_ascii=False),
    }
    return print("\n".join(f"{key + ':':11}{plain(value)}" for key, value in facts.items()))


@app.command()
def run(name: Name, project: Project = None, as_json: Json = False) -> None:
    """Submit its task now, as you. Its next run stays as it is."""
    task = connect(project).run_schedule(name)
    WarningPrinter().print_new(task)
    print_json(task) if as_json else print(f"Submitted task {task['id']}: {plain(task['name'])}")


@app.command()
def pause(name: Name, project: Project = None, as_json: Json = False) -> None:
    """Submit nothing until it is resumed. Its tasks go on."""
    _print_status(connect(project).pause_schedule(name), as_json)


@app.command()
def resume(name: Name, project: Project = None, as_json: Json = False) -> None:
    """Go on from its next time. You become its owner."""
    _print_status(connect(project).resume_schedule(name), as_json)


@app.command()
def delete(name: Name, project: Project = None) -> None:
    """Delete a schedule. Its tasks stay."""
    connect(project).delete_schedule(name)
    print(f"Schedule {plain(name)} deleted")


def describe_next(schedule: Object) -> str:
    moment = _moment(schedule["next_run_at"])
    return f"next runs at {moment}, as {plain(schedule['user'])}" if moment else "is paused"


def _print_status(schedule: Object, as_json: bool) -> None:
    print_json(schedule) if as_json else print(f"Schedule {plain(schedule['name'])} {describe_next(schedule)}")


def _last_state(schedule: Object) -> str:
    task = schedule["last_task"]
    return str(task["state"] if task and schedule["last_outcome"] == "submitted" else schedule["last_outcome"])


def _moment(timestamp: str | None) -> str | None:
    return timestamp and f"{timestamp[:16].replace('T', ' ')} UTC ({age(timestamp)})"
