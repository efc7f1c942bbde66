"""Commands for operators: definitions, clusters and queues."""

import json
from collections import Counter
from typing import Annotated

import typer

from jcs_client.base import Object
from jcs_client.cli.common import (
    Json,
    Project,
    connect,
    group,
    note,
    plain,
    print_json,
    print_list,
    print_table,
    seconds_of,
)
from jcs_client.cli.completion import among, names_in
from jcs_client.cli.progress import showing
from jcs_client.cli.schedules import describe_next
from jcs_client.cli.services import has_settled_well, settle
from jcs_client.cli.warnings import WarningPrinter, describe_warning
from jcs_client.errors import BadInput
from jcs_common.formats.quantities import describe_size

app = group("")
clusters = group("List, check, drain and delete clusters. `jcs apply` defines them.")
flavours = group("List flavours. `jcs apply` defines them.")
images = group("List images. `jcs apply` defines them.")
stores = group("List stores. `jcs apply` defines them.")
queues = group("List, pause and close queues. `jcs apply` defines them.")

ClusterName = Annotated[str, typer.Argument(help="The cluster.", autocompletion=names_in("clusters"))]


@app.command()
def apply(
    files: Annotated[list[str], typer.Option("--file", "-f", help="YAML documents; - reads standard input.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait until its services have settled.")] = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Create or replace services, schedules, clusters and other definitions. A file goes in whole or not at all."""
    with showing(client := connect(project)):
        applied = client.apply(*files)
    is_well = True
    warnings = WarningPrinter()
    for each in applied:
        warnings.print_new(each)
        if not as_json:
            print(f"{each['kind']} {plain(each['name'])} {each['outcome']}", flush=True)
            if "secret" in each:
                print(f"  Its secret, which is not shown again: {each['secret']}", flush=True)
        if each["kind"] == "Cluster":
            if (cluster := client.cluster(each["name"]))["health"] == "unreachable":
                note(f"  It cannot be used yet: {plain(cluster['message'])}")
            for warning in cluster.get("warnings", []):
                note(f"  {describe_warning(warning)}")
        if each["kind"] == "Schedule":
            client.project = each["project"]
            note(f"  It {describe_next(client.schedule(each['name']))}")
        if each["kind"] == "Service":
            client.project = each["project"]
            service = settle(client, each["name"]) if wait else client.service(each["name"])
            note(f"  It is {service['state']}, at {service['url']}")
            is_well &= not wait or has_settled_well(service)
    if as_json:
        print_json(applied)
    raise typer.Exit(0 if is_well else 1)


@clusters.command("list")
def list_clusters(as_json: Json = False) -> None:
    """List clusters, with what is in use."""
    found = connect().clusters()
    print_list(found) if as_json else _print_clusters(found)


@clusters.command()
def show(name: ClusterName, as_json: Json = False) -> None:
    """Show a cluster's definition and nodes."""
    cluster = connect().cluster(name)
    if as_json:
        return print_json(cluster)
    for key, value in cluster.items():
        if (value or (key, value) == ("projects", [])) and key not in ("id", "total", "used", "nodes", "warnings"):
            print(f"{key + ':':19}{plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))}")
    WarningPrinter().print_new(cluster)
    print()
    rows = [
        [n["name"], f"{n['cpu']:g}", describe_size(n["memory"]), _devices(n), n["problem"]] for n in cluster["nodes"]
    ]
    return print_table(["node", "cpu", "memory", "accelerators", "problem"], rows)


def _devices(node: Object) -> str:
    counts = Counter(f"{device['type']} {device['kind']}".lstrip() for device in node["devices"])
    return ", ".join(f"{count} {name}" for name, count in counts.items())


@clusters.command()
def check(
    name: Annotated[str | None, typer.Argument(help="Default: all.", autocompletion=names_in("clusters"))] = None,
    run: Annotated[bool, typer.Option("--run", help="Also send a small job through, with input and output.")] = False,
    image: Annotated[str | None, typer.Option(help="That job's image. Implies --run.")] = None,
    gpu: Annotated[str | None, typer.Option(help="That job's GPUs, like 1 or A100:1. Implies --run.")] = None,
    timeout: Annotated[
        str | None, typer.Option(help="How long to wait for that job. Default: 5m, and two polls.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Test access, workdir and scheduler now, and refresh the inventory. Exits 1 unless all that it tests works."""
    client = connect()
    job: Object = ({"image": image} if image else {}) | ({"resources": {"gpu": gpu}} if gpu else {})
    job |= {"run": run or bool(job), "timeout": seconds_of(timeout)}
    names = [name] if name else [each["name"] for each in client.clusters()]
    found = [client.check_cluster(each, **job) for each in names]
    if not as_json:
        _print_clusters(found)
        for cluster in found:
            _print_findings(cluster)
    elif name:
        print_json(found[0])
    else:
        print_list(found)
    raise typer.Exit(0 if all(map(_has_passed, found)) else 1)


def _has_passed(cluster: Object) -> bool:
    has_run_well = "run" not in cluster or (cluster["run"] and cluster["run"]["result"] == "passed")
    return bool(cluster["health"] == "healthy" and has_run_well)


def _print_findings(cluster: Object) -> None:
    name = plain(cluster["name"])
    for node in (node for node in cluster["nodes"] if node["problem"]):
        note(f"Node {plain(node['name'])}: {plain(node['problem'])}")
    for warning in cluster.get("warnings", []):
        note(f"{name}: {describe_warning(warning)}")
    if "run" not in cluster:
        return
    if (run := cluster["run"]) is None:
        note(f"{name}: No job was sent, since it is not online and healthy.")
    elif run["result"] == "passed":
        print(f"{name}: The job passed. {plain(run['message'])}")
    else:
        outcome = "failed" if run["result"] == "failed" else "was still waiting, and was cancelled,"
        note(f"{name}: The job {outcome} at the step {run['step']}. {plain(run['message'])}".rstrip())
        for line in [*(f"| {each}" for each in run["log"].splitlines()[-10:]), *filter(None, [run["advice"]])]:
            note(f"  {plain(line)}")


@clusters.command("set-status")
def set_status(
    name: ClusterName,
    status: Annotated[
        str, typer.Argument(help="online, draining or offline.", autocompletion=among("online draining offline"))
    ],
    evict: Annotated[
        bool, typer.Option("--evict", help="With draining: warn its jobs, and resume them elsewhere.")
    ] = False,
    as_json: Json = False,
) -> None:
    """A draining cluster starts nothing; an offline one is not contacted."""
    if evict and status.lower() != "draining":
        raise BadInput("--evict goes only with draining.")
    client = connect()
    cluster = client.update_cluster(name, status=status)
    eviction = client.evict_jobs(name) if evict else {}
    if as_json:
        return print_json(cluster | eviction)
    _print_clusters([cluster])
    if evict:
        print(f"{len(eviction['moving']):,} job(s) are moving.")
        for each in eviction["staying"]:
            note(f"{plain(each['name'])} stays: {plain(each['message'])}.")
    return None


@clusters.command()
def delete(name: ClusterName) -> None:
    """Delete a cluster that has no unfinished jobs. Its workdir is left as it is."""
    connect().delete_cluster(name)
    print(f"Cluster {plain(name)} deleted")


@queues.command("list")
def list_queues(as_json: Json = False) -> None:
    """List queues."""
    found = connect().queues()
    if as_json:
        return print_list(found)
    rows = [
        [
            queue["name"],
            queue["status"],
            f"{queue['weight']:g}",
            queue["queued"],
            _amounts(queue["used"]),
            _pairs(queue["quota"]),
            _pairs(queue["user_quota"]),
            _names(queue["clusters"]),
            _names(queue["projects"]),
            _amounts(queue.get("borrowed", {})),
            _spent(queue),
        ]
        for queue in found
    ]
    headings = ["name", "status", "weight", "queued", "in use", "quota", "user quota", "clusters", "projects"]
    return print_table([*headings, "borrowed", "spent"], rows)


def _amounts(amounts: Object) -> str:
    return ", ".join(f"{name}={_amount(name, value)}" for name, value in amounts.items())


def _spent(queue: Object) -> str:
    hours = (queue.get("spent") or {}).get("hours", {})
    return ", ".join(f"{name}={spent:.1f}/{queue['budget'][name]:g}" for name, spent in hours.items())


@queues.command("set-status")
def set_queue_status(
    name: Annotated[str, typer.Argument(help="The queue.", autocompletion=names_in("queues"))],
    status: Annotated[str, typer.Argument(help="open, paused or closed.", autocompletion=among("open paused closed"))],
    as_json: Json = False,
) -> None:
    """A paused queue starts nothing; a closed one takes no new tasks."""
    queue = connect().update_queue(name, status=status)
    print_json(queue) if as_json else print(f"Queue {plain(queue['name'])} is {queue['status']}")


@flavours.command("list")
def list_flavours(as_json: Json = False) -> None:
    """List flavours."""
    found = connect().flavours()
    rows = [[each["name"], _pairs(each["resources"])] for each in found]
    print_list(found) if as_json else print_table(["name", "resources"], rows)


@images.command("list")
def list_images(as_json: Json = False) -> None:
    """List images."""
    found = connect().images()
    rows = [[each["name"], each["reference"], _pairs(each["clusters"])] for each in found]
    print_list(found) if as_json else print_table(["name", "reference", "on clusters"], rows)


@stores.command("list")
def list_stores(as_json: Json = False) -> None:
    """List the stores that hold packages and logs."""
    found = connect().stores()
    rows = [[each["name"], each["url"], "yes" * each["read_only"], ", ".join(each["default_for"])] for each in found]
    print_list(found) if as_json else print_table(["name", "url", "read-only", "default for"], rows)


def _pairs(mapping: Object) -> str:
    return ", ".join(f"{key}={value}" for key, value in mapping.items())


def _names(names: list[str] | None) -> str:
    return "all" if names is None else ", ".join(names)


def _print_clusters(found: list[Object]) -> None:
    rows = [[c["name"], c["driver"], c["status"], _health(c), c["jobs"], _use(c), c["message"]] for c in found]
    print_table(["name", "driver", "status", "health", "jobs", "in use", "message"], rows)


def _health(cluster: Object) -> str | None:
    """Nothing is known of an offline cluster, since JCS does not contact it."""
    return None if cluster["status"] == "offline" else cluster["health"]


def _amount(name: str, value: float) -> str:
    return describe_size(int(value)) if name == "memory" else f"{value:g}"


def _use(cluster: Object) -> str:
    used, total = cluster["used"], cluster["total"]
    return ", ".join(f"{name} {_amount(name, used[name])}/{_amount(name, total[name])}" for name in total)
