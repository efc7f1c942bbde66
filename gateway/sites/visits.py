"""A visit: one browser's access to one site, kept in a signed cookie that is good for that site alone."""

import time
from contextlib import suppress
from dataclasses import astuple, dataclass

from aiohttp import web
from django.core import signing

from accounts.site_links import Visitor
from accounts.sites import Site
from gateway.errors import Unauthenticated
from gateway.table import Table
from jcs_common.errors import Forbidden, UserError

_LIFE = 24 * 3600
_MOST_COOKIES_TRIED = 8


@dataclass(frozen=True)
class Visit:
    site: Site
    visitor: Visitor
    ends_at: int

    @classmethod
    def begin(cls, site: Site, visitor: Visitor) -> "Visit":
        return cls(site, visitor, int(time.time()) + _LIFE)

    @classmethod
    def of(cls, request: web.BaseRequest, site: Site) -> "Visit | None":
        """The newest. A sibling host's script may have planted more cookies of the same name."""
        start, visits = f"{_cookie_name(site)}=", []
        cookies = (each.strip() for line in request.headers.getall("Cookie", ()) for each in line.split(";"))
        for cookie in [each for each in cookies if each.startswith(start) and each.isascii()][-_MOST_COOKIES_TRIED:]:
            with suppress(signing.BadSignature):
                ends_at, *visitor = signing.loads(cookie.removeprefix(start), salt=_salt(site))
                visits.append(cls(site, Visitor(*visitor), ends_at))
        return max(visits, key=lambda visit: visit.ends_at, default=None)

    def cookie(self) -> str:
        value = signing.dumps([self.ends_at, *astuple(self.visitor)], salt=_salt(self.site))
        secure = "; Secure" if _is_secure(self.site) else ""
        return f"{_cookie_name(self.site)}={value}; Max-Age={_LIFE}; Path=/; HttpOnly; SameSite=Lax{secure}"

    def check(self, table: Table) -> None:
        table.require_routes()
        visitor, now = self.visitor, time.time()
        if self.ends_at <= now:
            raise Unauthenticated(f"This visit has expired. {how_to_open(self.site)}")
        table.seen_visitors.add(visitor.user)
        if not ((access := table.visitors.get(visitor.user)) and visitor.project in access.member_of):
            raise Forbidden("This is only for the members of its project, and you are no longer one.")
        if visitor.token and not ((token := table.tokens.get(visitor.token)) and token.expires_at > now):
            raise Unauthenticated(f"The token that began this visit has ended. {how_to_open(self.site)}")

    def is_allowed(self, table: Table) -> bool:
        with suppress(UserError):
            self.check(table)
            return True
        return False


def how_to_open(site: Site) -> str:
    command = f"jcs open TASK {site.app}" if site.app else "jcs service open NAME"
    return f"Run `{command}`, or press Open in the console."


def _is_secure(site: Site) -> bool:
    return site.origin.startswith("https:")


def _cookie_name(site: Site) -> str:
    return "__Host-jcs_visit" if _is_secure(site) else "jcs_visit"


def _salt(site: Site) -> str:
    return f"jcs.visits.{site.label}"
