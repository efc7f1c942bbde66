import os
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Self, cast

from clusters.errors import Unavailable
from clusters.shells.framing import Channel
from jcs_common.formats.archives import chunks_of

_ERRORS_KEPT = 1 << 16
_PIPE_SIZE = 1 << 16  # A larger read gets no more, and has memory mapped for it each time.
_EXIT_PATIENCE = 0.5


class ProcessChannel(Channel):
    """A channel to a child process."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: str = "/") -> None:
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            raise Unavailable(f"Could not start {command[0]}: {error.strerror}.") from error
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._stdout = cast(IO[bytes], self._process.stdout)
        self._readable = select.poll()
        self._readable.register(self._stdout, select.POLLIN)
        self._is_killed = False
        self._reader = ThreadPoolExecutor(1)
        self._errors = self._reader.submit(self._read_errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.end_input()
        with suppress(TimeoutError):
            self._errors.exception(0 if error_type else _EXIT_PATIENCE)
        self.kill()
        self._stdout.close()
        self._process.wait()
        self._reader.shutdown(wait=False)

    def write(self, data: bytes) -> None:
        self._stdin.write(data)
        self._stdin.flush()

    def end_input(self) -> None:
        with suppress(BrokenPipeError):
            self._stdin.close()

    def read(self) -> bytes:
        # A shared ssh connection holds the pipe, and may go on holding it after our own process is killed.
        while not self._readable.poll(200):
            if self._is_killed:
                return b""
        return os.read(self._stdout.fileno(), _PIPE_SIZE)

    def errors(self) -> bytes:
        return self._errors.result()

    def kill(self) -> None:
        self._is_killed = True
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _read_errors(self) -> bytes:
        with cast(IO[bytes], self._process.stderr) as errors:
            first = errors.read(_ERRORS_KEPT)
            for _ in chunks_of(errors):
                pass
        return first
