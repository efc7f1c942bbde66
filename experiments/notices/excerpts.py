"""The end of a log, as people can read it outside a terminal. Pure."""

from jcs_common.formats.escapes import without_escapes

MOST_LINES, LONGEST_LINE = 20, 500


def without_terminal_codes(text: str) -> str:
    """Of a line that a progress bar has drawn many times, only the last drawing is kept."""
    return "\n".join(line.rstrip().rpartition("\r")[2] for line in without_escapes(text).split("\n"))


def last_lines(text: str) -> list[str]:
    lines = text.strip("\n").split("\n")[-MOST_LINES:] if text.strip() else []
    return [shortened(line, LONGEST_LINE) for line in lines]


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
