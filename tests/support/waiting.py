import time

PATIENCE = 60
_SHORTEST_PAUSE = 0.02


def eventually(condition, *, timeout=PATIENCE, explain=lambda: "", longest_pause=0.25):
    """The first true value of `condition`. The timeout only ends a test that would hang.

    A look that asks a server or starts a process takes the processor from what is awaited. So the pause grows with the
    cost of a look, up to a tenth of the wait so far.
    """
    began = looked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        if now > began + timeout:
            raise AssertionError(f"Still false after {timeout} s. {explain()}")
        time.sleep(max(_SHORTEST_PAUSE, min(9 * (now - looked), (now - began) / 10, longest_pause)))
        looked = time.monotonic()
    return value
