import os
import signal
from collections.abc import Iterable
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from jcs_common.memory import share_freed_memory, spare_loaded_code
from jcs_project.up.children import SUPERVISED, die_with_parent

# granian's worker would outlive a killed master, and keep the port.
if os.environ.get(SUPERVISED):
    die_with_parent(signal.SIGKILL)

share_freed_memory()
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "jcs_project.settings")
_django = get_wsgi_application()
get_resolver().check()  # Loads the views now, not in the first request.
spare_loaded_code()


class _Input:
    """Stands in for the server's, which has a buffer of megabytes.

    A request is freed only by the collector of cycles, which may come a hundred uploads later.
    """

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def read(self, size: int = -1) -> Any:
        return self.stream.read() if size < 0 else self.stream.read(size)

    def readline(self, size: int = -1) -> Any:
        return self.stream.readline(size)


def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    body = environ["wsgi.input"] = _Input(environ["wsgi.input"])
    try:
        return _django(environ, start_response)
    finally:
        body.stream = None
