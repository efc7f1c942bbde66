import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from requests.auth import HTTPBasicAuth

from jcs_client import credentials, taskfiles
from jcs_client.accounts import AccountCalls
from jcs_client.base import Object
from jcs_client.errors import local_errors
from jcs_client.events import EventCalls
from jcs_client.services import ServiceCalls
from jcs_client.tasks import TaskCalls, located
from jcs_client.transport import Transport, route
from jcs_common import documents


class Client(TaskCalls, ServiceCalls, AccountCalls, EventCalls):
    """Every call returns the API's own objects, as dicts, and raises only `JcsError`."""

    @classmethod
    def login(cls, url: str, *, token: str | None = None, user: str = "", password: str = "") -> "Client":
        """Check a token, or get one with a password, and save it for later clients."""
        url = credentials.normalise_url(url)
        if not token:
            by_password = Transport(url, HTTPBasicAuth(user.encode(), password.encode()), timeout=30)
            token = by_password.json("POST", "tokens/", json={"name": f"login from {socket.gethostname()}"})["token"]
        client = cls(url, token)
        client.info()
        credentials.save(url, str(token).strip())
        return client

    @staticmethod
    def logout() -> None:
        """Forget what `login` saved. The token stays valid until it is revoked."""
        credentials.forget()

    def apply(self, *definitions: Mapping[str, Any] | str | os.PathLike[str]) -> list[Object]:
        """Create or replace definitions, given as mappings or files. The mappings, and each file, go in whole.

        A service's inputs that are paths are uploaded first.
        """
        mappings = [taskfiles.to_json(dict(each)) for each in definitions if isinstance(each, Mapping)]
        files = [each for each in definitions if not isinstance(each, Mapping)]
        bodies = [(taskfiles.read_file(each, self._limits), Path(each).parent) for each in files]
        if mappings:
            bodies.append((b"[" + b",".join(mappings) + b"]", Path()))
        return [row for body, base in bodies for row in self._apply(body, base)]

    def _apply(self, body: bytes, base: Path) -> list[Object]:
        with local_errors():
            found = [item for each in documents.load_all(body, self._limits) for item in each.items()]
        paths = [(each, list(taskfiles.path_inputs(each.data, base))) for each in found if _is_service(each.data)]
        for document, sources in paths:
            with located(document):
                self._upload(document.data, sources, self._scan(sources))
        if any(sources for _, sources in paths):
            body = taskfiles.to_json([each.data for each in found])
        options: Object = {"params": {"project": self.project}, "headers": {"Content-Type": "application/yaml"}}
        return list(self._http.json("POST", "apply/", data=body, **options))

    def clusters(self) -> list[Object]:
        return self._list("clusters/")

    def cluster(self, name: str) -> Object:
        return self._call("GET", route("clusters", name))

    def check_cluster(self, name: str) -> Object:
        return self._call("POST", route("clusters", name, "check"), repeatable=True)

    def update_cluster(self, name: str, **fields: Any) -> Object:
        """Change only these fields, as in `update_cluster("hpc", status="draining")`."""
        return self._call("PATCH", route("clusters", name), json=fields, repeatable=True)

    def delete_cluster(self, name: str) -> None:
        self._call("DELETE", route("clusters", name))

    def queues(self) -> list[Object]:
        return self._list("queues/")

    def update_queue(self, name: str, **fields: Any) -> Object:
        return self._call("PATCH", route("queues", name), json=fields, repeatable=True)

    def flavours(self) -> list[Object]:
        return self._list("flavours/")

    def images(self) -> list[Object]:
        return self._list("images/")


def _is_service(data: Any) -> bool:
    return isinstance(data, dict) and str(data.get("kind")).strip().casefold() == "service"
