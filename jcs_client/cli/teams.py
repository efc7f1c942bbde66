"""Commands for projects, users and usage."""

import sys
from typing import Annotated

import typer

from jcs_client import BadInput
from jcs_client.cli.common import (
    AnyProject,
    Json,
    OnlyQueue,
    OnlyUser,
    Project,
    age,
    ask_secret,
    connect,
    group,
    plain,
    print_json,
    print_list,
    print_table,
)
from jcs_client.cli.completion import among, names_in

app = group("")
projects = group("List projects, and change who is in one. `jcs apply` defines them.")
users = group("Set your own mail address. Operators also make and change users.")

Password = Annotated[bool, typer.Option("--password", help="Ask for one, or read it from standard input.")]
Username = Annotated[str, typer.Argument(help="The user's name.")]
Email = Annotated[str | None, typer.Option(help="Where a task's `notify` sends mail.")]
_MEASURES = {"cpu_hours": "cpu hours", "memory_gib_hours": "GiB hours", "accelerator_hours": "accelerator hours"}
_OF_SHARING = {"borrowed_gpu_hours": "borrowed gpu hours", "preempted_gpu_hours": "preempted gpu hours"}
_SHARES_USED = {
    "cpu used": ("used_cpu_hours", "measured_cpu_hours"),
    "memory used": ("peak_memory_gib_hours", "measured_memory_gib_hours"),
    "gpu used": ("used_gpu_hours", "measured_gpu_hours"),
}


@app.command()
def usage(
    start: Annotated[str | None, typer.Option("--from", help="A date or a time, in UTC. Default: the start.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The first moment left out. Default: now.")] = None,
    by: Annotated[list[str] | None, typer.Option("--by", help="project, user, queue or cluster. Default: all.")] = None,
    project: AnyProject = None,
    user: OnlyUser = None,
    queue: OnlyQueue = None,
    cluster: Annotated[str | None, typer.Option(help="Only there.", autocompletion=names_in("clusters"))] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with each kind of accelerator.")] = False,
    as_json: Json = False,
) -> None:
    """Show the hours of CPUs, memory and accelerators held, and how much of them was used."""
    if as_csv and as_json:
        raise BadInput("Choose --csv or --json.")
    client, only = connect(project), {"user": user, "queue": queue, "cluster": cluster}
    if as_csv:
        sys.stdout.buffer.write(client.usage_csv(start, end, by or (), **only).encode())
        return None
    report = client.usage(start, end, by or (), **only)
    if as_json:
        return print_json(report)
    names = report["group_by"]
    total = report["total"] | dict.fromkeys(names, " ") | {names[0]: "(total)"}
    measures = _MEASURES | {name: heading for name, heading in _OF_SHARING.items() if total.get(name)}
    shares = {heading: pair for heading, pair in _SHARES_USED.items() if total.get(pair[1])}
    rows = [
        [*(row[name] for name in names), *(f"{row[name]:,.3f}" for name in measures), row["attempts"]]
        + [f"{row[used] / row[granted]:.0%}" if row[granted] else None for used, granted in shares.values()]
        for row in (*report["results"], total)
    ]
    return print_table([*names, *measures.values(), "attempts", *shares], rows)


@projects.command("list")
def list_projects(as_json: Json = False) -> None:
    """List your projects, with their members."""
    found = connect().projects()
    roles = {each["name"]: each["members"] | each.get("members_by_group", {}) for each in found}
    rows = [[name, ", ".join(f"{user} ({role})" for user, role in members.items())] for name, members in roles.items()]
    print_list(found) if as_json else print_table(["name", "members"], rows)


@projects.command()
def set_member(
    user: Username,
    role: Annotated[
        str, typer.Argument(help="viewer, member or admin.", autocompletion=among("viewer member admin"))
    ] = "member",
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Add a user to a project, or change their role."""
    changed = connect(project).set_member(user, role)
    print_json(changed) if as_json else print(
        f"{plain(user)} is in {plain(changed['name'])} as {changed['members'][user]}"
    )


@projects.command()
def remove_member(user: Username, project: Project = None) -> None:
    """Take a user out of a project. Their tasks stay in it."""
    connect(project).remove_member(user)
    print(f"{plain(user)} removed")


@users.command("list")
def list_users(as_json: Json = False) -> None:
    """List users."""
    found = connect().users()
    rows = [
        [u["name"], u["email"], *("yes" if u[flag] else "no" for flag in ("operator", "active")), age(u["created_at"])]
        for u in found
    ]
    print_list(found) if as_json else print_table(["name", "email", "operator", "active", "created"], rows)


@users.command()
def create(
    name: Username,
    email: Email = None,
    password: Password = False,
    operator: Annotated[bool, typer.Option("--operator", help="They may do everything.")] = False,
    as_json: Json = False,
) -> None:
    """Make a user. Without a password, they need a token from `jcs token create --user`."""
    user = connect().create_user(
        name, email=email, operator=operator, password=ask_secret("Password") if password else None
    )
    print_json(user) if as_json else print(f"User {plain(user['name'])} created")


@users.command()
def update(
    name: Username,
    email: Email = None,
    password: Password = False,
    operator: Annotated[bool | None, typer.Option(help="Whether they may do everything.")] = None,
    active: Annotated[bool | None, typer.Option("--active/--inactive", help="Whether their tokens work.")] = None,
    as_json: Json = False,
) -> None:
    """Change only what is given."""
    fields = {"email": email, "operator": operator, "active": active}
    user = connect().update_user(name, **fields, password=ask_secret("Password") if password else None)
    print_json(user) if as_json else print(f"User {plain(user['name'])} updated")


@users.command()
def set_email(
    address: Annotated[str, typer.Argument(help="Like ada@example.org. An empty one removes it.")],
    as_json: Json = False,
) -> None:
    """Set where you get the mail of a task's `notify`."""
    user = connect().set_email(address)
    print_json(user) if as_json else print(f"Mail for {plain(user['name'])} goes to {plain(user['email'] or 'nobody')}")
