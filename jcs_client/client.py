import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from requests.auth import HTTPBasicAuth

from jcs_client import credentials, inputs, taskfiles
from jcs_client.accounts import AccountCalls
from jcs_client.base import Object
from jcs_client.encoding import to_json
from jcs_client.environments import EnvironmentCalls
from jcs_client.errors import BadInput, WaitTimeout, local_errors
from jcs_client.events import EventCalls
from jcs_client.inside import InsideCalls
from jcs_client.metrics import MetricCalls
from jcs_client.pacing import Pace
from jcs_client.schedules import ScheduleCalls
from jcs_client.services import ServiceCalls
from jcs_client.tasks import located
from jcs_client.transport import Transport, route
from jcs_client.uploads import Uploads
from jcs_common.formats import documents
from jcs_common.formats.names import normalise
from jcs_common.formats.quantities import parse_duration

_WITH_INPUTS = ("service", "schedule")


def _new_token() -> Object:
    return {"name": f"login from {socket.gethostname()}"}


class Client(InsideCalls, MetricCalls, ServiceCalls, ScheduleCalls, AccountCalls, EventCalls, EnvironmentCalls):
    """Every call returns the API's own objects, as dicts, and raises only `JcsError`."""

    @classmethod
    def login(cls, url: str, *, token: str | None = None, user: str = "", password: str = "") -> "Client":
        """Check a token, or get one with a password, and save it for later clients."""
        url = credentials.normalise_url(url)
        if not token:
            by_password = Transport(url, HTTPBasicAuth(user.encode(), password.encode()), timeout=30)
            token = by_password.json("POST", "tokens/", json=_new_token())["token"]
        client = cls(url, token)
        client.info()
        credentials.save(url, str(token).strip())
        return client

    @classmethod
    def login_in_browser(cls, url: str, show: Callable[[str, str], object]) -> "Client":
        """Call `show` with a page's address and a code. Once a user has confirmed the code there, do as `login`."""
        url = credentials.normalise_url(url)
        # A signer that adds nothing, or requests would look in ~/.netrc.
        anonymous = Transport(url, lambda request: request, timeout=30)
        begun = anonymous.json("POST", "logins/", json=_new_token())
        show(begun["url"], begun["code"])
        collect = partial(anonymous.json, "POST", "logins/token/", json={"secret": begun["secret"]})
        while not (collected := anonymous.persistently(collect)):
            time.sleep(1)
        return cls.login(url, token=collected["token"])

    @staticmethod
    def logout() -> None:
        """Forget what `login` saved. The token stays valid until it is revoked."""
        credentials.forget()

    def apply(self, *definitions: Mapping[str, Any] | str | os.PathLike[str]) -> list[Object]:
        """Create or replace definitions, given as mappings or files. The mappings, and each file, go in whole.

        The inputs of a service or a schedule that are paths are uploaded first. Its row may have `warnings`.
        """
        mappings = [dict(each) for each in definitions if isinstance(each, Mapping)]
        files = [each for each in definitions if not isinstance(each, Mapping)]
        bodies = [(taskfiles.read_file(each, self._limits), Path(each).parent) for each in files]
        encoded = to_json(mappings, self._limits)
        rows = [row for body, base in bodies for row in self._apply(body, base)]
        return rows + (self._apply(encoded, Path(), mappings) if mappings else [])

    def _apply(self, body: bytes, base: Path, mappings: Sequence[Object] = ()) -> list[Object]:
        """`mappings` are those that `body` was made from, if any."""
        with local_errors():
            found = [item for each in documents.load_all(body, self._limits) for item in each.items()]
        for document, mapping in zip(found, mappings, strict=False):
            taskfiles.keep_paths(_task_of(document.data), _task_of(mapping))
        with_inputs = [(each, self._uploads_of(each, base)) for each in found if _kind(each.data) in _WITH_INPUTS]
        for document, uploads in with_inputs:
            with located(document), _within_task(document.data):
                self._upload(document.data, uploads)
                if _kind(document.data) == "schedule" and (source := uploads.source()):
                    document.data["task"]["source"] = source
        if any(uploads.inputs for _, uploads in with_inputs):
            body = to_json([each.data for each in found], self._limits)
        options: Object = {"params": {"project": self.project}, "headers": {"Content-Type": "application/yaml"}}
        rows: list[Object] = self._http.json("POST", "apply/", data=body, **options)
        warnings = {_identity(document.data): uploads.warnings() for document, uploads in with_inputs}
        for row in rows:
            if own := warnings.get(_identity(row)):
                row["warnings"] = [*own, *row.get("warnings", [])]
        return rows

    def _uploads_of(self, definition: documents.Document, base: Path) -> Uploads:
        with located(definition), _within_task(definition.data):
            return Uploads(list(inputs.path_inputs(_task_of(definition.data), base)), self._limits.package_files)

    def clusters(self) -> list[Object]:
        return self._list("clusters/")

    def cluster(self, name: str) -> Object:
        return self._call("GET", route("clusters", name))

    def check_cluster(self, name: str, *, run: bool = False, timeout: float | None = None, **job: Any) -> Object:
        """With `run`, a small job goes through a healthy cluster too, and the answer's `run` says how that went.

        `job` may give its `image` and `resources`. One that has not ended within `timeout` is cancelled;
        the default is 5 minutes and two of the cluster's polls.
        """
        cluster = self._call("POST", route("clusters", name, "check"), repeatable=True)
        if not run:
            return cluster
        if timeout is None:
            timeout = 300 + 2 * parse_duration(cluster.get("poll_every") or "0s")
        is_usable = (cluster["health"], cluster["status"]) == ("healthy", "online")
        return cluster | {"run": self._run_through(name, job, Pace(timeout)) if is_usable else None}

    def _run_through(self, name: str, job: Object, pace: Pace) -> Object:
        path = route("clusters", name, "check", "run")
        report = self._call("POST", path, json=job)
        try:
            with suppress(WaitTimeout):
                while report["result"] == "waiting":
                    pace.rest()
                    report = self._patiently(partial(self._call, "GET", path, {"task": report["task"]}), pace)
        finally:
            # Cancel the test job, or JCS would go on retrying it after a fault.
            if report["task"] and report["result"] != "passed":
                self.cancel(report["task"])
        return report

    def update_cluster(self, name: str, **fields: Any) -> Object:
        """Change only these fields, as in `update_cluster("hpc", status="draining")`."""
        return self._call("PATCH", route("clusters", name), json=fields, repeatable=True)

    def evict_jobs(self, name: str) -> Object:
        """Move a draining cluster's jobs elsewhere. The answer lists those that are `moving`, and those `staying`."""
        return self._call("POST", route("clusters", name, "evict"), repeatable=True)

    def delete_cluster(self, name: str) -> None:
        self._call("DELETE", route("clusters", name))

    def queues(self) -> list[Object]:
        return self._list("queues/")

    def update_queue(self, name: str, **fields: Any) -> Object:
        return self._call("PATCH", route("queues", name), json=fields, repeatable=True)

    def flavours(self) -> list[Object]:
        return self._list("flavours/")

    def stores(self) -> list[Object]:
        return self._list("stores/")

    def images(self) -> list[Object]:
        return self._list("images/")


def _kind(data: Any) -> str:
    return str(data.get("kind")).strip().casefold() if isinstance(data, dict) else ""


def _identity(data: Object) -> tuple[str, str]:
    return _kind(data), normalise(str(data.get("name")))


def _task_of(definition: Any) -> Any:
    """The part of a definition that may have inputs."""
    if _kind(definition) != "schedule":
        return definition
    return task if isinstance(task := definition.get("task"), dict) else {}  # The server names what is wrong.


@contextmanager
def _within_task(definition: Any) -> Iterator[None]:
    """Give errors their place in the whole definition."""
    try:
        yield
    except BadInput as error:
        if _task_of(definition) is not definition:
            error.errors = [replace(each, attr=each.attr and f"task.{each.attr}") for each in error.errors]
        raise
