"""A port of this machine that leads to one of a job's."""

import socket
import socketserver
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from jcs_client import windows
from jcs_client.errors import JcsError
from jcs_common.formats.streams import PIECE

if TYPE_CHECKING:
    from jcs_client.sessions import Session


class Forwarder(socketserver.ThreadingTCPServer):
    allow_reuse_address = not windows.IS_HOST  # There it would take a port that is in use.
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, port: int, open_session: Callable[[], AbstractContextManager["Session"]], tell: Callable[[JcsError], None]
    ) -> None:
        super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)
        self._open_session, self._tell = open_session, tell
        self._connections: set[socket.socket] = set()

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        try:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._open_session() as session:
                session.feed_from(iter(partial(request.recv, PIECE), b""))
                session.relay(request.sendall, len)
        except JcsError as error:
            self._tell(error)
        except OSError:
            pass  # The local program has hung up.
        finally:
            self._connections.discard(request)
            _hang_up(request)

    def server_close(self) -> None:
        super().server_close()
        for connection in self._connections.copy():
            _hang_up(connection)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
