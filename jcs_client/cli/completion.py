"""Names for the shell to complete. A server that is slow or away just gives none."""

import re
from collections.abc import Callable

import typer

from jcs_client import Client, JcsError

_TIMEOUT, _MOST = 1, 200
# Shells insert a completion as it is, and other people choose these names.
_PLAIN = re.compile(r"[\w./+@,-]+")


def among(words: str) -> Callable[[], list[str]]:
    return lambda: words.split()


def names_in(collection: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            with Client(project=ctx.params.get("project"), timeout=_TIMEOUT) as client:
                return list(filter(_PLAIN.fullmatch, _names(client, collection, incomplete)))
        except JcsError:
            return []

    return complete


def _names(client: Client, collection: str, incomplete: str) -> list[str]:
    task, slash, _ = incomplete.partition("/")
    if slash and collection == "tasks":
        found = client.task(task, members=False)
        return [f"{task}/{each['name']}" for each in (*found["jobs"], *found["sweeps"])]
    if collection == "tasks":  # Their list spans projects, but a name is looked up in one.
        client.project = client.project or client.info()["project"]
    return [row["name"] for row in client._list(f"{collection}/", _MOST)]
