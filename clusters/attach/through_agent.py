"""The way into a rank through its cluster's shell. One agent carries all streams, so Slurm sees one step."""

import asyncio
import inspect
import itertools
import json
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from clusters.attach import agent
from clusters.attach.base import Attachment, CannotAttach, Stream, Terminal
from clusters.attach.rank_scripts import RankScripts
from clusters.attach.ready_line import AfterReadyLine
from clusters.errors import ClusterError
from clusters.shells.base import Shell
from clusters.shells.framing import Call, Channel
from clusters.shells.quoting import join
from clusters.workdir import Workdir
from jcs_common.formats.streams import Kind

_START_TIMEOUT = 45
# The agent's source comes on standard input, so that nothing is installed.
_LOADER = "import json, sys; source, job = json.loads(sys.stdin.readline()); exec(source); main(job)"
_LOST = "The connection to the job's node was lost."


class AgentAttachment(Attachment):
    def __init__(
        self,
        shell: Shell,
        workdir: Workdir,
        key: str,
        rank: int,
        runtime: str = "",
        on_node: str = 'exec "$@"',
        elsewhere: str = "The job has ended.",
    ) -> None:
        """`on_node` is shell that runs its arguments on the rank's node. `elsewhere` is said if it is not there."""
        self._shell, self._scripts = shell, RankScripts(workdir, key, rank, runtime)
        start = ["sh", "-c", self._scripts.calling("start_agent"), "jcs", _LOADER, elsewhere]
        self._start = f"{workdir.enter()}set -- {join(start)}\n{on_node}"
        self._streams: dict[int, _Stream] = {}
        self._numbers = itertools.count(1)
        self._writer = ThreadPoolExecutor(1, "attachment")
        self._channel: Channel | None = None
        self._why_closed = _LOST

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._opened, self._has_ended = self._loop.create_future(), asyncio.Event()
        threading.Thread(target=self._converse, daemon=True).start()
        try:
            await asyncio.wait_for(asyncio.shield(self._opened), _START_TIMEOUT)
        except BaseException as error:
            self._opened.cancel()
            self._shell.interrupt()
            if isinstance(error, TimeoutError):
                raise CannotAttach(f"The job's node did not answer within {_START_TIMEOUT} s.") from None
            raise
        self._ping()

    def run(self, command: Sequence[str], terminal: Terminal | None = None) -> AbstractAsyncContextManager[Stream]:
        size = terminal and f"{terminal.rows} {terminal.columns}"
        return self._stream({"command": list(command), "terminal": size, "env": self._scripts.variables(terminal)})

    @asynccontextmanager
    async def connect(self, port: int) -> AsyncIterator[Stream]:
        async with AsyncExitStack() as streams:
            try:
                stream = await streams.enter_async_context(self._stream({"port": port}))
            except CannotAttach:
                if self._scripts.runtime not in ("docker", "podman"):
                    raise
                # A rootless engine's "host" network is not the node's, so the port is looked for in the container.
                relay = self.run(["sh", "-c", self._scripts.calling("relay"), "jcs", str(port)])
                stream = await AfterReadyLine.of(await streams.enter_async_context(relay))
            yield stream

    async def close(self) -> None:
        if self._channel and not self.is_closed:
            self.is_closed = True
            self._writer.submit(self._channel.end_input)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_ended.wait(), 3)
        self._shell.interrupt()

    @asynccontextmanager
    async def _stream(self, request: dict[str, Any]) -> AsyncIterator[Stream]:
        if self.is_closed:
            raise CannotAttach(self._why_closed)
        number = next(self._numbers)
        stream = self._streams[number] = _Stream(lambda kind, data: self._send(kind, number, data))
        try:
            self._send(agent.OPEN, number, json.dumps(request).encode())
            await stream.receive()
            yield stream
        finally:
            del self._streams[number]
            self._send(agent.CLOSE, number)

    def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        """Queue a message. The streams' windows bound what waits, and the reader notices a broken channel."""
        if self._channel and not self.is_closed:
            self._writer.submit(self._channel.write, agent.HEAD.pack(kind, number, len(data)) + data)

    def _ping(self) -> None:
        if not self.is_closed:
            self._send(agent.PING, 0)
            self._loop.call_later(agent.PING_EVERY, self._ping)

    def _converse(self) -> None:
        """The reading thread."""
        error: Exception = CannotAttach(_LOST)
        try:
            with self._shell.converse(self._start, None) as call:
                self._start_agent(call)
                self._channel = call.channel
                self._loop.call_soon_threadsafe(self._on_open)
                self._read(call.channel)
                call.channel.kill()  # Frees the writer, whose lock the channel needs to close.
        except Exception as caught:
            error = caught
        with suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(self._on_end, error)

    def _start_agent(self, call: Call) -> None:
        job = {"enter": self._scripts.entering()} | {name: self._scripts.calling(name) for name in ("end", "listener")}
        with suppress(BrokenPipeError):
            call.channel.write(json.dumps([inspect.getsource(agent), job]).encode() + b"\n")
        # A site's prolog may print something first.
        while not (line := call.readline()).endswith(agent.READY):
            if not line:
                raise CannotAttach(_LOST)

    def _read(self, channel: Channel) -> None:
        buffer = bytearray()
        while more := channel.read():
            buffer += more
            messages = []
            while len(buffer) >= agent.HEAD.size:
                kind, number, size = agent.HEAD.unpack_from(buffer)
                if kind > agent.PING or size > agent.WINDOW:  # The shell's own last line.
                    more = b""
                if not more or len(buffer) < (end := agent.HEAD.size + size):
                    break
                messages.append((kind, number, bytes(memoryview(buffer)[agent.HEAD.size : end])))
                del buffer[:end]
            if messages:
                self._loop.call_soon_threadsafe(self._deliver, messages)
            if not more:
                return

    def _deliver(self, messages: list[tuple[int, int, bytes]]) -> None:
        for kind, number, data in messages:
            if not number:
                self._why_closed = data.decode(errors="replace")
            elif (stream := self._streams.get(number)) and not stream.take(kind, data):
                self._shell.interrupt()

    def _on_open(self) -> None:
        if not self._opened.done():
            self._opened.set_result(None)

    def _on_end(self, error: Exception) -> None:
        self.is_closed = True
        self._has_ended.set()
        self._writer.shutdown(wait=False, cancel_futures=True)
        if not self._opened.done():
            self._opened.set_exception(CannotAttach(str(error)) if isinstance(error, ClusterError) else error)
        for stream in self._streams.values():
            stream.take(Kind.FAILED, self._why_closed.encode())


