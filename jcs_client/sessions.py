"""One command in a running job, or one connection to its port: a WebSocket to the gateway."""

import json
import logging
import os
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from jcs_client.base import Object
from jcs_client.errors import ApiError, JcsError, Unreachable
from jcs_client.transport import CONNECT_TIMEOUT, LOOPBACK, Transport
from jcs_common.formats.streams import PIECE, WINDOW, Kind

_QUIET = logging.Logger(__name__, logging.CRITICAL)  # The library would print a lost connection's traceback.
Sink = Callable[[bytes], object]


class _Connection(ClientConnection):
    recv_bufsize = 4 * PIECE


class Session:
    """One thread receives while others send. Input waits for credit, which only arrives while some thread receives."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._credit, self._changed, self._is_over = WINDOW, threading.Condition(), False
        self._input_error: BaseException | None = None
        self.exit_code: int | None = None

    def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` once the session is over."""
        for start in range(0, len(data), PIECE):
            piece = data[start : start + PIECE]
            with self._changed:
                self._changed.wait_for(lambda: self._credit > 0 or self._is_over)
                self._credit -= len(piece)
            self._send(Kind.INPUT, piece)

    def resize(self, rows: int, columns: int) -> None:
        self._send(Kind.RESIZE, b"%d %d" % (rows, columns))

    def feed_from(self, pieces: Iterable[bytes]) -> None:
        """Send the input in the background. If `pieces` raises, the session fails with that error."""

        def run() -> None:
            try:
                for piece in pieces:
                    self.write(piece)
                self._send(Kind.END_INPUT)
            except BrokenPipeError:
                pass
            except BaseException as error:
                self._input_error = error
                self._socket.close()

        threading.Thread(target=run, daemon=True).start()

    def output(self, errors: Sink) -> Iterator[bytes]:
        """The standard output. At its end, `exit_code` is set."""
        while self.exit_code is None:
            kind, data = self.receive()
            if kind == Kind.OUTPUT:
                yield data
            elif kind == Kind.ERRORS:
                errors(data)

    def relay(self, output: Sink, errors: Sink) -> int:
        """Pass the output on until the command ends, and return its exit code."""
        for piece in self.output(errors):
            output(piece)
        assert self.exit_code is not None
        return self.exit_code

    def receive(self) -> tuple[int, bytes]:
        try:
            message = self._socket.recv(decode=False)
        except ConnectionClosed:
            raise self._input_error or Unreachable("The connection to JCS was lost. The job goes on.") from None
        kind, data = message[0], message[1:]
        if kind == Kind.FAILED:
            raise JcsError(data.decode(errors="replace"))
        if kind == Kind.EXIT:
            self.exit_code = int(data) if data.isdigit() else 1
        elif kind == Kind.CREDIT:
            with self._changed:
                self._credit += int(data)
                self._changed.notify_all()
        return kind, data

    def close(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        self._socket.close()

    def _send(self, kind: Kind, data: bytes = b"") -> None:
        try:
            self._socket.send(bytes([kind]) + data)
        except (ConnectionClosed, TimeoutError):
            raise BrokenPipeError from None


@contextmanager
def opened(http: Transport, ticket: Object, **opening: Any) -> Iterator[Session]:
    """`ticket` is the answer of jobs/ID/sessions/."""
    with _connect(http, ticket["url"]) as socket:
        session = Session(socket)
        try:
            with suppress(ConnectionClosed):  # The gateway has refused, and its next message says why.
                socket.send(json.dumps({"ticket": ticket["ticket"], **opening}))
            session.receive()
            yield session
        finally:
            session.close()


def _connect(http: Transport, url: str) -> ClientConnection:
    # The token, the proxy and the certificates are those of the API's own requests.
    request = http.session.prepare_request(requests.Request("GET", f"http{url.removeprefix('ws')}"))
    found = http.session.merge_environment_settings(request.url, {}, None, None, None)
    is_near = urlsplit(url).hostname in LOOPBACK
    headers = {name: str(request.headers[name]) for name in ("Authorization", "JCS-Act-As") if name in request.headers}
    try:
        return connect(
            url,
            additional_headers=headers,
            user_agent_header=str(request.headers["User-Agent"]),
            ssl=_tls(found["verify"]) if url.startswith("wss:") else None,
            proxy=None if is_near else requests.utils.select_proxy(str(request.url), found["proxies"]),
            open_timeout=2 * CONNECT_TIMEOUT,
            close_timeout=0.5,
            # A ping keeps a quiet session open. Its answer may wait behind output that is not being read.
            ping_timeout=None,
            compression=None,
            max_size=2 * WINDOW,
            max_queue=8,
            logger=_QUIET,
            create_connection=_Connection,
        )
    except InvalidStatus as error:
        status, body = error.response.status_code, bytes(error.response.body)
        with suppress(ValueError, LookupError, TypeError):
            raise ApiError(json.loads(body)["errors"][0]["detail"], status) from None
        raise ApiError(f"The gateway at {url} answered {status}. Does a proxy drop WebSockets?", status) from None
    except (OSError, WebSocketException) as error:
        raise Unreachable(f"Cannot reach the gateway at {url}: {getattr(error, 'strerror', None) or error}.") from None


def _tls(verify: object) -> ssl.SSLContext:
    trusted = verify if isinstance(verify, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH
    is_folder = os.path.isdir(trusted)
    return ssl.create_default_context(cafile=None if is_folder else trusted, capath=trusted if is_folder else None)
