"""Sockets that lead to a job's port through its attachment, so that a `Link` can use them like any other."""

import asyncio
import socket
from contextlib import suppress

from clusters.attach.base import Stream
from clusters.errors import ClusterError
from gateway.attachments import Attachments
from inference.flow import READ_SIZE
from jcs_common.formats.streams import Kind


class Dialler:
    def __init__(self, attachments: Attachments) -> None:
        self._attachments = attachments
        self._carriers: set[asyncio.Task[None]] = set()

    async def dial(self, attempt: int, port: int) -> socket.socket:
        """Raises `ClusterError` if the job has ended, or none of its processes listens there."""
        connected: asyncio.Future[socket.socket] = asyncio.get_running_loop().create_future()
        self._carriers.add(carrier := asyncio.create_task(self._carry(attempt, port, connected)))
        carrier.add_done_callback(self._carriers.discard)
        try:
            return await connected
        except asyncio.CancelledError:
            carrier.cancel()
            raise

    async def close(self) -> None:
        for carrier in self._carriers:
            carrier.cancel()
        await asyncio.gather(*self._carriers, return_exceptions=True)

    async def _carry(self, attempt: int, port: int, connected: asyncio.Future[socket.socket]) -> None:
        try:
            async with self._attachments.to(attempt) as attachment, attachment.connect(port) as stream:
                near, far = socket.socketpair()
                reader, writer = await asyncio.open_unix_connection(sock=near, limit=READ_SIZE)
                connected.set_result(far)
                await _pump(stream, reader, writer)
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)
            elif not connected.cancelled():
                raise


async def _pump(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def upward() -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2 * READ_SIZE):
                await stream.send(Kind.INPUT, data)

    async def downward() -> None:
        with suppress(ConnectionError, ClusterError):
            while (message := await stream.receive())[0] != Kind.EXIT and not writer.is_closing():
                if message[0] == Kind.OUTPUT:
                    writer.write(message[1])
                    await writer.drain()

    directions = [asyncio.create_task(upward()), asyncio.create_task(downward())]
    try:
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in directions:
            each.cancel()
        writer.close()
