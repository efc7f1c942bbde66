import asyncio


def keep_tail(transport: asyncio.BaseTransport | None) -> None:
    """Keep a TLS connection from losing its last bytes.

    If the peer closes while reading is paused, uvloop drops what it has not yet decrypted. With these limits it reads
    nothing more, and so sees no end, while it holds any.
    """
    if set_limits := getattr(transport, "set_read_buffer_limits", None):
        set_limits(high=1, low=0)
