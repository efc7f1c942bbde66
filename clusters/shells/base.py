import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager

from jcs_common.archives import Readable

# A script exits with this (EX_UNAVAILABLE) to say that the cluster cannot be used just now.
UNAVAILABLE = 69
CALL_TIMEOUT = 30


class Shell(ABC):
    """Each method raises `Unavailable`, `ScriptFailed`, or `OutcomeUnknown` once `timeout` seconds have passed."""

    @abstractmethod
    def feed(self, script: str, chunks: Iterable[bytes], timeout: float) -> bytes:
        """Run a short script with `chunks` as its input, and return its output."""

    @abstractmethod
    def stream(self, script: str, timeout: float) -> AbstractContextManager[Readable]:
        """Run a short script and read its output as it comes. Leaving the block checks how it ended."""

    def run(self, script: str, timeout: float = CALL_TIMEOUT) -> bytes:
        """Run a script of any length, which never shows in a process list."""
        # sh reads up to the closing brace before it runs anything, so half a script does nothing.
        return self.feed("exec sh -s", [os.fsencode(f"{{\n{script}\n}} </dev/null\n")], timeout)
