import json
import os
from functools import partial
from itertools import islice
from pathlib import Path

from jcs_client import folders
from jcs_client.base import Connection, Object
from jcs_client.errors import ApiError, BadInput, JcsError, local_errors
from jcs_client.pacing import Pace
from jcs_client.progress import OnProgress, Progress
from jcs_client.pulling import Pull
from jcs_client.pushing import Push
from jcs_client.transport import route
from jcs_common.errors import shown
from jcs_common.formats.names import check_name, normalise

_LISTING_TIMEOUT = 3600


class PackageCalls(Connection):
    # Called with the progress of a push, a pull or an awaited transfer. It may be called from any thread.
    on_progress: OnProgress | None = None

    def push(
        self,
        folder: str | os.PathLike[str],
        name: str,
        *,
        store: str | None = None,
        repair: bool = False,
        follow_links: bool = False,
    ) -> Object:
        """Upload a folder as the package's next version. Only what has changed is sent, unless `repair` is set.

        With `follow_links`, each link is replaced by the file or folder that it leads to.
        """
        name = self._checked(name)
        local = folders.scan(Path(folder), self._limits.package_files, follow_links=follow_links)
        return self._push(local, name, store, repair)

    def pull(self, reference: str, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Object:
        """Download `name` or `name:version` into a folder, verified. After a failure, the same call resumes."""
        version, params = self.package(reference), {"project": self.project}
        path = _path_of(version)

        def fetch(blob: str, offset: int, length: int) -> bytes:
            part = params | {"offset": offset, "length": length}
            return self._http.persistently(lambda: self._http.send("GET", f"{path}blobs/{blob}/", params=part).content)

        with local_errors():
            pull = Pull(Path(folder), version["digest"], overwrite, self.on_progress)
            if version["source"]:
                with self._http.download(f"{path}archive/", params) as stream:
                    pull.from_archive(stream, version["size"])
            else:
                with self._http.downloaded(f"{path}layout/", params) as lines:
                    pull.from_layout(map(json.loads, islice(lines, 1, None)), fetch)
        return version | {"warnings": [_links_warning(pull.links_as_files)]} if pull.links_as_files else version

    def register(self, name: str, source: str, *, no_copy: bool = False, store: str | None = None) -> Object:
        """Make a version of `CLUSTER:/PATH` or `s3://bucket/prefix`, which stays where it is."""
        body = {"source": source, "no_copy": no_copy, "store": store}
        path = route("packages", self._checked(name), "register")
        return self._call("POST", path, json=body, timeout=_LISTING_TIMEOUT, repeatable=True)

    def stage(self, reference: str, cluster: str, *, wait: bool = False, timeout: float | None = None) -> Object:
        """Have a version copied to a cluster ahead of its jobs."""
        path = _path_of(self.package(reference))
        version, pace = self._call("PUT", path + route("copies", cluster), repeatable=True), Pace(timeout)
        while wait and normalise(cluster) not in version["clusters"]:
            copy = next((each for each in version["copies"] if each["cluster"] == normalise(cluster)), None)
            if copy is None or copy["state"] == "failed":
                raise JcsError(copy["message"] if copy else f"The copy to {cluster} was cancelled.")
            self._tell("copying", copy)
            pace.rest(f"{version['reference']} is still on its way to {cluster}. {copy['message']}".strip())
            version = self._patiently(partial(self._call, "GET", path), pace)
        return version

    def evict(self, reference: str, cluster: str) -> None:
        """Remove a version's copy from a cluster, or stop it on its way there."""
        self._call("DELETE", _path_of(self.package(reference)) + route("copies", cluster))

    def delete_version(self, reference: str) -> None:
        """`name:version`. Refused while an unfinished job needs it."""
        name, _, number = reference.partition(":")
        if not number:
            raise BadInput(f"Name a version, like {name}:1.")
        self._call("DELETE", route("packages", name, "versions", number))

    def delete_package(self, name: str) -> None:
        """Every version of it."""
        self._call("DELETE", route("packages", name))

    def package(self, reference: str) -> Object:
        name, _, number = reference.partition(":")
        return self._call("GET", route("packages", name, "versions", number or "latest"))

    def packages(self) -> list[Object]:
        return self._list("packages/")

    def versions(self, name: str) -> list[Object]:
        return self._list(route("packages", name, "versions"))

    def _checked(self, name: str) -> str:
        try:
            return check_name(name, self._limits.name_length)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _push(self, local: folders.LocalPackage, name: str, store: str | None = None, repair: bool = False) -> Object:
        digest = local.hash(self.on_progress)
        try:
            newest = self.package(name)
            if newest["digest"] == digest and store in (None, newest["store"]) and not repair:
                return newest
            if repair:
                store = store or newest["store"]  # A repair in any other store would fix nothing.
        except ApiError as error:
            if error.status != 404:
                raise
        return Push(self._http, self.project, local, self.on_progress).run(name, digest, store, repair)

    def _tell(self, action: str, transfer: Object) -> None:
        if self.on_progress:
            self.on_progress(Progress(action, transfer["bytes_total"], transfer["bytes_done"]))


def _links_warning(links: list[str]) -> Object:
    more = f" and {len(links) - 1:,} more" if links[1:] else ""
    message = f"Each link became a plain file that names its target: {shown(links[0])}{more}."
    return {"code": "links_as_files", "message": f"{message} Windows allows links in Developer Mode."}


def _path_of(version: Object) -> str:
    return route("packages", version["name"], "versions", version["version"])
