"""Lends the user's terminal to a command in a job."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_WINDOWS_INPUT, _WINDOWS_OUTPUT = -10, -11
_RAW_INPUT, _ESCAPES_IN_OUTPUT = 0x200, 0x1 | 0x4 | 0x8


def is_there() -> bool:
    return bool(sys.stdin and sys.stdout) and sys.stdin.isatty() and sys.stdout.isatty()


def size() -> tuple[int, int]:
    """Rows and columns."""
    found = os.get_terminal_size(sys.stdout.fileno())
    found = found if all(found) else shutil.get_terminal_size()
    return min(found.lines, 9999), min(found.columns, 9999)


def name() -> str:
    """TERM. Few nodes know the names of newer terminals, which all speak xterm's language."""
    own = os.environ.get("TERM", "")
    is_common = re.fullmatch(r"(xterm|screen|tmux|rxvt)(-256color)?|vt[0-9]+|linux|dumb", own)
    return own if is_common else "xterm-256color"


@contextmanager
def raw() -> Iterator[None]:
    """Every key, Ctrl-C too, is read at once and as it is."""
    if sys.platform == "win32":
        import ctypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.GetStdHandle.restype = ctypes.c_void_p
        keys, screen = (ctypes.c_void_p(kernel.GetStdHandle(each)) for each in (_WINDOWS_INPUT, _WINDOWS_OUTPUT))
        saved = [(keys, ctypes.c_ulong()), (screen, ctypes.c_ulong())]
        for (handle, mode), wanted in zip(saved, (_RAW_INPUT, _ESCAPES_IN_OUTPUT), strict=True):
            kernel.GetConsoleMode(handle, ctypes.byref(mode))
            kernel.SetConsoleMode(handle, wanted)
        try:
            yield
        finally:
            for handle, mode in saved:
                kernel.SetConsoleMode(handle, mode)
    else:
        import termios
        import tty

        before = termios.tcgetattr(sys.stdin)
        tty.setraw(sys.stdin, termios.TCSADRAIN)  # The default would drop what was typed ahead.
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
