import ctypes
import gc
from contextlib import suppress

_M_ARENA_MAX = -8


def share_freed_memory() -> None:
    """glibc gives each thread a heap that keeps what it frees, so 32 threads would each hold on to a few blobs."""
    with suppress(AttributeError):  # Other C libraries have neither the habit nor the call.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def collect_rarely() -> None:
    """At Python's own pace, the garbage collector walks Django hundreds of times while it is being imported."""
    gc.set_threshold(20_000)


def spare_loaded_code() -> None:
    """Keep the garbage collector from walking all of Django, or a batch's rows, again and again during a step."""
    gc.collect()
    gc.freeze()
