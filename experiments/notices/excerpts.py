"""The end of a log, as people can read it outside a terminal. Pure."""

import re

MOST_LINES, LONGEST_LINE = 20, 500
# ECMA-48's control strings, control sequences and other escapes, then the control characters but \t, \n and \r.
_TERMINAL_CODE = re.compile(
    r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)


def without_terminal_codes(text: str) -> str:
    """Of a line that a progress bar has drawn many times, only the last drawing is kept."""
    return "\n".join(line.rstrip().rpartition("\r")[2] for line in _TERMINAL_CODE.sub("", text).split("\n"))


def last_lines(text: str) -> list[str]:
    lines = text.strip("\n").split("\n")[-MOST_LINES:] if text.strip() else []
    return [shortened(line, LONGEST_LINE) for line in lines]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
