"""HTTP connections to one instance, for the gateway and for health checks."""

import asyncio
import os
import socket
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Any, Self

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from clusters.endpoints import Endpoint, Way
from clusters.shells.tunnel import Tunnel
from inference.flow import QUEUE_LIMIT, BoundedReads
from jcs_common.runtime.tls import keep_tail

_CONNECT_TIMEOUT = 5
_LONGEST_HEADER = 1 << 16
# Seconds to keep an idle connection. Shorter than servers' timeouts, so that no request goes out on a connection just
# as the server closes it.
_KEPT_IDLE = {Way.DIRECT: 1, Way.TUNNEL: 1, Way.POD_PROXY: 30}
_CONNECTING = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT)
_DIALLING = aiohttp.ClientTimeout(connect=60)  # It starts programs on a node that may be busy.
_SENT_AT_ONCE = 1 << 15
SWITCHING = 101
_WHOLE = (bytes, bytearray)
Content = bytes | bytearray | AsyncIterable[bytes]
Dial = Callable[[], Awaitable[socket.socket]]
BROKEN = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, ConnectionError)


class NeverSent(Exception):
    """Nothing of the request has reached the instance."""


def why_no_connection(error: Exception) -> str:
    """Describe a failed connection.

    Only an OS error's text is shown: other errors may quote a header or a proxy's password.
    """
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


class _DialConnector(aiohttp.BaseConnector):
    def __init__(self, dial: Dial, **options: Any) -> None:
        super().__init__(**options)
        self._dial = dial

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        return (await asyncio.get_running_loop().create_unix_connection(self._factory, sock=await self._dial()))[1]


def _release(control: socket.socket) -> None:
    asyncio.get_running_loop().remove_reader(control)
    control.close()


class _InstanceConnection(BoundedReads):
    inner: ResponseHandler

    def is_in_body(self) -> bool:
        """False if the instance has sent extra responses, which no request asked for."""
        handler = self.inner
        body = handler._payload
        return handler.upgraded or (body is not None and not body.is_eof() and len(handler) <= 2)


def _bound_reads(protocol: ResponseHandler) -> None:
    if transport := protocol.transport:
        if isinstance(reads := transport.get_protocol(), _InstanceConnection):
            reads.head_size = 0
        else:
            transport.set_protocol(_InstanceConnection(protocol))


class Answer:
    """An instance's response.

    Leaving its `with` block frees the connection for reuse, if both bodies were transferred whole.
    """

    def __init__(self, connection: Connection) -> None:
        assert connection.protocol is not None
        self._connection, self.protocol = connection, connection.protocol
        self._sending: asyncio.Task[bool] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        sending = self._sending
        if error_type is None and (sending is None or (sending.done() and sending.result())):
            self._connection.release()
        else:
            transport = self.protocol.transport
            if transport and transport.get_write_buffer_size():
                transport.abort()  # close() would keep unsent data for as long as the instance does not read.
            self._connection.close()
        if sending:
            sending.cancel()

    async def ask(self, line: str, headers: CIMultiDict[str], body: Content) -> None:
        protocol, is_head, may_switch = self.protocol, line.startswith("HEAD "), "Upgrade" in headers
        if may_switch:
            protocol.force_close()  # After an Upgrade a proxy may pass raw bytes, whatever the response.
        protocol.set_response_params(
            skip_payload=is_head,
            read_until_eof=True,
            auto_decompress=False,
            read_bufsize=QUEUE_LIMIT,
            max_field_size=_LONGEST_HEADER,
        )
        writer = StreamWriter(protocol, asyncio.get_running_loop())
        if isinstance(body, _WHOLE):
            if body:
                headers["Content-Length"] = str(len(body))
        elif "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
            writer.enable_chunking()
        await writer.write_headers(line, headers)
        if isinstance(body, _WHOLE) and len(body) <= _SENT_AT_ONCE:
            await writer.write_eof(bytes(body))
        else:  # Send in the background, because the response may begin before the body has ended.
            self._sending = asyncio.create_task(_send(writer, body, protocol))
        head, self.content = await protocol.read()
        while head.code < 200 and not (may_switch and head.code == SWITCHING):
            head, self.content = await protocol.read()
        self.status, self.reason, self.headers = head.code, head.reason, head.headers
        length = "" if is_head or head.chunked else head.headers.get("Content-Length", "")
        self.size = int(length) if length.isdecimal() else None


async def _send(writer: StreamWriter, body: Content, protocol: ResponseHandler) -> bool:
    """Send a request's body, and return whether all of it was sent."""
    try:
        if not isinstance(body, _WHOLE):
            writer.send_headers()
            async for chunk in body:
                await writer.write(chunk)
        else:
            await writer.write(body)
        await writer.write_eof()
    except Exception:
        # Close rather than abort: if the instance closed first, its response can still be read.
        if protocol.transport:
            protocol.transport.close()
        return False
    return True


class Link:
    """A pool of connections to one instance.

    It avoids aiohttp's ClientSession, which doubles the cost of a request and repeats a failed GET.
    """

    def __init__(self, endpoint: Endpoint, way: Way, *, bounds_reads: bool = False, dial: Dial | None = None) -> None:
        """All links that have `bounds_reads` must be on one event loop. `dial` makes the connections, if given."""
        self.way, self.in_flight, self._bounds_reads = way, 0, bounds_reads
        pooling: dict[str, Any] = {"limit": 0, "keepalive_timeout": _KEPT_IDLE[way]}
        self._connector: aiohttp.BaseConnector
        if dial:
            self._connector = _DialConnector(dial, **pooling)
        elif endpoint.tunnel:
            self._connector = _TunnelConnector(endpoint.tunnel, **pooling)
        else:
            self._connector = aiohttp.TCPConnector(ssl=endpoint.tls or True, **pooling)
        self._connecting = _DIALLING if dial else _CONNECTING
        url, proxy = URL(endpoint.url, encoded=True), URL(endpoint.proxy) if endpoint.proxy else None
        loop = asyncio.get_running_loop()
        self._destination = aiohttp.ClientRequest(
            "GET", url, loop=loop, proxy=proxy, server_hostname=endpoint.server_name
        )
        self._prefix = endpoint.url if proxy and url.scheme == "http" else url.raw_path.rstrip("/")
        self.host = url.raw_authority
        self._headers = {"Host": self.host, **endpoint.headers}

    async def request(self, method: str, target: str, headers: Mapping[str, str], body: Content = b"") -> Answer:
        """`target` is a path and a query, already encoded. It raises `NeverSent`, or one of `BROKEN`."""
        try:
            answer = Answer(await self._connector.connect(self._destination, [], self._connecting))
        except (aiohttp.ClientError, OSError) as error:
            raise NeverSent(why_no_connection(error)) from None
        keep_tail(answer.protocol.transport)
        if self._bounds_reads:
            _bound_reads(answer.protocol)
        (sent := CIMultiDict(self._headers)).extend(headers)
        if body and self.way == Way.POD_PROXY and "Upgrade" not in sent:
            # Without `Expect`, the API server may close the body while its proxy still reads it, which cuts off the
            # response: golang/go#40747. `Connection` keeps the header from the instance.
            sent.update({"Expect": "100-continue", "Connection": "Expect"})
        try:
            await answer.ask(f"{method} {self._prefix}{target} HTTP/1.1", sent, body)
        except BaseException as error:
            answer.__exit__(type(error))
            raise
        return answer

    async def close(self) -> None:
        await self._connector.close()
