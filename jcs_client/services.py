from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jcs_client.base import Object
from jcs_client.pacing import Pace
from jcs_client.tasks import Ref, TaskCalls
from jcs_client.transport import route

_UNDER_WAY = frozenset({"starting", "scaling", "updating", "degraded"})
# Failures in a row. A bad update leaves the state at `updating`, so only this count can end a wait.
_FAILURES_WAITED_FOR = 3


class ServiceCalls(TaskCalls):
    """`apply` defines a service. Where a call takes an `instance`, that id narrows it to one."""

    def app_link(self, job: Ref, app: str | None = None) -> Object:
        """A `url` that opens one of a job's apps in one browser, once. Default: its only app."""
        return self._call("POST", route("jobs", self._job_id(job), "open"), json={"app": app}, repeatable=True)

    def service_link(self, name: str) -> Object:
        """A `url` that opens a service in one browser, once."""
        return self._call("POST", route("services", name, "open"), repeatable=True)

    def services(self) -> list[Object]:
        return self._list("services/")

    def service(self, name: str) -> Object:
        return self._call("GET", route("services", name))

    def instances(self, name: str) -> list[Object]:
        """Newest first, with the last few that have ended."""
        return self._list(route("services", name, "instances"))

    def scale_service(self, name: str, instances: int | Mapping[str, Any]) -> Object:
        return self._call("POST", route("services", name, "scale"), json={"instances": instances}, repeatable=True)

    def stop_service(self, name: str, instance: int | None = None) -> Object:
        return self._call("POST", f"{_path(name, instance)}stop/", repeatable=True)

    def start_service(self, name: str, instance: int | None = None) -> Object:
        return self._call("POST", f"{_path(name, instance)}start/", repeatable=True)

    def restart_service(self, name: str, instance: int | None = None) -> Object:
        return self._call("POST", f"{_path(name, instance)}restart/")

    def roll_back_service(self, name: str) -> Object:
        return self._call("POST", route("services", name, "rollback"))

    def delete_service(self, name: str, instance: int | None = None) -> None:
        """It drains in the background."""
        self._call("DELETE", _path(name, instance))

    def watch_service(self, name: str, timeout: float | None = None) -> Iterator[Object]:
        """Yield the service whenever it has changed, until it has settled or keeps failing."""
        pace, shown, current = Pace(timeout), None, self.service(name)
        while True:
            if current != shown:
                yield (shown := current)
            is_moving = any(each["state"] not in ("ready", "stopped") for each in current["running"])
            failures = max((each["failures"] for each in current["errors"] if each["is_current"]), default=0)
            is_failing = current["state"] != "ready" and failures >= _FAILURES_WAITED_FOR
            if is_failing or not (is_moving or current["state"] in _UNDER_WAY):
                return
            pace.rest(f"The service {current['name']} is {current['state']}. {current['message'] or ''}".strip())
            current = self._patiently(partial(self.service, name), pace)

    def wait_service(self, name: str, timeout: float | None = None) -> Object:
        return list(self.watch_service(name, timeout))[-1]


def _path(name: str, instance: int | None) -> str:
    return route("services", name, *(() if instance is None else ("instances", instance)))
