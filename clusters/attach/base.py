"""A way into one rank of a running attempt. It runs commands there, and connects to the rank's ports."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from clusters.errors import ClusterError
from jcs_common.formats.streams import Kind


class CannotAttach(ClusterError):
    """The message tells the user why."""


class Terminal(NamedTuple):
    rows: int
    columns: int
    name: str = "xterm"  # For TERM.


class Stream(ABC):
    """One command or one connection. One task may send while another receives."""

    @abstractmethod
    async def send(self, kind: Kind, data: bytes = b"") -> None:
        """Send `INPUT`, `END_INPUT` or `RESIZE`. It waits while the other side does not read, and never raises."""

    @abstractmethod
    async def receive(self) -> tuple[Kind, bytes]:
        """The next `OUTPUT` or `ERRORS`, and last `EXIT`. Raises `CannotAttach` if the job or the way to it ends."""


class Attachment(ABC):
    """Leaving a stream's block ends all that the stream started. Entering it may raise `ClusterError`."""

    is_closed = False

    async def open(self) -> None:  # noqa: B027
        """Reach the rank, or raise `ClusterError`."""

    @abstractmethod
    def run(self, command: Sequence[str], terminal: Terminal | None = None) -> AbstractAsyncContextManager[Stream]:
        """Run a program in the job's container, folder and variables. Without one, a shell."""

    @abstractmethod
    def connect(self, port: int) -> AbstractAsyncContextManager[Stream]:
        """Connect to a port on which a process of the rank listens. `EXIT` says that the process has hung up."""

    async def close(self) -> None:
        self.is_closed = True
