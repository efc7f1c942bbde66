"""Calls that reach into a running job."""

import os
import posixpath
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jcs_client import copying
from jcs_client.base import Object
from jcs_client.errors import ApiError, BadInput, JcsError, local_errors
from jcs_client.progress import Progress
from jcs_client.tasks import Ref, TaskCalls
from jcs_client.transport import route

if TYPE_CHECKING:
    from jcs_client.sessions import Session


class InsideCalls(TaskCalls):
    def exec(
        self, job: Ref, command: str | Sequence[str], *, rank: int = 0, stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command in the job, and collect its output. Text runs in sh; a list is the exact argv."""
        words = ["sh", "-c", command] if isinstance(command, str) else list(command)
        output, errors = bytearray(), bytearray()
        with self.session(job, "exec", rank=rank, command=words) as session:
            session.feed_from([stdin])
            code = session.relay(output.extend, errors.extend)
        return subprocess.CompletedProcess(command, code, bytes(output), bytes(errors))

    def copy_from(
        self,
        job: Ref,
        path: str,
        target: str | os.PathLike[str],
        *,
        rank: int = 0,
        on_changed: copying.OnChanged = lambda _: None,
    ) -> Path:
        """Copy a file or a folder out of the job. Returns where it is: inside `target`, if that is a folder.

        `on_changed` gets each file that the job wrote to meanwhile.
        """
        with local_errors():
            is_folder_meant = os.fspath(target).endswith(("/", os.sep))
            place = copying.place_for(Path(target), posixpath.basename(path.rstrip("/")), is_folder_meant)
            with self.session(job, "download", rank=rank, path=path) as session:
                copying.download(session, place, self._count_copy, on_changed)
        return place

    def copy_to(
        self,
        job: Ref,
        source: str | os.PathLike[str],
        path: str = ".",
        *,
        rank: int = 0,
        on_changed: copying.OnChanged = lambda _: None,
    ) -> None:
        """Copy a file or a folder into the job: inside `path`, if that is a folder."""
        with local_errors():
            if not ((local := Path(source)).is_dir() or local.is_file()):
                raise BadInput(f"There is no file or folder {local}.")
            name = os.path.basename(os.fspath(source).rstrip("/" + os.sep))
            name = "." if name in ("", "..") else name
            with self.session(job, "upload", rank=rank, path=path, name=name) as session:
                copying.upload(session, local, self._count_copy, on_changed)

    @contextmanager
    def forward(
        self,
        job: Ref,
        port: int,
        local_port: int = 0,
        *,
        rank: int = 0,
        on_error: Callable[[JcsError], None] = lambda _: None,
    ) -> Iterator[int]:
        """Within the block, a port of 127.0.0.1 leads to the job's. Yields that port, which by default is any free one.

        `on_error` is told why a connection failed.
        """
        from jcs_client.forwarding import Forwarder

        open_session = partial(self._open, self._ticket(job, "forward", rank=rank, port=port))
        with open_session(check=True) as session:
            if session.relay(len, (errors := bytearray()).extend):
                raise JcsError(errors.decode(errors="replace").strip())
        try:
            forwarder = Forwarder(local_port, open_session, on_error)
        except OSError as error:
            raise BadInput(f"Cannot listen on the local port {local_port}: {error.strerror}.") from None
        with forwarder:
            threading.Thread(target=forwarder.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield forwarder.server_address[1]
            finally:
                forwarder.shutdown()

    def session(
        self, job: Ref, purpose: str, *, terminal: tuple[int, int, str] | None = None, **fields: Any
    ) -> AbstractContextManager["Session"]:
        """The streams themselves. `fields` are those of jobs/ID/sessions/, and `terminal` is rows, columns and TERM."""
        return self._open(self._ticket(job, purpose, **fields), terminal=terminal)

    def _ticket(self, job: Ref, purpose: str, **fields: Any) -> Object:
        path = route("jobs", self._job_id(job), "sessions")
        try:
            return self._call("POST", path, json={"purpose": purpose, **fields})
        except ApiError as error:
            if error.status == 404 and "sessions" not in self.info()["limits"]:
                raise JcsError(f"The server at {self.url} is too old to get into a job. Upgrade it.") from None
            raise

    def _open(self, ticket: Object, **opening: Any) -> AbstractContextManager["Session"]:
        from jcs_client import sessions  # Here, so that other commands start without the WebSocket library.

        return sessions.opened(self._http, ticket, **opening)

    def _count_copy(self, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(Progress("copying", total, done, done))
