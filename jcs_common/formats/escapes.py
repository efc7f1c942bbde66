"""What a program writes for a terminal and not for a reader."""

import re

# ECMA-48's control strings, control sequences and other escapes.
ESCAPE = r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[ -/]*[0-~]"
_CODE = re.compile(rf"{ESCAPE}|\x9b[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def without_escapes(text: str) -> str:
    """Also without control characters, except for tabs and line ends."""
    return _CODE.sub("", text)
