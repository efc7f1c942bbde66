import os
import socket
from collections.abc import Mapping
from typing import Any

from requests.auth import HTTPBasicAuth

from jcs_client import credentials, taskfiles
from jcs_client.base import Object
from jcs_client.tasks import TaskCalls
from jcs_client.transport import Transport, route


class Client(TaskCalls):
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
        """Create or replace definitions, given as mappings or files. The mappings, and each file, go in whole."""
        mappings = [taskfiles.to_json(dict(each)) for each in definitions if isinstance(each, Mapping)]
        bodies = [taskfiles.read_file(each, self._limits) for each in definitions if not isinstance(each, Mapping)]
        if mappings:
            bodies.append(b"[" + b",".join(mappings) + b"]")
        headers = {"Content-Type": "application/yaml"}
        return [row for body in bodies for row in self._http.json("POST", "apply/", data=body, headers=headers)]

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

    def flavours(self) -> list[Object]:
        return self._list("flavours/")

    def images(self) -> list[Object]:
        return self._list("images/")

    def set_secret(self, name: str, value: str) -> Object:
        return self._call("PUT", route("secrets", name), json={"value": value}, repeatable=True)

    def secrets(self) -> list[Object]:
        """Without their values, which nothing reads back."""
        return self._list("secrets/")

    def delete_secret(self, name: str) -> None:
        self._call("DELETE", route("secrets", name))

    def create_token(self, name: str) -> Object:
        """A token for the same user, with this client's project as its default."""
        return self._call("POST", "tokens/", json={"name": name, "project": self.project})

    def tokens(self) -> list[Object]:
        return self._list("tokens/")

    def revoke_token(self, token_id: int) -> None:
        self._call("DELETE", route("tokens", token_id))
