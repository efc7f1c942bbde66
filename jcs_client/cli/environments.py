from typing import Annotated

import typer

from jcs_client.cli.common import Json, Project, age, connect, group, plain, print_json, print_list, print_table
from jcs_client.cli.completion import names_in
from jcs_client.cli.logs import write_log
from jcs_common.formats.quantities import describe_size

app = group("The Python and conda environments that clusters have built.")

Key = Annotated[str, typer.Argument(help="Its key, or the start of that.")]
Cluster = Annotated[
    str | None, typer.Option("--cluster", "-c", help="The one on this cluster.", autocompletion=names_in("clusters"))
]


@app.command("list")
def list_environments(project: Project = None, as_json: Json = False) -> None:
    """List environments, once for each cluster that has one."""
    found = connect(project).environments()
    rows = [
        [
            e["key"],
            e["cluster"],
            e["state"],
            e["size"] and describe_size(e["size"]),
            age(e["used_at"]),
            e["description"],
        ]
        for e in found
    ]
    print_list(found) if as_json else print_table(["key", "cluster", "state", "size", "used", "asked for as"], rows)


@app.command()
def show(key: Key, cluster: Cluster = None, project: Project = None, as_json: Json = False) -> None:
    """Print what the newest environment with this key has installed, as lines of NAME==VERSION."""
    newest = connect(project).find_environments(key, cluster)[0]
    if as_json:
        return print_json(newest)
    print(plain(f"# {newest['key']} on {newest['cluster']}: {newest['state']}. {newest['message'] or ''}".strip()))
    for name, version in sorted((newest["packages"] or {}).items()):
        print(plain(f"{name}=={version}"))
    return None


@app.command()
def logs(
    key: Key,
    cluster: Cluster = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the build ends.")] = False,
    project: Project = None,
) -> None:
    """Print the build log of the newest environment with this key."""
    client = connect(project)
    write_log(client.stream_environment_log(client.find_environments(key, cluster)[0], follow=follow))


@app.command()
def delete(key: Key, cluster: Cluster = None, project: Project = None) -> None:
    """Delete an environment from every cluster. The next job that needs it resolves its requirements anew."""
    client = connect(project)
    for each in client.find_environments(key, cluster):
        client.delete_environment(each)
        print(f"Environment {each['key']} deleted from {plain(each['cluster'])}")
