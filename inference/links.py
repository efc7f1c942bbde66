"""HTTP connections to one instance, for the gateway and for health checks."""

import asyncio
import os
import socket
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from clusters.reach import Endpoint, Way
from clusters.shells.tunnel import Tunnel

_CONNECT_TIMEOUT = 5
_LONGEST_HEADER = 1 << 16
# Shorter than servers keep theirs, so that no request goes out on a connection just as it is closed.
_KEPT_IDLE = {Way.DIRECT: 1, Way.TUNNEL: 1, Way.POD_PROXY: 30}
# After one of these, nothing of the request has been sent.
NO_CONNECTION = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


def why_no_connection(error: BaseException | None) -> str:
    """Other errors than the system's may quote a header or a proxy's password."""
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    words = str(cause) if isinstance(cause, OSError) else ""
    if isinstance(cause, ConnectionError) and cause.errno:
        words = os.strerror(cause.errno)
    return f"No connection: {words or type(error).__name__}."


class _TunnelConnector(aiohttp.BaseConnector):
    def __init__(self, tunnel: Tunnel, **options: Any) -> None:
        super().__init__(**options)
        self._tunnel = tunnel

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        loop = asyncio.get_running_loop()
        try:
            connection, control = await asyncio.to_thread(self._tunnel.connect, _CONNECT_TIMEOUT)
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from None
        loop.add_reader(control, _release, control)
        return (await loop.create_unix_connection(self._factory, sock=connection))[1]


def _release(control: socket.socket) -> None:
    asyncio.get_running_loop().remove_reader(control)
    control.close()


class Link:
    def __init__(self, endpoint: Endpoint, way: Way) -> None:
        self.endpoint, self.way, self.in_flight = endpoint, way, 0
        pooling: dict[str, Any] = {"limit": 0, "keepalive_timeout": _KEPT_IDLE[way]}
        self.session = aiohttp.ClientSession(
            connector=_TunnelConnector(endpoint.tunnel, **pooling)
            if endpoint.tunnel
            else aiohttp.TCPConnector(ssl=endpoint.tls or True, **pooling),
            headers=endpoint.headers,
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            proxy=endpoint.proxy,
            max_field_size=_LONGEST_HEADER,
        )

    async def request(self, method: str, target: str, **options: Any) -> aiohttp.ClientResponse:
        """`target` is a path and a query, already encoded."""
        url, name = URL(self.endpoint.url + target, encoded=True), self.endpoint.server_name
        return await self.session.request(method, url, allow_redirects=False, server_hostname=name, **options)
