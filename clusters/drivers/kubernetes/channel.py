"""The streams of a program in a pod, over the websocket of `pods/exec`."""

import base64
import json
import secrets
import select
import socket
import ssl
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Self

from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping

from clusters.drivers.kubernetes.api import TIMEOUT, Api
from clusters.drivers.kubernetes.template import CONTAINER
from clusters.errors import Unavailable
from clusters.shells.framing import Channel

# Earlier versions cannot close standard input.
PROTOCOL = "v5.channel.k8s.io"
# The first byte of a message names its stream.
INPUT, OUTPUT, ERRORS, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255
_PIECE = 1 << 16
_ERRORS_KEPT = 1 << 16
_EXIT_PATIENCE = 2
# Kubelets and load balancers drop a connection that is silent for long.
_PING_AFTER = 15


class ExecChannel(Channel):
    """TLS forbids a read and a write at once, so the socket never blocks, and each use of it holds a lock."""

    def __init__(self, api: Api, pod: str, command: list[str]) -> None:
        query = {"container": CONTAINER, "command": command, "stdin": "true", "stdout": "true", "stderr": "true"}
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
            "Sec-WebSocket-Protocol": PROTOCOL,
        }
        self._response = api.send("GET", f"pods/{pod}/exec", stream=True, params=query, headers=headers)
        try:
            if self._response.headers.get("Sec-WebSocket-Protocol") != PROTOCOL:
                raise ValueError("no upgrade")
            stream = self._response.extensions["network_stream"]
            early = stream.read(1 << 20, TIMEOUT)  # Data may have arrived with the headers.
        except Exception:
            self._response.close()
            raise Unavailable("Could not open a websocket to the helper pod. Does a proxy stand in the way?") from None
        self._socket: socket.socket = stream.get_extra_info("socket")
        self._socket.setblocking(False)
        self._protocol = Connection(ConnectionType.CLIENT, trailing_data=early)
        self._lock = threading.Lock()
        self._unsent: deque[bytes] = deque()
        self._stream: int | None = None  # The stream of the message being received.
        self._errors, self._status = bytearray(), bytearray()
        self._is_closed = self._input_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with self._lock:
            self._response.close()

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            self._send(bytes([INPUT]) + data[start : start + _PIECE])

    def end_input(self) -> None:
        if not self._input_ended:
            self._input_ended = True
            with suppress(BrokenPipeError):
                self._send(bytes([CLOSE, INPUT]))

    def read(self) -> bytes:
        while not (output := self._take_output()) and not self._is_closed:
            if not self._receive() and not self._wait(select.POLLIN, _PING_AFTER):
                with self._lock:
                    self._queue(Ping())
        return output

    def errors(self) -> bytes:
        """Standard error, which may arrive after the last output.

        If the program could not be started, the status stream's message is returned instead.
        """
        deadline = time.monotonic() + _EXIT_PATIENCE
        while not self._is_closed and (left := deadline - time.monotonic()) > 0:
            if not self._receive():
                self._wait(select.POLLIN, left)
            self._take_output()
        self.kill()  # A node may neither read leftover input nor hang up, which would block a writer for ever.
        with suppress(ValueError, KeyError):
            if not self._errors:
                return str(json.loads(self._status)["message"]).encode()
        return bytes(self._errors)

    def kill(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath TLS, which another thread may be using.

    def _send(self, message: bytes) -> None:
        with self._lock:
            is_well = self._queue(BytesMessage(message))
        while is_well and self._unsent:
            self._wait(select.POLLOUT, 1)
            with self._lock:
                is_well = self._flush()
        if not is_well:
            raise BrokenPipeError

    def _queue(self, event: Event) -> bool:
        if not self._is_closed:
            self._unsent.append(self._protocol.send(event))
        return self._flush()

    def _flush(self) -> bool:
        """Sends what the socket takes. False if it is broken, though there may still be output to read."""
        try:
            while self._unsent and not self._is_closed:
                sent = self._socket.send(self._unsent[0])
                self._unsent[0] = self._unsent[0][sent:]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError:
            return False
        return not self._is_closed

    def _receive(self) -> bool:
        """False if nothing has arrived."""
        with self._lock:
            try:
                data = self._socket.recv(_PIECE)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return False
            except OSError:
                data = b""
            if data:
                self._protocol.receive_data(data)
            else:
                self.kill()
        return True

    def _take_output(self) -> bytes:
        output = bytearray()
        with self._lock:
            for event in self._protocol.events():
                if isinstance(event, CloseConnection):
                    self.kill()
                elif isinstance(event, Ping):
                    self._queue(event.response())
                elif isinstance(event, BytesMessage):
                    data = event.data
                    if self._stream is None and data:
                        self._stream, data = data[0], data[1:]
                    if self._stream == OUTPUT:
                        output += data
                    elif self._stream in (ERRORS, STATUS):
                        kept = self._errors if self._stream == ERRORS else self._status
                        kept += data[: _ERRORS_KEPT - len(kept)]
                    if event.message_finished:
                        self._stream = None
        return bytes(output)

    def _wait(self, event: int, timeout: float) -> bool:
        if self._is_closed:
            return True
        poll = select.poll()
        poll.register(self._socket, event)
        return bool(poll.poll(timeout * 1000))
