"""A site is an app or a service as a browser sees it. Each has a host name of its own, under JCS_APPS_DOMAIN."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.conf import settings

_HOST = re.compile(r"(?:service|([a-z][a-z0-9-]{0,31})-)([1-9][0-9]{0,17})\.([^:]+)(?::[0-9]+)?")


@dataclass(frozen=True)
class Site:
    id: int  # Of the job, or of the service.
    app: str = ""  # Empty for a service.

    @classmethod
    def at(cls, host: str) -> "Site | None":
        """The site that a Host header names, in lower case."""
        if not (found := _HOST.fullmatch(host)) or found[3] != settings.JCS_APPS_DOMAIN:
            return None
        is_shared_address = host.partition(":")[0] == urlsplit(settings.JCS_GATEWAY_URL).hostname
        return None if is_shared_address else cls(int(found[2]), found[1] or "")

    @property
    def label(self) -> str:
        return f"{self.app}-{self.id}" if self.app else f"service{self.id}"

    @property
    def origin(self) -> str:
        """With the gateway's scheme and port. Names under `localhost` never lead to a proxy, only to the gateway."""
        scheme, port = "http", settings.JCS_GATEWAY_PORT
        gateway = urlsplit(settings.JCS_GATEWAY_URL)
        is_local = (gateway.scheme, gateway.hostname) in (("http", "localhost"), ("http", "127.0.0.1"))
        if gateway.scheme and (is_local or settings.JCS_APPS_DOMAIN != "localhost"):
            scheme, port = gateway.scheme, gateway.port or 0
        is_default = port in (0, 443 if scheme == "https" else 80)
        return f"{scheme}://{self.label}.{settings.JCS_APPS_DOMAIN}{'' if is_default else f':{port}'}"
