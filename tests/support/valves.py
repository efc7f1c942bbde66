"""Ways to hold a real transfer in its middle. Once shut, a valve lets `allowance` bytes through, and no more."""

import shlex
import shutil
import socket
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import eventually

_BULK = 4096
_TAR = """#!/bin/sh
valve={folder}
[ -e "$valve/shut" ] || exec {tar} "$@"
hold() {{ head -c "$(cat "$valve/shut")"; : >"$valve/reached"; while [ -e "$valve/shut" ]; do sleep 0.05; done; cat; }}
case $1 in
    -x*) hold | {tar} "$@" ;;
    *) {tar} "$@" | hold ;;
esac
"""


class TarValve:
    """Around tar, for a local cluster that has `folder` first in its PATH."""

    def __init__(self, folder: Path):
        self.folder = folder
        folder.mkdir()
        (folder / "tar").write_text(_TAR.format(folder=shlex.quote(str(folder)), tar=shutil.which("tar")))
        (folder / "tar").chmod(0o755)

    def shut(self, allowance):
        (self.folder / "reached").unlink(missing_ok=True)
        (self.folder / "shut").write_text(str(allowance))

    def await_hold(self):
        eventually((self.folder / "reached").exists)

    def open(self):
        (self.folder / "shut").unlink(missing_ok=True)

    close = open


class TcpValve:
    """In front of a port on loopback. `passed` counts both directions. Short messages are never held."""

    def __init__(self, port):
        self._target, self._listener = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.port, self.passed = self._listener.getsockname()[1], 0
        self._limit, self._changed = float("inf"), threading.Condition()
        threading.Thread(target=self._accept, daemon=True).start()

    def shut(self, allowance):
        self._limit = self.passed + allowance

    def await_hold(self):
        eventually(lambda: self.passed >= self._limit)

    def open(self):
        with self._changed:
            self._limit = float("inf")
            self._changed.notify_all()

    def close(self):
        self.open()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            back = threading.Thread(target=self._pump, args=[far, near], daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                with self._changed:
                    self._changed.wait_for(lambda: len(data) < _BULK or self.passed < self._limit)
                    self.passed += len(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
