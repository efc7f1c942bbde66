"""Commands for logging in and for tokens."""

import os
import sys
from typing import Annotated

import typer

from jcs_client import BadInput, Client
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
)

app = group("")
tokens = group("Create, list and revoke API tokens.")


@app.command()
def login(
    address: Annotated[str | None, typer.Argument(metavar="URL", help="Like http://127.0.0.1:8700.")] = None,
    url: Annotated[str | None, typer.Option(help="The same as URL.")] = None,
    token: Annotated[str | None, typer.Option(help="Default: asked for, or read from standard input.")] = None,
    user: Annotated[str | None, typer.Option(help="Ask for this user's password instead of a token.")] = None,
    as_json: Json = False,
) -> None:
    """Save a server's address and a token for later commands."""
    server = address or url or os.environ.get("JCS_URL")
    if not server:
        raise BadInput("Say which server: jcs login URL")
    if user and not token:
        client = Client.login(server, user=user, password=_secret("Password"))
    else:
        client = Client.login(server, token=token or _secret("Token"))
    info = client.info()
    print_json(info) if as_json else print(f"Logged in to {client.url} as {plain(info['user'])}")


@app.command()
def logout() -> None:
    """Forget what `jcs login` saved."""
    Client.logout()


def _secret(what: str) -> str:
    typed = typer.prompt(what, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
    if not typed:
        raise BadInput(f"No {what.lower()} was given.")
    return str(typed)


@tokens.command()
def create(name: str, project: Project = None, as_json: Json = False) -> None:
    """Make a token for yourself, and print it this once."""
    token = connect(project).create_token(name)
    if as_json:
        return print_json(token)
    note(f"Token {token['id']} is not shown again:")
    return print(token["token"])


@tokens.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List tokens, without their secrets."""
    found = connect().tokens()
    if as_json:
        return print_list(found)
    rows = [[t["id"], t["name"], t["user"], t["project"], age(t["created_at"]), age(t["revoked_at"])] for t in found]
    return print_table(["id", "name", "user", "project", "created", "revoked"], rows)


@tokens.command()
def revoke(token_id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """Revoke a token at once."""
    connect().revoke_token(token_id)
    print(f"Token {token_id} revoked")
