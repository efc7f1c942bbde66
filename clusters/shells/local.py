import os
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, cast

from clusters.errors import OutcomeUnknown, ScriptFailed, Unavailable
from clusters.shells.base import UNAVAILABLE, Shell
from jcs_common.archives import Readable, chunks_of

# All that scripts, and so jobs, inherit from the server.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_ERRORS_KEPT = 1000


class LocalShell(Shell):
    def feed(self, script: str, chunks: Iterable[bytes], timeout: float) -> bytes:
        with _Script(script, timeout) as running:
            output = running.readers.submit(running.stdout.read)
            try:
                # A script that stops reading has failed, and says why when it is checked.
                with suppress(BrokenPipeError), running.stdin:
                    for chunk in chunks:
                        running.stdin.write(chunk)
            finally:
                output.result()  # With its input cut short, the script gets to tidy up.
            running.check()
            return output.result()

    @contextmanager
    def stream(self, script: str, timeout: float) -> Iterator[Readable]:
        with _Script(script, timeout) as running:
            running.stdin.close()
            output = _CheckedOutput(running)
            yield output
            for _ in chunks_of(output):
                pass


class _Script:
    def __init__(self, script: str, timeout: float) -> None:
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: os.environ[name] for name in INHERITED if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"Could not start a shell: {error}") from error
        self.stdin = cast(IO[bytes], self._process.stdin)
        self.stdout = cast(IO[bytes], self._process.stdout)
        self.readers = ThreadPoolExecutor(2)
        self._errors = self.readers.submit(self._read_errors)
        self._timeout = timeout
        self._timed_out = False
        self._timer = threading.Timer(timeout, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def __enter__(self) -> "_Script":
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._kill()
        self.readers.shutdown()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def check(self) -> None:
        status = self._process.wait()
        if self._timed_out:
            raise OutcomeUnknown(f"No answer within {self._timeout:.0f} s.")
        if status:
            message = self._errors.result() or f"A script exited with {status}."
            raise Unavailable(message) if status == UNAVAILABLE else ScriptFailed(message)

    def _read_errors(self) -> str:
        errors = cast(IO[bytes], self._process.stderr)
        first = errors.read(_ERRORS_KEPT)
        for _ in chunks_of(errors):
            pass
        return first.decode(errors="replace").strip()

    def _expire(self) -> None:
        self._timed_out = True
        self._kill()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


class _CheckedOutput:
    """Raises the script's own error at the end of its output, before a reader can blame the data."""

    def __init__(self, script: _Script) -> None:
        self._script = script

    def read(self, size: int, /) -> bytes:
        data = self._script.stdout.read(size)
        if len(data) < size:
            self._script.check()
        return data
