"""`jcs exec`, `cp` and `forward`: one WebSocket for each command or connection."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any

import msgspec
from aiohttp import WSMsgType, web
from django.conf import settings

from clusters.attach.base import CannotAttach, Stream, Terminal
from clusters.errors import ClusterError
from gateway import websockets
from gateway.access import access_of
from gateway.attachments import Attachments
from gateway.table import Table
from gateway.tickets import Ticket
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.errors import Forbidden, Invalid, UserError
from jcs_common.formats.streams import PIECE, WINDOW, Kind

PATH = "/sessions"
_FIRST_MESSAGE_WITHIN = 10
_CHECKED_EVERY = 1
_PING_EVERY = 20
_MOST_WAITING = 10_000  # Messages. Small pieces of input are joined.
_SIZE = re.compile(rb"[0-9]{1,4} [0-9]{1,4}")
_Length = Annotated[int, msgspec.Meta(ge=0, le=9999)]


class _Opening(msgspec.Struct):
    """The client's first message."""

    ticket: str
    terminal: tuple[_Length, _Length, Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._+-]{1,64}\Z")]] | None = None
    check: bool = False  # For a port: only look whether the job listens there.


class Sessions:
    def __init__(self, table: Table, attachments: Attachments) -> None:
        self._table, self._attachments = table, attachments
        self._of_user: Counter[int] = Counter()
        self._must_end = asyncio.Event()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        user = (await self._table.afresh(partial(access_of, self._table, request))).user
        if not websockets.is_handshake(request):
            raise Invalid("This route takes only WebSockets.")
        socket = web.WebSocketResponse(max_msg_size=2 * PIECE, compress=False, timeout=2)
        await socket.prepare(request)
        with suppress(ConnectionError):
            try:
                with self._counting(user):
                    await self._serve(request, socket)
                    await self._see_off(socket)
            except (ClusterError, UserError) as error:
                await _send(socket, Kind.FAILED, str(error).encode())
            except DATABASE_DOWN:
                await _send(socket, Kind.FAILED, b"JCS cannot reach its database. Try again.")
        await socket.close()
        return socket

    async def close(self) -> None:
        """Tell each client why its session ends."""
        self._must_end.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._of_user.total():
                    await asyncio.sleep(0.02)
                await asyncio.sleep(0.02)

    @contextmanager
    def _counting(self, user: int) -> Iterator[None]:
        if self._of_user[user] >= (limit := settings.JCS_LIMITS.sessions):
            raise CannotAttach(f"You have {limit:,} connections into jobs open, which is the limit: JCS_MAX_SESSIONS.")
        self._of_user[user] += 1
        try:
            yield
        finally:
            self._of_user[user] -= 1

    async def _serve(self, request: web.BaseRequest, socket: web.WebSocketResponse) -> None:
        try:
            opening = msgspec.json.decode(await socket.receive_str(timeout=_FIRST_MESSAGE_WITHIN), type=_Opening)
        except (TimeoutError, TypeError, msgspec.DecodeError) as error:
            raise Invalid(f"A session starts with its ticket, as JSON. {error}".strip()) from None
        ticket = Ticket.read(opening.ticket)
        await self._table.afresh(partial(self._check, request, ticket))
        terminal, port = opening.terminal and Terminal(*opening.terminal), None if opening.check else ticket.port
        async with (
            self._attachments.to(ticket.attempt, ticket.rank) as attachment,
            attachment.connect(port) if port else attachment.run(ticket.command, terminal) as stream,
        ):
            await _send(socket, Kind.OPENED)
            upward = _Upward(socket, stream)
            parts = upward.read(), upward.pass_on(), _downward(stream, socket), self._watch(request, ticket)
            await _first_of(*parts, _ping(socket))

    async def _see_off(self, socket: web.WebSocketResponse) -> None:
        """Let the client close first. Otherwise its next ping would reset a connection with unread output."""
        await _first_of(_ignore(socket), _ping(socket), self._must_end.wait())

    async def _watch(self, request: web.BaseRequest, ticket: Ticket) -> None:
        """A session must not outlive its token, or its user's role."""
        while not self._must_end.is_set():
            self._check(request, ticket)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._must_end.wait(), _CHECKED_EVERY)
        raise CannotAttach("JCS is stopping, so the session has ended. The job goes on.")

    def _check(self, request: web.BaseRequest, ticket: Ticket) -> None:
        with suppress(UserError):
            access = access_of(self._table, request)
            if access.user == ticket.user and ticket.project in access.member_of:
                return
        raise Forbidden(f"This token may not get into the jobs of the project {ticket.project!r}.")


async def _first_of(*parts: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(each) for each in parts]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


async def _ignore(socket: web.WebSocketResponse) -> None:
    async for _ in socket:
        pass


async def _send(socket: web.WebSocketResponse, kind: Kind, data: bytes = b"") -> None:
    await socket.send_bytes(bytes([kind]) + data)


class _Upward:
    """The client's input. The socket is always read, so that a client which leaves is noticed at once."""

    def __init__(self, socket: web.WebSocketResponse, stream: Stream) -> None:
        self._socket, self._stream = socket, stream
        self._queue: deque[tuple[Kind, bytearray]] = deque()
        self._has_more = asyncio.Event()
        self._waiting = 0

    async def read(self) -> None:
        async for message in self._socket:
            content = message.data if message.type == WSMsgType.BINARY and message.data else b"?"
            kind, data = content[0], content[1:]
            if not (kind in (Kind.INPUT, Kind.END_INPUT) or (kind == Kind.RESIZE and _SIZE.fullmatch(data))):
                raise Invalid("A session takes only input, its end, and a terminal's size.")
            self._waiting += len(data)
            if self._waiting > WINDOW + PIECE or len(self._queue) > _MOST_WAITING:
                raise Invalid("The client has sent more input than it had credit for.")
            if (
                self._queue
                and self._queue[-1][0] == kind == Kind.INPUT
                and len(self._queue[-1][1]) + len(data) <= PIECE
            ):
                self._queue[-1][1].extend(data)
            else:
                self._queue.append((Kind(kind), bytearray(data)))
            self._has_more.set()

    async def pass_on(self) -> None:
        owed = 0
        while True:
            while not self._queue:
                self._has_more.clear()
                await self._has_more.wait()
            kind, data = self._queue.popleft()
            await self._stream.send(kind, bytes(data))
            self._waiting -= len(data)
            owed += len(data) if kind == Kind.INPUT else 0
            if owed >= WINDOW // 4:
                await _send(self._socket, Kind.CREDIT, b"%d" % owed)
                owed = 0


async def _downward(stream: Stream, socket: web.WebSocketResponse) -> None:
    kind = Kind.OPENED
    while kind != Kind.EXIT:
        kind, data = await stream.receive()
        await _send(socket, kind, data)


async def _ping(socket: web.WebSocketResponse) -> None:
    """Keeps proxies from closing a quiet session, and makes TCP notice a client that has vanished.

    No pong is awaited: a client whose output waits for a pager does not read.
    """
    while True:
        await asyncio.sleep(_PING_EVERY)
        await socket.ping()
