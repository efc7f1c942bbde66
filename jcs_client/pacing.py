import time

from jcs_client.errors import WaitTimeout


class Pace:
    """Polls quickly at first, then once a second."""

    def __init__(self, timeout: float | None = None) -> None:
        self._began = time.monotonic()
        self._timeout = timeout

    def rest(self, status: str = "") -> None:
        elapsed = time.monotonic() - self._began
        if self._timeout is not None and elapsed >= self._timeout:
            raise WaitTimeout(f"Gave up waiting after {self._timeout:g} s. {status}")
        time.sleep(min(max(elapsed / 10, 0.03), 1))
