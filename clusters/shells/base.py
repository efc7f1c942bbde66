import os
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property

from clusters.errors import Busy, ClusterError, Unavailable
from clusters.shells.framing import Call, Channel
from clusters.shells.tunnel import Tunnel
from jcs_common.formats.archives import Readable, chunks_of

CALL_TIMEOUT = 30
ENDLESS = 1e9  # The timeout that `open` is given for a session.
_BUSY_PAUSE = 0.2


class Shell(ABC):
    """Each call raises `Unavailable`, `ScriptFailed`, or `OutcomeUnknown` once `timeout` seconds have passed."""

    # Whether a script outlives its killed channel, and so needs a timeout of its own.
    is_remote = True
    _is_interrupted = False

    @abstractmethod
    def open(self, program: str, timeout: float) -> AbstractContextManager[Channel]:
        """Start `sh -c PROGRAM`. In single quotes, the program reads the same to every login shell."""

    def refusal(self, errors: str) -> ClusterError:
        """What it means when a channel ends, with these errors, before its program has started."""
        return Unavailable(errors or "The connection was closed.")

    def run(self, script: str, timeout: float = CALL_TIMEOUT) -> bytes:
        """Run a script of any length, which never shows in a process list."""
        # sh reads up to the closing brace before it runs anything, so half a script does nothing.
        return self.feed("exec sh -s", [os.fsencode(f"{{\n{script}\n}} </dev/null; exit\n")], timeout)

    def feed(self, script: str, chunks: Iterable[bytes], timeout: float) -> bytes:
        """Run a short script with `chunks` as its input, and return its output."""
        with ThreadPoolExecutor(1) as reader, self.converse(script, timeout) as call:
            output = reader.submit(lambda: b"".join(chunks_of(call)))
            try:
                # A script that stops reading has failed, and says why at the end of its output.
                with suppress(BrokenPipeError):
                    for chunk in chunks:
                        call.channel.write(chunk)
            finally:
                call.channel.end_input()
                output.exception()  # Wait, so that a script whose input was cut short can clean up.
            return output.result()

    @contextmanager
    def stream(self, script: str, timeout: float) -> Iterator[Readable]:
        """Run a short script and read its output as it comes. Leaving the block checks how it ended."""
        with self.converse(script, timeout) as call:
            call.channel.end_input()
            yield call
            for _ in chunks_of(call):
                pass

    @contextmanager
    def converse(self, script: str, timeout: float | None) -> Iterator[Call]:
        """Run a short script, to write to its channel and read its lines by turns.

        A script without a timeout must end by itself when its input does.
        """
        if self.is_remote and timeout:
            limit = f'! command -v timeout >/dev/null || set -- timeout {timeout + 5:.0f} "$@"'
            script = f'set -- sh -c {shlex.quote(script)}; {limit}; exec "$@"'
        deadline = time.monotonic() + (timeout or CALL_TIMEOUT)
        timeout = timeout or ENDLESS
        while True:
            call = Call(timeout)
            with self.open(call.program, timeout) as channel, call.over(channel), self._tracking(channel):
                if call.start(script):
                    yield call
                    return
                refusal = self.refusal(call.errors())
            if not isinstance(refusal, Busy) or time.monotonic() > deadline:
                raise refusal
            time.sleep(_BUSY_PAUSE)

    def tunnel(self, host: str, port: int) -> Tunnel:
        """A tunnel to an address, as the shell's host sees it."""
        raise Unavailable("This cluster is no longer reached over SSH.")

    def interrupt(self) -> None:
        """From any thread: make this object's calls fail, those in flight and all later ones."""
        self._is_interrupted = True
        for channel in self._channels.copy():
            channel.kill()

    @cached_property
    def _channels(self) -> set[Channel]:
        return set()

    @contextmanager
    def _tracking(self, channel: Channel) -> Iterator[None]:
        self._channels.add(channel)
        try:
            if self._is_interrupted:
                raise Unavailable("The call was interrupted.")
            yield
        finally:
            self._channels.discard(channel)
