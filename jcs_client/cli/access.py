"""Commands for logging in and for tokens."""

import os
from typing import Annotated

import typer

from jcs_client import BadInput, Client
from jcs_client.cli.browsing import open_in_browser
from jcs_client.cli.common import (
    Json,
    age,
    ask_secret,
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
    browser: Annotated[bool, typer.Option("--browser", help="Show a code to confirm in the console.")] = False,
    as_json: Json = False,
) -> None:
    """Save a server's address and a token for later commands."""
    server = address or url or os.environ.get("JCS_URL")
    if not server:
        raise BadInput("Say which server: jcs login URL")
    if browser and (user or token):
        raise BadInput("With --browser, leave out --user and --token.")
    if browser:
        client = Client.login_in_browser(server, _show_code)
    elif user and not token:
        client = Client.login(server, user=user, password=ask_secret("Password"))
    else:
        client = Client.login(server, token=token or ask_secret("Token"))
    info = client.info()
    print_json(info) if as_json else print(f"Logged in to {client.url} as {plain(info['user'])}")


def _show_code(url: str, code: str) -> None:
    note(f"Open {url} and enter the code {code}")
    open_in_browser(url)


@app.command()
def logout() -> None:
    """Forget what `jcs login` saved."""
    Client.logout()


@tokens.command()
def create(
    name: Annotated[str, typer.Argument(help="What it is for.")],
    scope: Annotated[
        str | None, typer.Option(help="full, the default; read, for the API's GETs; or inference, for the gateway.")
    ] = None,
    only_project: Annotated[
        bool, typer.Option("--only-project", help="Let it work only in its project, without an operator's rights.")
    ] = False,
    expires_in: Annotated[str | None, typer.Option(help="Like 90d. Default: with the token that you use.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose it is; for operators. Default: yours.")] = None,
    portal: Annotated[bool, typer.Option("--portal", help="Let it act for other users; for operators.")] = False,
    project: Annotated[str | None, typer.Option("--project", "-p", help="Its default project.")] = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print it this once."""
    token = connect(project).create_token(
        name, expires_in=expires_in, user=user, portal=portal, scope=scope, only_project=only_project
    )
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
    rows = [
        [
            *(token[field] for field in ("id", "name", "user", "project")),
            "yes" if token["portal"] else None,
            *(age(token[field]) for field in ("created_at", "last_used_at", "expires_at", "revoked_at")),
            "yes" if token.get("only_project") else None,
            token.get("scope"),
            token.get("made_with"),
        ]
        for token in found
    ]
    facts = ["id", "name", "user", "project", "portal", "created", "used", "expires", "revoked"]
    return print_table([*facts, "tied", "scope", "made with"], rows)


@tokens.command()
def revoke(
    token_id: Annotated[int, typer.Argument(metavar="ID", help="From `jcs token list`.")],
    cascade: Annotated[bool, typer.Option("--cascade", help="Also the tokens made with it, and with those.")] = False,
) -> None:
    """Revoke a token at once."""
    connect().revoke_token(token_id, cascade=cascade)
    print(f"Token {token_id} revoked" + (", and all that were made with it" if cascade else ""))
