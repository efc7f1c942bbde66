import time

PATIENCE = 60


def eventually(condition, *, timeout=PATIENCE, explain=lambda: ""):
    """The first true value of `condition`. The timeout only ends a test that would hang."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still false after {timeout} s. {explain()}")
        time.sleep(0.02)
    return value
