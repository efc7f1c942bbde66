from pathlib import Path
from typing import Annotated

import typer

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
from jcs_common.quantities import describe_size

app = group("Push, pull and list packages of code, data and weights.")

Folder = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command()
def push(
    folder: Folder,
    name: str,
    store: Annotated[str | None, typer.Option(help="Default: the project's.")] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Upload a folder as a package's next version. An unchanged folder makes none."""
    _report(connect(project).push(folder, name, store=store), as_json)


@app.command()
def pull(
    reference: Annotated[str, typer.Argument(metavar="NAME[:VERSION]")],
    folder: Folder,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files in DIR that differ.")] = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Download a package into a folder."""
    _report(connect(project).pull(reference, folder, overwrite=overwrite), as_json)


@app.command("list")
def list_packages(
    name: Annotated[str | None, typer.Argument(help="List this package's versions.")] = None,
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
            v["store"],
            ", ".join(v["clusters"]),
            age(v["created_at"]),
        ]
        for v in (found if name else [package["latest"] for package in found])
    ]
    return print_table(["package", "files", "size", "store", "copied to", "created"], rows)


def _report(version: Object, as_json: bool) -> None:
    if as_json:
        print_json(version)
    else:
        print(f"{plain(version['reference'])} ({version['files']:,} file(s), {describe_size(version['size'])})")
