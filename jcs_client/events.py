"""The events feed, webhooks and the audit trail."""

from collections.abc import Iterator, Sequence
from functools import partial

from jcs_client.base import Connection, Object
from jcs_client.pacing import Pace
from jcs_client.transport import route


class EventCalls(Connection):
    def feed(self, after: int | str = 0, types: Sequence[str] = (), follow: bool = False) -> Iterator[Object]:
        """The events after this id, or after "now". With `follow`, it waits for more, also through outages."""
        pace = Pace()
        while True:
            read = partial(self._call, "GET", "events/", {"after": after, "type": types, "page_size": 1000})
            page = self._patiently(read, pace) if follow else read()
            yield from page["results"]
            after = page["after"]
            if not page["next"]:
                if not follow:
                    return
                pace.rest()

    def webhooks(self) -> list[Object]:
        return self._list("webhooks/")

    def delete_webhook(self, name: str) -> None:
        self._call("DELETE", route("webhooks", name))

    def rotate_webhook(self, name: str) -> Object:
        """The answer has the new secret. For a day, the old one signs beside it."""
        return self._call("POST", route("webhooks", name, "rotate"))

    def deliveries(self, webhook: str, state: str | None = None, limit: int | None = None) -> list[Object]:
        return self._list(route("webhooks", webhook, "deliveries"), limit, state=state)

    def redeliver(self, webhook: str, delivery: int | None = None) -> Object:
        """One delivery, or else all that have not succeeded."""
        one = () if delivery is None else ("deliveries", delivery)
        return self._call("POST", route("webhooks", webhook, *one, "redeliver"), repeatable=True)

    def audit(self, limit: int | None = None, **only: str | None) -> list[Object]:
        """Newest first. `only` takes a user, an action or a name."""
        return self._list("audit/", limit, **only)
