from pathlib import Path
from typing import Annotated

import typer

from jcs_client import BadInput
from jcs_client.base import Object
from jcs_client.cli.common import (
    Json,
    Project,
    age,
    connect,
    group,
    plain,
    print_json,
    print_list,
    print_table,
)
from jcs_client.cli.completion import names_in
from jcs_client.cli.progress import showing
from jcs_client.cli.warnings import WarningPrinter
from jcs_common.formats.names import normalise
from jcs_common.formats.quantities import describe_size

app = group("Packages of code, data and weights. Also their copies on clusters.")

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The package, which is made if it is new.", autocompletion=names_in("packages")
    ),
]
Reference = Annotated[
    str,
    typer.Argument(
        metavar="NAME[:VERSION]", help="A bare name means the newest version.", autocompletion=names_in("packages")
    ),
]
Cluster = Annotated[str, typer.Argument(metavar="CLUSTER", help="Whose cache.", autocompletion=names_in("clusters"))]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files in DIR that differ.")]


@app.command()
def push(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder, or one file.")],
    name: Name,
    store: Annotated[str | None, typer.Option(help="Where to keep it. Default: the project's store.")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Send everything, to mend what the store has lost.")] = False,
    follow_links: Annotated[bool, typer.Option("--follow-links", help="Upload what each link leads to.")] = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Upload a folder as a package's next version. Only what changed is sent, and .jcsignore is honoured."""
    with showing(client := connect(project)) as display:
        version = client.push(folder, name, store=store, repair=repair, follow_links=follow_links)
    sending = display.latest.get("sending")
    report(version, as_json, f", sent {describe_size(sending.moved)}" if sending else ", unchanged")


@app.command()
def pull(
    reference: Reference,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Other files that it holds are kept.")],
    overwrite: Overwrite = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Download a package into a folder. After a failure, the same command resumes."""
    with showing(client := connect(project)):
        version = client.pull(reference, folder, overwrite=overwrite)
    WarningPrinter().print_new(version)
    report(version, as_json, f" is in {plain(folder)}")


@app.command()
def register(
    name: Name,
    source: Annotated[str, typer.Argument(metavar="CLUSTER:/PATH|s3://BUCKET/PREFIX", help="Where the data is.")],
    no_copy: Annotated[
        bool, typer.Option("--no-copy", help="Keep the data, and so its jobs, on that cluster.")
    ] = False,
    store: Annotated[str | None, typer.Option(help="The S3 store whose keys open the bucket.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Make a package of data where it already is. Nothing is uploaded, and JCS never changes it."""
    version = connect(project).register(name, source, no_copy=no_copy, store=store)
    report(version, as_json, f" at {plain(version['source'])}")


@app.command()
def stage(
    reference: Reference,
    cluster: Cluster,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until it has arrived.")] = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Copy a package to a cluster ahead of its jobs."""
    with showing(client := connect(project)):
        version = client.stage(reference, cluster, wait=wait)
    has_arrived = normalise(cluster) in version["clusters"]
    report(version, as_json, f" is {'on' if has_arrived else 'on its way to'} {plain(cluster)}")


@app.command()
def evict(reference: Reference, cluster: Cluster, project: Project = None) -> None:
    """Remove a package's copy from a cluster. One that is still on its way is stopped."""
    client = connect(project)
    exact = client.package(reference)["reference"]
    client.evict(exact, cluster)
    print(f"{plain(exact)} evicted from {plain(cluster)}")


@app.command()
def delete(
    reference: Annotated[str, typer.Argument(metavar="NAME:VERSION", help="Or a bare NAME, with --all.")],
    every: Annotated[bool, typer.Option("--all", help="Every version of NAME.")] = False,
    project: Project = None,
) -> None:
    """Delete a version, unless an unfinished job needs it. Registered data stays where it is."""
    name, colon, number = reference.partition(":")
    if colon if every else not number:
        raise BadInput(f"Name one version, like {name}:1, or give the bare name with --all.")
    client = connect(project)
    if every:
        client.delete_package(reference)
    else:
        client.delete_version(reference := client.package(reference)["reference"])
    print(f"Package {plain(reference)} deleted")


@app.command()
def show(reference: Reference, project: Project = None, as_json: Json = False) -> None:
    """Show a version, what made it, and its copies."""
    version = connect(project).package(reference)
    report(version, as_json)
    if as_json:
        return
    facts = {
        "store": version["store"],
        "source": version["source"] and version["source"] + " (never copied)" * version["no_copy"],
        "digest": version["digest"],
        "created": f"{version['created_at']} by {version['created_by']}",
    }
    if made := version["made_by"]:
        where = f", attempt {made['attempt']} on {made['cluster']}" if made["job"] else ", a sweep"
        facts["made by"] = (
            f"{made['task_name']}/{made['job_name']}{where}" + ", which did not succeed" * made["partial"]
        )
        facts["from"] = ", ".join(f"{name}={each}" for name, each in made["inputs"].items())
    for key in filter(facts.get, facts):
        print(f"{key + ':':10}{plain(facts[key])}")
    if version["copies"]:
        print()
        rows = [
            [c["cluster"], c["state"], describe_size(c["bytes_done"]), age(c["used_at"]), c["message"]]
            for c in version["copies"]
        ]
        print_table(["cluster", "copy", "arrived", "used", "message"], rows)


@app.command("list")
def list_packages(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="List this package's versions.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """List packages at their newest version, or all versions of one."""
    client = connect(project)
    found = client.versions(name) if name else client.packages()
    if as_json:
        return print_list(found)
    rows = [
        [
            v["reference"],
            v["files"],
            describe_size(v["size"]),
            v["store"] or v["source"],
            ", ".join(v["clusters"]),
            age(v["created_at"]),
        ]
        for v in (found if name else [package["latest"] for package in found if package["latest"]])
    ]
    return print_table(["package", "files", "size", "stored at", "on clusters", "created"], rows)


def report(version: Object, as_json: bool, ending: str = "") -> None:
    if as_json:
        print_json(version)
    else:
        files = f"{version['files']:,} {'file' if version['files'] == 1 else 'files'}"
        print(f"{plain(version['reference'])} ({files}, {describe_size(version['size'])}){ending}")
