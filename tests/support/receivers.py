"""A real receiver of webhooks, on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook


class Receiver:
    """It is down until `start`, on a port that stays its own."""

    def __init__(self):
        self.calls, self.paths, self.answer = [], [], lambda event: (204, {})
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers = receiver.answer(json.loads(body))
                receiver.paths.append(self.path)
                receiver.calls.append((body, dict(self.headers), status))
                self.send_response(status)
                for name, value in {"Content-Length": "0", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server, self._thread = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False), None
        self._server.server_bind()
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks/jcs"

    def start(self):
        self._server.server_activate()
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()
        return self

    def close(self):
        if self._thread:
            self._server.shutdown()
        self._server.server_close()

    def events(self, secret):
        """Those that it accepted. Each is verified by the specification's own library."""
        return [Webhook(secret).verify(body, headers) for body, headers, status in list(self.calls) if status < 300]


@pytest.fixture
def new_receiver():
    made = []
    yield lambda: made.append(Receiver()) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def receiver(new_receiver):
    return new_receiver().start()


@pytest.fixture
def silent_url():
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=500) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/"
