"""The messages of a session with a running job. Each is one byte that gives its kind, and then its content."""

from enum import IntEnum

PIECE = 1 << 18  # The most that one message carries.
WINDOW = 1 << 22  # Bytes of input that a client may send ahead of `CREDIT`.


class Kind(IntEnum):
    INPUT = 0
    OUTPUT = 1
    ERRORS = 2
    EXIT = 3  # The exit code, in digits. Nothing follows it.
    RESIZE = 4  # ROWS COLUMNS
    END_INPUT = 5
    OPENED = 6
    FAILED = 7  # Why, for people. Nothing follows it.
    CREDIT = 8  # So many more bytes of input have been passed on, in digits.
