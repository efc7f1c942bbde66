"""Commands that reach into a running job."""

import io
import os
import re
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from jcs_client import BadInput, Client, JcsError, windows
from jcs_client.cli import ssh, terminal
from jcs_client.cli.common import Project, connect, group, note, plain
from jcs_client.cli.progress import showing
from jcs_client.cli.tasks import JobName
from jcs_client.tasks import Ref
from jcs_client.transport import is_temporary
from jcs_common.formats.streams import PIECE

if TYPE_CHECKING:
    from jcs_client.sessions import Session

app = group("")
Rank = Annotated[int, typer.Option(min=0, help="Which of its nodes.")]
_WATCHED_EVERY = 3
_SIZE_CHECKED_EVERY = 0.1


@app.command("exec")
def exec_(
    job: JobName,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND…]", help="Default: a shell.")] = None,
    rank: Rank = 0,
    project: Project = None,
) -> None:
    """Run a command in a running job: on its node, in its container and folder, with its variables and devices."""
    raise typer.Exit(run_in(connect(project), job, command or [], rank))


def run_in(client: Client, job: Ref, command: list[str], rank: int = 0) -> int:
    """Run a command on this process's own streams or terminal, and return its exit code."""
    if not terminal.is_there():
        with client.session(job, "exec", rank=rank, command=command) as session:
            return _through_streams(session)
    size = terminal.size()
    with (
        client.session(job, "exec", rank=rank, command=command, terminal=(*size, terminal.name())) as session,
        terminal.raw(),
    ):
        screen = _Screen(session, size)
        threading.Thread(target=screen.watch, daemon=True).start()
        session.feed_from(screen.keys())
        return session.relay(*[partial(_write, sys.stdout)] * 2)


def _through_streams(session: "Session") -> int:
    session.feed_from(_input())
    return session.relay(partial(_write, sys.stdout), partial(_write, sys.stderr))


def _input() -> Iterator[bytes]:
    # Unbuffered, because Python cannot exit while a thread waits in a buffered read.
    raw: Any = sys.stdin.buffer.raw if sys.stdin else io.BytesIO()  # type: ignore[union-attr]
    with suppress(OSError):
        while (data := raw.read(PIECE)) != b"":
            if data is None:  # The caller has made the stream non-blocking, as rsync does.
                select.select([raw], [], [])
            else:
                yield data


def _write(stream: TextIO | None, data: bytes) -> None:
    if not stream:
        return
    raw: Any = getattr(stream.buffer, "raw", stream.buffer)
    left = memoryview(data)
    try:
        stream.flush()
        while left:
            if (written := raw.write(left)) is None:
                select.select([], [raw], [])
            left = left[written or 0 :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JcsError(f"Cannot write the command's output: {error.strerror}.") from None


class _Screen:
    """Tells the job of the terminal's size. It looks rather than waits, since Windows has no signal for that."""

    def __init__(self, session: "Session", size: tuple[int, int]) -> None:
        self._session, self._size, self._lock = session, size, threading.Lock()

    def keys(self) -> Iterator[bytes]:
        for keys in _input():
            self._check()
            yield keys

    def watch(self) -> None:
        with suppress(OSError):
            while True:
                time.sleep(_SIZE_CHECKED_EVERY)
                self._check()

    def _check(self) -> None:
        with self._lock:
            if (size := terminal.size()) != self._size:
                self._size = size
                self._session.resize(*size)


@app.command()
def cp(
    source: Annotated[str, typer.Argument(help="A local path, or TASK[/JOB]:PATH.")],
    target: Annotated[str, typer.Argument(help="The other of the two. A folder gets the copy inside it.")],
    rank: Rank = 0,
    project: Project = None,
) -> None:
    """Copy a file or a folder out of a running job, or into it. PATH starts at the job's working folder."""
    there, back = _in_job(source), _in_job(target)
    if bool(there) == bool(back):
        raise BadInput("Exactly one of the two must be in a job, like train:runs. Write a local a:b as ./a:b.")
    with showing(client := connect(project)):
        if there:
            client.copy_from(*there, target, rank=rank, on_changed=_warn_of_change)
        elif back:
            client.copy_to(back[0], source, back[1], rank=rank, on_changed=_warn_of_change)


def _warn_of_change(file: os.PathLike[str]) -> None:
    note(f"Warning: {plain(file)} changed while it was copied. The copy may mix old and new content.")


def _in_job(argument: str) -> tuple[str, str] | None:
    job, colon, path = argument.partition(":")
    is_drive = windows.IS_HOST and re.match(r"[A-Za-z]:[\\/]", argument)
    is_local = not (job and colon) or job.startswith((".", "/", "~", os.sep)) or job.count("/") > 1 or is_drive
    return None if is_local else (job, path or ".")


@app.command()
def forward(
    job: JobName,
    ports: Annotated[str, typer.Argument(metavar="[LOCAL:]PORT", help="LOCAL is PORT by default, and 0 is any.")],
    rank: Rank = 0,
    project: Project = None,
) -> None:
    """Lead a port of this machine to one on which a running job listens, until Ctrl-C or the job's end."""
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", ports)
    if not found or not 0 < (port := int(found[2])) < 1 << 16 or (local := int(found[1] or port)) >= 1 << 16:
        raise BadInput(f"{ports!r} is not a port. Write it like 6006, or 8080:6006.")
    client = connect(project)
    watched = client.job(job)
    with client.forward(watched, port, local, rank=rank, on_error=lambda error: note(plain(error))) as local:
        print(f"http://127.0.0.1:{local}", flush=True)
        note(f"This leads to the job's port {port}. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            while _still_runs(client, watched):
                time.sleep(_WATCHED_EVERY)
            raise JcsError("The job has stopped running.")


def _still_runs(client: Client, job: dict[str, Any]) -> bool:
    try:
        now = client.job(job)
    except JcsError as error:
        if is_temporary(error):
            return True
        raise
    return now["state"] in ("running", "stopping") and len(now["attempts"]) == len(job["attempts"])


@app.command("ssh-config")
def ssh_config(job: JobName, rank: Rank = 0, project: Project = None) -> None:
    """Print the lines for ~/.ssh/config with which ssh, rsync and VS Code reach a running job."""
    print(ssh.config_for(connect(project), job, rank), end="")


@app.command("ssh-proxy")
def ssh_proxy(job: JobName, rank: Rank = 0, project: Project = None) -> None:
    """Serve one SSH connection from inside a running job. It is the ProxyCommand of `jcs ssh-config`."""
    with connect(project).session(job, "ssh", rank=rank, key=ssh.public_key()) as session:
        raise typer.Exit(_through_streams(session))
