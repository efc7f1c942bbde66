"""The calls on environments: one for each cluster that has built it."""

from collections.abc import Iterator
from functools import partial

from jcs_client.base import Connection, Object
from jcs_client.errors import BadInput
from jcs_client.pacing import Pace
from jcs_client.transport import route
from jcs_common.errors import shown

_SHORTEST_KEY = 4


class EnvironmentCalls(Connection):
    def environments(self) -> list[Object]:
        """Those that are on a cluster, or are being built."""
        return self._list("environments/")

    def environment(self, environment: Object | int) -> Object:
        return self._call("GET", self._environment_route(environment))

    def find_environments(self, key: str, cluster: str | None = None) -> list[Object]:
        """Those with this key, or with a key that starts with it. Each cluster has its own."""
        there = [each for each in self.environments() if cluster in (None, each["cluster"])]
        found = [each for each in there if len(key) >= _SHORTEST_KEY and each["key"].startswith(key.lower())]
        if not found:
            where = f" on {cluster}" if cluster else ""
            raise BadInput(f"No environment{where} has the key {shown(key)}. `jcs environment list` shows them.")
        if len({each["key"] for each in found}) > 1:
            raise BadInput(f"Several keys start with {shown(key)}. Give more of it.")
        return found

    def delete_environment(self, environment: Object | int) -> None:
        """The next job that needs it there resolves its requirements anew."""
        self._call("DELETE", self._environment_route(environment))

    def stream_environment_log(self, environment: Object | int, *, follow: bool = False) -> Iterator[str]:
        """What the installer wrote. Following ends with the build."""
        path, offset, pace = self._environment_route(environment, "logs"), 0, Pace()
        while True:
            read = partial(self._call, "GET", path, {"offset": offset})
            page = self._patiently(read, pace) if follow else read()
            if page["text"]:
                yield page["text"]
            if page["complete"] or not follow:
                return
            offset = page["next_offset"]
            pace.rest()

    @staticmethod
    def _environment_route(environment: Object | int, *more: str) -> str:
        return route("environments", environment if isinstance(environment, int) else environment["id"], *more)
