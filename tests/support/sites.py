"""Visitors of apps and services that need no browser."""

import shlex
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import requests
from websockets.sync.client import connect

from tests.support.waiting import eventually

WEB_APP = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("web_app.py"))])


class Visitor:
    """Follows a link. It connects to the loopback itself, since only browsers resolve names under `localhost`."""

    def __init__(self, link, port=None):
        url = urlsplit(link["url"])
        self.host, self.port, self.origin, self.cookie = url.netloc, port or url.port, f"http://{url.netloc}", ""
        self.entry = self.get(f"{url.path}?{url.query}")
        self.cookie = self.entry.headers.get("Set-Cookie", "").partition(";")[0]

    def get(self, path="/", method="GET", headers=None, **options):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Host": self.host, "Cookie": self.cookie} | (headers or {})
            url = f"http://127.0.0.1:{self.port}{path}"
            return session.request(method, url, headers=headers, allow_redirects=False, timeout=60, **options)

    def until(self, status, text=""):
        eventually(
            lambda: (answer := self.get()).status_code == status and text in answer.text,
            explain=lambda: self.get().text,
        )
        return self

    def websocket(self, origin=None):
        sock = socket.create_connection(("127.0.0.1", self.port))
        headers = {"Cookie": self.cookie}
        return connect(f"ws://{self.host}/socket", sock=sock, origin=origin or self.origin, additional_headers=headers)