class _Stream(Stream):
    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self._send = send
        self._inbox: asyncio.Queue[tuple[Kind, bytes]] = asyncio.Queue()
        self._credit, self._has_credit = agent.WINDOW, asyncio.Event()
        self._waiting = self._unacknowledged = 0

    def take(self, kind: int, data: bytes) -> bool:
        """False if the agent breaks the rules. It runs as the job's user, who must not fill the gateway's memory."""
        if kind == agent.CREDIT and data.isdigit():
            self._credit = min(self._credit + int(data[:10]), agent.WINDOW)
            self._has_credit.set()
        elif kind <= Kind.FAILED:
            self._waiting += len(data) + agent.OVERHEAD
            self._inbox.put_nowait((Kind(kind), data))
        return self._waiting <= 4 * agent.WINDOW

    async def send(self, kind: Kind, data: bytes = b"") -> None:
        if kind == Kind.INPUT:
            while self._credit <= 0:
                self._has_credit.clear()
                await self._has_credit.wait()
            self._credit -= len(data)
        self._send(kind, data)

    async def receive(self) -> tuple[Kind, bytes]:
        kind, data = await self._inbox.get()
        self._waiting -= len(data) + agent.OVERHEAD
        if kind == Kind.FAILED:
            raise CannotAttach(data.decode(errors="replace"))
        self._unacknowledged += len(data) + agent.OVERHEAD
        if self._unacknowledged >= agent.WINDOW // 4:
            self._send(agent.CREDIT, b"%d" % self._unacknowledged)
            self._unacknowledged = 0
        return kind, data
