"""Keeps sites apart: which requests a site takes, and what its answers may tell a browser. Pure."""

from collections.abc import Mapping

from multidict import CIMultiDict

from accounts import tokens
from accounts.sites import Site
from gateway.messages import OWN_COOKIE

# Clear-Site-Data would also clear the cookies of sibling hosts.
_NOT_FOR_BROWSERS = ("access-control-", "clear-site-data")


def is_from_elsewhere(headers: Mapping[str, str], site: Site) -> bool:
    """Whether another page has caused the request. SameSite is not enough: sibling hosts count as one site there."""
    fetched_by = headers.get("Sec-Fetch-Site")
    if fetched_by not in (None, "none", "same-origin"):
        return True
    # A page that sends no referrer posts its own forms with the origin `null`.
    origin = headers.get("Origin", site.origin)
    return origin != site.origin and (origin, fetched_by) != ("null", "same-origin")


def for_site(headers: CIMultiDict[str], site: Site, host: str) -> CIMultiDict[str]:
    """A request as if the browser had asked at `host`, since servers compare Origin with Host."""
    sent, origin = headers.copy(), site.origin
    sent["X-Forwarded-Proto"], _, sent["X-Forwarded-Host"] = origin.partition("://")
    if "Origin" in sent:
        sent["Origin"] = f"http://{host}"
    if sent.get("Referer", "").startswith(f"{origin}/"):
        sent["Referer"] = f"http://{host}{sent['Referer'].removeprefix(origin)}"
    return sent


def own_authorization(headers: Mapping[str, str]) -> dict[str, str]:
    """The header with which a site's own pages log in to it. A token of JCS is never that."""
    value = headers.get("Authorization", "")
    return {"Authorization": value} if value and tokens.PREFIX not in value else {}


def confine(headers: CIMultiDict[str]) -> None:
    """Keep an answer's cookies to its own host, and its content from other pages."""
    for name in [name for name in headers if name.lower().startswith(_NOT_FOR_BROWSERS)]:
        headers.popall(name, None)
    for line in headers.popall("Set-Cookie", ()):
        cookie, *attributes = line.split(";")
        # A browser sends a cookie without a name as its bare value.
        if not OWN_COOKIE.match(cookie.lstrip("= \t")):
            kept = (each for each in attributes if each.partition("=")[0].strip().lower() != "domain")
            headers.add("Set-Cookie", ";".join([cookie, *kept]))
    headers.add("Content-Security-Policy", "frame-ancestors 'self'")
    headers["Cross-Origin-Resource-Policy"] = "same-origin"
    headers["Origin-Agent-Cluster"] = "?1"  # Turns off document.domain.
