"""Names for shell completion. A slow or unreachable server just gives none."""

import re
from collections.abc import Callable

import typer

from jcs_client import Client, JcsError

_TIMEOUT, _MOST = 1, 200
# Only plain names are offered: shells insert a completion unquoted, and other people choose these names.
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
    if collection == "tasks":  # The task list spans projects, but a task's name is looked up in one project.
        client.project = client.project or client.info()["project"]
    rows = client._list(f"{collection}/", _MOST)
    # Only for names that several tasks asked for, so that a name of its own still completes at once.
    reused = [row["asked_name"] for row in rows if row.get("asked_name") not in (None, "", row["name"])]
    return [*(row["name"] for row in rows), *(f"{name}@latest" for name in dict.fromkeys(reused))]
