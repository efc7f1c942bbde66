"""Hands a link to the user, and to their browser."""

import os
import sys
import threading
import webbrowser
from typing import Annotated
from urllib.parse import urlsplit

import typer

from jcs_client import Client
from jcs_client.base import Object
from jcs_client.cli.common import is_terminal, note, print_json
from jcs_client.transport import LOOPBACK

NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Only print the link.")]


def show_link(client: Client, link: Object, no_browser: bool, as_json: bool) -> None:
    if as_json:
        return print_json(link)
    print(link["url"], flush=True)
    url, server = urlsplit(link["url"]), urlsplit(client.url).hostname
    if (url.hostname or "").endswith(".localhost") and server not in LOOPBACK:
        tunnel = f"ssh -L {url.port}:localhost:{url.port} {server}"
        note(
            f"This link works only on the server's machine, or through `{tunnel}`. An operator can set JCS_APPS_DOMAIN."
        )
    elif not no_browser:
        open_in_browser(link["url"])
    return note("The link works once, within 5 minutes.")


def open_in_browser(url: str) -> None:
    if urlsplit(url).scheme in ("http", "https") and _has_browser():
        # With BROWSER set, `open` waits for the browser to end.
        opening = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
        opening.start()
        opening.join(5)


def _has_browser() -> bool:
    """A browser must not use up a link that a script reads, nor may a text browser where there is no display."""
    has_display = sys.platform in ("win32", "darwin") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return bool(os.environ.get("BROWSER")) or (has_display and is_terminal(sys.stdout))
