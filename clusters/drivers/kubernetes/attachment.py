"""The way into a pod: a `pods/exec` WebSocket for each stream. The image needs no Python."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import aiohttp

from clusters.attach.base import Attachment, CannotAttach, Stream, Terminal
from clusters.attach.rank_scripts import RankScripts
from clusters.attach.ready_line import AfterReadyLine
from clusters.drivers.base import Ref
from clusters.drivers.kubernetes.channel import CLOSE, ERRORS, INPUT, OUTPUT, PROTOCOL, RESIZE, STATUS
from clusters.drivers.kubernetes.login import log_in
from clusters.drivers.kubernetes.template import CONTAINER, dig
from clusters.shells.framing import as_one_line
from clusters.shells.quoting import join
from jcs_common.formats.streams import Kind
from jcs_common.runtime.tls import keep_tail

if TYPE_CHECKING:
    from clusters.drivers.kubernetes.driver import KubernetesDriver

_TIMEOUT = 20
_PING_EVERY = 15
_ENDED = "The job has ended."
_LOST = "The job has ended, or the connection to its pod was lost."
# The script comes on standard input, because Kubernetes logs a command and limits its length.
_READ_SCRIPT = ["sh", "-c", 'IFS= read -r script && eval "$(printf %b "$script")"']


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*arguments, **options)
        keep_tail(connection.transport)
        return connection


class PodAttachment(Attachment):
    def __init__(self, driver: "KubernetesDriver", ref: Ref, rank: int) -> None:
        self._driver, self._ref, self._rank = driver, ref, rank
        self._scripts = RankScripts(driver.workdir, ref.key, rank)

    async def open(self) -> None:
        self._pod = await asyncio.to_thread(self._find_pod)
        self._http = aiohttp.ClientSession(connector=_Connector(limit=0))

    async def close(self) -> None:
        self.is_closed = True
        await self._http.close()

    @asynccontextmanager
    async def run(self, command: Sequence[str], terminal: Terminal | None = None) -> AsyncIterator[Stream]:
        """Kubernetes leaves a command running when its connection ends. So a second one guards it."""
        variables = self._scripts.variables(terminal)
        exports = f"export {join(f'{name}={value}' for name, value in variables.items())}"
        start = f"{exports}\nset -- {join(command)}\n{self._scripts.calling('become')}"
        guard = f"set -- {variables['JCS_SESSION']} {join([start])}\n{self._scripts.calling('guard')}"
        async with (
            self._script(guard) as guarding,
            self._exec(["sh", guarding.line.decode()], has_terminal=bool(terminal)) as stream,
        ):
            if terminal:
                await stream.send(Kind.RESIZE, b"%d %d" % (terminal.rows, terminal.columns))
            yield stream

    def connect(self, port: int) -> AbstractAsyncContextManager[Stream]:
        return self._script(f"set -- {port:d}\n{self._scripts.calling('relay')}")

    @asynccontextmanager
    async def _script(self, script: str) -> AsyncIterator[AfterReadyLine]:
        async with self._exec(_READ_SCRIPT) as stream:
            await stream.send(Kind.INPUT, as_one_line(script))
            yield await AfterReadyLine.of(stream)

    @asynccontextmanager
    async def _exec(self, command: list[str], *, has_terminal: bool = False) -> AsyncIterator["_PodStream"]:
        login = await asyncio.to_thread(log_in, self._driver.options)
        url = f"{login.server.rstrip('/')}/api/v1/namespaces/{login.namespace}/pods/{self._pod}/exec"
        streams = ("stdin", "stdout", "tty" if has_terminal else "stderr")
        query = [("container", CONTAINER), *(("command", each) for each in command), *((s, "true") for s in streams)]
        options: dict[str, Any] = {"headers": login.headers, "ssl": login.tls, "server_hostname": login.server_name}
        try:
            async with asyncio.timeout(_TIMEOUT):
                socket = await self._http.ws_connect(
                    url,
                    params=query,
                    protocols=[PROTOCOL],
                    proxy=login.proxy,
                    timeout=aiohttp.ClientWSTimeout(ws_close=0.5),
                    **options,
                )
        except aiohttp.WSServerHandshakeError as error:
            if error.status in (401, 403):
                raise CannotAttach(
                    "Kubernetes refuses JCS's account. Its Role needs create and get on pods/exec."
                ) from None
            raise CannotAttach(
                _ENDED if error.status in (400, 404, 500) else f"Kubernetes answered {error.status}."
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            raise CannotAttach(f"Kubernetes does not answer ({type(error).__name__}).") from None
        pinging = asyncio.create_task(_ping(socket))
        try:
            yield _PodStream(socket)
        finally:
            pinging.cancel()
            with suppress(TimeoutError):  # A command that does not read keeps the last message from being sent.
                await asyncio.wait_for(socket.close(), 1)

    def _find_pod(self) -> str:
        for pod in self._driver.namespace.look([self._ref])[self._ref.key].pods:
            if pod.rank == self._rank and pod.is_running:
                return pod.name
        raise CannotAttach(_ENDED)


class _PodStream(Stream):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def send(self, kind: Kind, data: bytes = b"") -> None:
        if kind == Kind.RESIZE:
            rows, columns = map(int, data.split())
            message = bytes([RESIZE]) + json.dumps({"Height": rows, "Width": columns}).encode()
        else:
            message = bytes([INPUT]) + data if kind == Kind.INPUT else bytes([CLOSE, INPUT])
        with suppress(ConnectionError):
            await self._socket.send_bytes(message)

    async def receive(self) -> tuple[Kind, bytes]:
        while (message := await self._socket.receive()).type == aiohttp.WSMsgType.BINARY:
            if not (data := message.data[1:]):
                continue
            if message.data[0] == STATUS:
                return Kind.EXIT, _exit_code(json.loads(data))
            if message.data[0] in (OUTPUT, ERRORS):
                return Kind.OUTPUT if message.data[0] == OUTPUT else Kind.ERRORS, data
        raise CannotAttach(_LOST)


def _exit_code(status: dict[str, Any]) -> bytes:
    if status.get("status") == "Success":
        return b"0"
    for cause in dig(status, "details", "causes") or []:
        if cause.get("reason") == "ExitCode":
            return str(cause["message"]).encode()
    raise CannotAttach(f"Kubernetes could not run it: {status.get('message')}")


async def _ping(socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(_PING_EVERY)
            await socket.ping()
