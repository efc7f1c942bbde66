"""Projects, users, tokens, secrets and usage."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from jcs_client.base import Connection, Object
from jcs_client.transport import route

Moment = str | date | None


class AccountCalls(Connection):
    def projects(self) -> list[Object]:
        return self._list("projects/")

    def set_member(self, user: str, role: str = "member") -> Object:
        """Add a user to this client's project, or change their role."""
        return self._call("PUT", self._member(user), json={"role": role}, repeatable=True)

    def remove_member(self, user: str) -> None:
        self._call("DELETE", self._member(user))

    def _member(self, user: str) -> str:
        return route("projects", self.project or self.info()["project"], "members", user)

    def users(self) -> list[Object]:
        return self._list("users/")

    def create_user(self, name: str, **fields: Any) -> Object:
        """The fields are `email`, `password`, `operator` and `active`."""
        return self._call("POST", "users/", json={"name": name, **fields})

    def update_user(self, name: str, **fields: Any) -> Object:
        return self._call("PATCH", route("users", name), json=fields, repeatable=True)

    def me(self) -> Object:
        """This client's own user."""
        return self._call("GET", "me/")

    def set_email(self, address: str) -> Object:
        """Set where this client's user gets the mail of `notify`. An empty address removes it."""
        return self._call("PATCH", "me/", json={"email": address}, repeatable=True)

    def create_token(
        self,
        name: str,
        *,
        expires_in: str | None = None,
        user: str | None = None,
        portal: bool = False,
        scope: str | None = None,
        only_project: bool = False,
    ) -> Object:
        """With this client's project as its default, or its only one. `scope` is full, read or inference.

        Only operators may name a `user`, or make a portal's.
        """
        fields = {"name": name, "project": self.project, "expires_in": expires_in, "user": user, "portal": portal}
        bounds = {"scope": scope, "only_project": only_project or None}  # An older server refuses these keys.
        return self._call(
            "POST", "tokens/", json=fields | {key: each for key, each in bounds.items() if each is not None}
        )

    def tokens(self) -> list[Object]:
        return self._list("tokens/")

    def revoke_token(self, token_id: int, *, cascade: bool = False) -> None:
        """`cascade` also revokes the tokens that were made with it, and with those."""
        self._call("DELETE", route("tokens", token_id), {"cascade": cascade or None})

    def set_secret(self, name: str, value: str) -> Object:
        return self._call("PUT", route("secrets", name), json={"value": value}, repeatable=True)

    def secrets(self) -> list[Object]:
        """Without their values, which nothing reads back."""
        return self._list("secrets/")

    def delete_secret(self, name: str) -> None:
        self._call("DELETE", route("secrets", name))

    def usage(
        self, start: Moment = None, end: Moment = None, group_by: Sequence[str] = (), **only: str | None
    ) -> Object:
        """Hours of resources, from `start` until just before `end`. `only` takes a user, a queue or a cluster."""
        return self._call("GET", "usage/", _period(start, end, group_by) | only)

    def usage_csv(
        self, start: Moment = None, end: Moment = None, group_by: Sequence[str] = (), **only: str | None
    ) -> str:
        params = {"project": self.project, "format": "csv", **_period(start, end, group_by), **only}
        return self._http.send("GET", "usage/", params=params).text


def _period(start: Moment, end: Moment, group_by: Sequence[str]) -> Object:
    return {"from": start and str(start), "to": end and str(end), "group_by": group_by}
