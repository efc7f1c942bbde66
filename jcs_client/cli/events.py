"""Commands for the events feed, webhooks and the audit trail."""

import json
from typing import Annotated

import typer

from jcs_client.cli.common import (
    AnyProject,
    Json,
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
from jcs_client.cli.completion import names_in

app = group("")
webhooks = group("Watch and repair a project's webhooks. `jcs apply` defines them.")

Limit = Annotated[int, typer.Option(min=1, help="How many of the newest.")]
Webhook = Annotated[str, typer.Argument(help="The webhook.", autocompletion=names_in("webhooks"))]


@app.command()
def events(
    after: Annotated[str | None, typer.Option(help="An event's id. Default: the start; with -f, now.")] = None,
    types: Annotated[list[str] | None, typer.Option("--type", help="Like job.failed or 'task.*'.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    project: AnyProject = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event's object on a line.")] = False,
) -> None:
    """Print changes of tasks, jobs and services, oldest first."""
    for event in connect(project).feed(after or ("now" if follow else 0), types or (), follow):
        data = event["data"]
        name = data.get("name") or data.get("service") or data.get("cluster")
        words = [event["id"], event["timestamp"][:19], event["project"], event["type"], name]
        words += [f"(task {data['task']})"] if "task" in data else []
        words += filter(None, [data.get("message")])
        print(json.dumps(event, ensure_ascii=False) if as_json else "  ".join(map(plain, words)), flush=True)


@app.command()
def audit(
    user: OnlyUser = None,
    action: Annotated[str | None, typer.Option(help="Like queue.update.")] = None,
    name: Annotated[str | None, typer.Option(help="Of what was changed.")] = None,
    limit: Limit = 50,
    project: AnyProject = None,
    as_json: Json = False,
) -> None:
    """Show who changed what. For operators, and a project's admins."""
    found = connect(project).audit(limit, user=user, action=action, name=name)
    rows = [
        [
            age(each["timestamp"]),
            each["user"],
            each["portal"] or each["channel"],
            *map(each.get, ("action", "name", "project")),
        ]
        for each in found
    ]
    print_list(found) if as_json else print_table(["when", "user", "through", "action", "name", "project"], rows)


@webhooks.command("list")
def list_webhooks(project: Project = None, as_json: Json = False) -> None:
    """List webhooks, with what each has yet to receive."""
    found = connect(project).webhooks()
    rows = [[w["name"], w["url"], ",".join(w["events"]), w["status"], w["pending"], w["message"]] for w in found]
    print_list(found) if as_json else print_table(["name", "url", "events", "status", "pending", "message"], rows)


@webhooks.command()
def deliveries(
    name: Webhook,
    state: Annotated[str | None, typer.Option(help="pending, delivered or failed.")] = None,
    limit: Limit = 50,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Show a webhook's delivery log."""
    found, rows = connect(project).deliveries(name, state, limit), []
    for each in found:
        event, last = each["event"], each["attempts"][-1] if each["attempts"] else {}
        rows.append(
            [each["id"], event["id"], event["type"], each["state"], age(last.get("timestamp")), last.get("error")]
        )
    print_list(found) if as_json else print_table(["id", "event", "type", "state", "last call", "error"], rows)


@webhooks.command()
def redeliver(
    name: Webhook,
    delivery: Annotated[int | None, typer.Argument(help="Its id. Default: all that have not succeeded.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Send again, now."""
    answer = connect(project).redeliver(name, delivery)
    print_json(answer) if as_json else print(f"To be sent again: {answer.get('count', 1)}")


@webhooks.command()
def rotate(name: Webhook, project: Project = None, as_json: Json = False) -> None:
    """Make a new secret, and print it this once. For a day, the old one signs beside it."""
    webhook = connect(project).rotate_webhook(name)
    if as_json:
        return print_json(webhook)
    note("This secret is not shown again:")
    return print(webhook["secret"])


@webhooks.command()
def delete(name: Webhook, project: Project = None) -> None:
    """Delete a webhook, with its delivery log."""
    connect(project).delete_webhook(name)
    print(f"Webhook {plain(name)} deleted")
