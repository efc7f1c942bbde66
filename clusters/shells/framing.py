"""One script over a byte channel, between marks that set its output apart from banners and start-up files."""

import os
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clusters.errors import OutcomeUnknown, ScriptFailed, Unavailable

# A script exits with this (EX_UNAVAILABLE) to say that the cluster cannot be used just now.
UNAVAILABLE = 69
START_TIMEOUT = 20
_ERRORS_SHOWN = 1000


def as_one_line(script: str) -> bytes:
    """For a shell to `read -r`, and to restore with `printf %b`."""
    return os.fsencode(script).replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n"


class Channel(ABC):
    """The standard streams of a running program. One thread may read while another writes."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` once the program, or the connection, has gone."""

    @abstractmethod
    def end_input(self) -> None:
        """Never raises."""

    @abstractmethod
    def read(self) -> bytes:
        """Whatever output has arrived, waiting for some. Empty at its end, however it ended."""

    @abstractmethod
    def errors(self) -> bytes:
        """The start of what was written to standard error. Asked for once the output has ended."""

    @abstractmethod
    def kill(self) -> None:
        """Make every other method return. Any thread may call it."""


class Call:
    def __init__(self, timeout: float) -> None:
        mark = secrets.token_hex(16)
        # The script is sent only after the first mark has come back, so without that mark it has not run.
        self.program = (
            f'echo {mark}; echo {mark} >&2; IFS= read -r line && (eval "$(printf %b "$line")"); echo "{mark} $?"'
        )
        self._mark = mark.encode()
        self._timeout = timeout
        self._timed_out = False
        self._buffer = bytearray()
        self._status: int | None = None

    @contextmanager
    def over(self, channel: Channel) -> Iterator[None]:
        self.channel = channel
        with self._killing_after(self._timeout):
            yield

    def start(self, script: str) -> bool:
        """False if the channel ended before the script could be sent."""
        with self._killing_after(START_TIMEOUT):
            while (found := self._buffer.find(self._mark + b"\n")) < 0:
                del self._buffer[: -len(self._mark)]
                if not self._receive():
                    if self._timed_out:
                        raise Unavailable(f"No answer within {min(START_TIMEOUT, self._timeout):.0f} s.")
                    return False
        del self._buffer[: found + len(self._mark) + 1]
        with suppress(BrokenPipeError):
            self.channel.write(as_one_line(script))
        return True

    def read(self, size: int, /) -> bytes:
        """Raises the script's own error at the end of its output, before a reader can blame the data."""
        while self._status is None and len(self._buffer) < size + len(self._mark):
            self._read_on()
        return self._take(size)

    def readline(self) -> bytes:
        """Empty once the script has ended well."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0 and self._status is None:
            searched = len(self._buffer)
            self._read_on()
        return self._take(end + 1 if end >= 0 else len(self._buffer) + 1)

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        if len(data) < size and self._status:
            message = self.errors() or f"A script exited with {self._status}."
            raise Unavailable(message) if self._status == UNAVAILABLE else ScriptFailed(message)
        return data

    def errors(self) -> str:
        text = self.channel.errors().rpartition(self._mark + b"\n")[2]
        return text[:_ERRORS_SHOWN].decode(errors="replace").strip()

    def _read_on(self) -> None:
        searched = max(len(self._buffer) - len(self._mark), 0)
        self._receive_or_raise()
        if (end := self._buffer.find(self._mark, searched)) < 0:
            return
        while (newline := self._buffer.find(b"\n", end)) < 0:
            self._receive_or_raise()
        self._status = int(self._buffer[end + len(self._mark) : newline])
        del self._buffer[end:]

    def _receive(self) -> bool:
        self._buffer += (data := self.channel.read())
        return bool(data)

    def _receive_or_raise(self) -> None:
        if self._receive():
            return
        if self._timed_out:
            raise OutcomeUnknown(f"No answer within {self._timeout:.0f} s.")
        raise OutcomeUnknown(f"The connection was lost. {self.errors()}".strip())

    @contextmanager
    def _killing_after(self, seconds: float) -> Iterator[None]:
        def expire() -> None:
            self._timed_out = True
            self.channel.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
