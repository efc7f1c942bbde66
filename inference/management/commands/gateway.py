import os
import socket
from typing import Any

import uvloop
from django.core.management.base import BaseCommand, CommandError, CommandParser

from inference.gateway.server import serve


class Command(BaseCommand):
    help = "Run a gateway in front of the services. Several may run at once."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8701)
        parser.add_argument(
            "--grace", type=float, default=30, help="Seconds for requests to end in, once told to stop."
        )

    def handle(self, *args: Any, host: str, port: int, grace: float, **options: Any) -> None:
        try:
            uvloop.run(serve(host, port, grace))
        except OSError as error:
            # The resolver numbers its errors apart from the system's.
            why = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise CommandError(f"Cannot listen on {host}:{port}: {why}.") from None
