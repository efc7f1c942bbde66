import os
from pathlib import Path

import requests
import urllib3

from jcs_client import folders
from jcs_client.base import Connection, Object
from jcs_client.errors import ApiError, BadInput, JcsError
from jcs_client.transport import route
from jcs_common.names import check_name


class PackageCalls(Connection):
    def push(self, folder: str | os.PathLike[str], name: str, *, store: str | None = None) -> Object:
        """Upload a folder as the package's next version. An unchanged one is not sent again."""
        try:
            name = check_name(name, self._limits.name_length)
        except ValueError as error:
            raise BadInput(str(error)) from None
        return self._push(folders.scan(Path(folder), self._limits.package_files), name, store)

    def pull(self, reference: str, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Object:
        """Download `name` or `name:version` into a folder, verified."""
        version = self.package(reference)
        path = route("packages", version["name"], "versions", version["version"], "archive")
        with self._http.send("GET", path, params={"project": self.project}, stream=True) as response:
            stream = _Download(response)
            folders.unpack(stream, version["digest"], Path(folder), self._limits.package_files, overwrite=overwrite)
        return version

    def package(self, reference: str) -> Object:
        name, _, number = reference.partition(":")
        return self._call("GET", route("packages", name, "versions", number or "latest"))

    def packages(self) -> list[Object]:
        return self._list("packages/")

    def versions(self, name: str) -> list[Object]:
        return self._list(route("packages", name, "versions"))

    def _push(self, local: folders.LocalPackage, name: str, store: str | None = None) -> Object:
        try:
            newest = self.package(name)
            if newest["digest"] == local.manifest.digest and store in (None, newest["store"]):
                return newest
        except ApiError as error:
            if error.status != 404:
                raise
        return self._call(
            "POST",
            route("packages", name, "versions"),
            {"store": store, "digest": local.manifest.digest},
            data=local.archive(),
            headers={"Content-Type": "application/x-tar"},
            # The first also bounds each send, and the server flushes all to disk before it answers.
            timeout=(600, 3600),
        )


class _Download:
    """Tells a broken connection from trouble with local files."""

    def __init__(self, response: requests.Response) -> None:
        self._response = response

    def read(self, size: int, /) -> bytes:
        try:
            data = self._response.raw.read(size, decode_content=True)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise JcsError("The download broke off. If the server is up, its log says why.") from error
        if not data:  # A whole archive ends before its stream does.
            raise JcsError("The download stopped early. The server's log says why.")
        return data
