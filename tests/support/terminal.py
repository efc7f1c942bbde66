"""A program on a real terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, env, rows=24, columns=80):
        self._ours, self._theirs = pty.openpty()
        self.resize(rows, columns)
        self.modes_before, self.shown, self._read_to = self.modes, "", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=env | {"TERM": "xterm"}, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def modes(self):
        return termios.tcgetattr(self._ours)

    def resize(self, rows, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, pattern, timeout=60):
        """Waits until what is shown after the last match has the pattern."""
        deadline = time.monotonic() + timeout
        while not (found := re.compile(pattern).search(self.shown, self._read_to)):
            is_ready = select.select([self._ours], [], [], max(deadline - time.monotonic(), 0))[0]
            assert is_ready, f"{pattern!r} did not come: {self.shown!r}"
            self.shown += os.read(self._ours, 1 << 16).decode(errors="replace")
        self._read_to = found.end()
        return found

    def exit_code(self):
        return self.process.wait(60)
