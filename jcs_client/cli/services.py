import json
from typing import Annotated

import typer

from jcs_client import BadInput, Client, JcsError
from jcs_client.base import Object
from jcs_client.cli.browsing import NoBrowser, show_link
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
    seconds_of,
)
from jcs_client.cli.completion import names_in
from jcs_client.cli.logs import whole_log, write_log
from jcs_client.cli.warnings import WarningPrinter

app = group("Models kept running behind the gateway. `jcs apply` defines them.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The service.", autocompletion=names_in("services"))]
Target = Annotated[
    str,
    typer.Argument(
        metavar="NAME[/INSTANCE]", help="A service, or one of its instances by id.", autocompletion=names_in("services")
    ),
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the service has settled.")]
_FACTS = ("state", "message", "url", "model", "revision", "instances", "inputs", "command")


@app.command("list")
def list_services(project: Project = None, as_json: Json = False) -> None:
    """List services."""
    found = connect(project).services()
    rows = [[each["name"], each["state"], _ready(each), _names(each), each["message"]] for each in found]
    print_list(found) if as_json else print_table(["name", "state", "ready", "model", "message"], rows)


@app.command("open")
def open_service(name: Name, no_browser: NoBrowser = False, project: Project = None, as_json: Json = False) -> None:
    """Open a service in a browser, by a link that works once."""
    client = connect(project)
    show_link(client, client.service_link(name), no_browser, as_json)


@app.command()
def show(name: Name, project: Project = None, as_json: Json = False) -> None:
    """Show a service, its instances, and each cluster's errors."""
    service = connect(project).service(name)
    if as_json:
        return print_json(service)
    WarningPrinter().print_new(service)
    service["model"] = _names(service)
    for key in (key for key in _FACTS if service.get(key) is not None):
        value = service[key]
        print(f"{key + ':':11}{plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))}")
    if service["running"]:
        print()
        columns = ["state", "cluster", "revision", "accelerator"]
        rows = [[i["id"], *map(i.get, columns), age(i["created_at"]), i["message"]] for i in service["running"]]
        print_table(["instance", *columns, "created", "message"], rows)
    if service["errors"]:
        print()
        print_table(
            ["cluster", "failures", "error"], [[e["cluster"], e["failures"], e["message"]] for e in service["errors"]]
        )
    return None


@app.command()
def scale(
    name: Name,
    count: Annotated[int | None, typer.Argument(metavar="[COUNT]", min=0, help="A fixed number of instances.")] = None,
    least: Annotated[int | None, typer.Option("--min", min=0, help="For autoscaling.")] = None,
    most: Annotated[int | None, typer.Option("--max", min=0, help="The most of a range.")] = None,
    wait: Wait = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Set the number of instances, or the range that the autoscaler keeps to."""
    if (count is None) == (least is None and most is None):
        raise BadInput("Give a number, or else --min, --max or both.")
    client = connect(project)
    if count is None:
        now = client.service(name)["instances"]
        low, high = (now, now) if isinstance(now, int) else (now["min"], now["max"])
        most = max(high, least or 0) if most is None else most
        asked: int | Object = {"min": min(low, most) if least is None else least, "max": most}
    else:
        asked = count
    _finish(client, name, client.scale_service(name, asked), wait, as_json)


@app.command()
def stop(target: Target, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Stop a service or an instance, once its requests have finished. A stopped instance is not replaced."""
    client, (name, instance) = connect(project), _split(target)
    _finish(client, name, client.stop_service(name, instance), wait, as_json)


@app.command()
def start(target: Target, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Start what was stopped. A service that is backing off tries again at once."""
    client, (name, instance) = connect(project), _split(target)
    _finish(client, name, client.start_service(name, instance), wait, as_json)


@app.command()
def restart(target: Target, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Replace a service's instances a few at a time, or stop one and start it again."""
    client, (name, instance) = connect(project), _split(target)
    _finish(client, name, client.restart_service(name, instance), wait, as_json)


@app.command()
def rollback(name: Name, wait: Wait = False, project: Project = None, as_json: Json = False) -> None:
    """Go back to the last version before this one that was ready."""
    client = connect(project)
    _finish(client, name, client.roll_back_service(name), wait, as_json)


@app.command()
def delete(target: Target, project: Project = None) -> None:
    """Delete a service, or an instance, which is then replaced. Requests in flight finish."""
    name, instance = _split(target)
    connect(project).delete_service(name, instance)
    print(f"{'Service' if instance is None else 'Instance'} {plain(target)} deleted")


@app.command("wait")
def wait_for(
    name: Name,
    timeout: Annotated[str | None, typer.Option(help="Give up after this long, like 90s.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Wait until a service has settled. Exits 1 if its instances keep failing."""
    seconds = seconds_of(timeout)
    _finish(connect(project), name, {}, True, as_json, seconds)


@app.command()
def logs(
    target: Target,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the instance ends.")] = False,
    rank: Annotated[int, typer.Option(min=0, help="Of an instance on several nodes.")] = 0,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Print the log of each instance, and of the last one that failed. --follow and --json take the newest."""
    if follow and as_json:
        raise BadInput("--json prints one object, so it cannot follow.")
    client, (name, instance) = connect(project), _split(target)
    chosen = _with_logs(client.instances(name), name, instance)
    if as_json:
        return print_json(whole_log(client, {"id": chosen[-1]["job"]}, None, rank))
    for each in chosen[-1:] if follow else chosen:
        if len(chosen) > 1:
            note(f"==> {plain(name)}/{each['id']} ({each['state']}) <==")
        write_log(client.stream_logs({"id": each["job"]}, follow=follow, rank=rank))
    return None


def _with_logs(newest_first: list[Object], name: str, instance: int | None) -> list[Object]:
    if instance is None:
        present = [each for each in newest_first if each["state"] not in ("ended", "failed")]
        failed = [each for each in newest_first if each["state"] == "failed"][:1]
        chosen = present + failed or newest_first[:1]
    else:
        chosen = [each for each in newest_first if each["id"] == instance]
    if not chosen:
        raise JcsError(
            f"{name} has had no instance yet." if instance is None else f"{name} has no instance {instance}."
        )
    return sorted(chosen, key=lambda each: each["id"])


def _split(target: str) -> tuple[str, int | None]:
    name, slash, instance = target.partition("/")
    if slash and not (instance.isascii() and instance.isdecimal() and len(instance) < 19):
        raise BadInput(f"An instance is named by its id, like {name}/12.")
    return name, int(instance) if slash else None


def _names(service: Object) -> str:
    return ", ".join(service.get("models") or [service["model"]])


def _ready(service: Object) -> str:
    return f"{sum(each['state'] == 'ready' for each in service['running'])}/{service['wanted']}"


def _line(service: Object) -> str:
    ending = f" {plain(service['message'])}" if service["message"] else ""
    return f"{plain(service['name'])} is {service['state']}, with {_ready(service)} instances ready.{ending}"


def settle(client: Client, name: str, timeout: float | None = None) -> Object:
    """Wait for a service to settle, and print each change on the way."""
    told = ""
    for service in client.watch_service(name, timeout):
        waits = sorted({plain(each["message"]) for each in service["running"] if each["message"]})
        if not has_settled_well(service) and (line := " ".join([_line(service), *waits])) != told:
            note(told := line)
    return service


def has_settled_well(service: Object) -> bool:
    return service["state"] in ("ready", "idle", "stopped")


def _finish(client: Client, name: str, answer: Object, wait: bool, as_json: bool, timeout: float | None = None) -> None:
    answer = settle(client, name, timeout) if wait else answer
    if as_json:
        print_json(answer)
    else:
        print(_line(answer) if "running" in answer else f"{plain(name)}/{answer['id']} is {answer['state']}.")
    raise typer.Exit(1 if wait and not has_settled_well(answer) else 0)
