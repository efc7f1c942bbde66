from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import quote

from typing_extensions import Self

from jcs_client import credentials
from jcs_client.errors import JcsError
from jcs_client.pacing import Pace
from jcs_client.transport import Transport, bearer, is_temporary
from jcs_common.formats.limits import Limits

Object = dict[str, Any]


class Connection:
    """The server, the token and the project that all calls share."""

    # Called once for each outage, when a wait or a follow has lost the server and keeps trying.
    on_outage: Callable[[JcsError], None] | None = None

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        project: str | None = None,
        timeout: float = 120,
        *,
        act_as: str | None = None,
    ) -> None:
        """With a portal's token, `act_as` names the user whose requests these are."""
        self.url, token = credentials.find(url, token)
        self.project = project
        self._http = Transport(self.url, bearer(token), timeout)
        if act_as is not None:
            self._http.session.headers["JCS-Act-As"] = quote(act_as, errors="replace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.session.close()

    def info(self) -> Object:
        """The token's user and default project, and the server's version and limits."""
        return self._call("GET", "info/")

    @cached_property
    def _limits(self) -> Limits:
        return Limits(**{name: value for name, value in self.info()["limits"].items() if hasattr(Limits, name)})

    def _call(self, method: str, path: str, params: Object | None = None, **options: Any) -> Object:
        answer: Object = self._http.json(method, path, params={"project": self.project, **(params or {})}, **options)
        return answer

    def _list(self, path: str, limit: int | None = None, **filters: Any) -> list[Object]:
        params = {"project": self.project, "page_size": min(limit or 1000, 1000), **filters}
        rows: Iterator[Object] = self._http.pages(path, params)
        return list(islice(rows, limit))

    def _patiently(self, call: Callable[[], Object], pace: Pace) -> Object:
        told = False
        while True:
            try:
                return call()
            except JcsError as error:
                if not is_temporary(error):
                    raise
                if self.on_outage and not told:
                    self.on_outage(error)
                told = True
                pace.rest(str(error))
