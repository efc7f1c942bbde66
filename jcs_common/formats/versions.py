"""How a client and a server tell each other their releases."""

import re

CLIENT_AGENT = "jcs-client/"  # A client's User-Agent is this, then its version.
SERVER_HEADER = "JCS-Version"


def release_of(version: str) -> tuple[int, ...]:
    """A version's leading numbers, for comparing. Empty if it has none."""
    match = re.match(r"([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?", version)
    return tuple(map(int, match.groups("0"))) if match else ()
