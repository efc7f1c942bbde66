"""Requests to a site's own host name. They are let in by a cookie, and never by a token."""

from functools import partial
from urllib.parse import quote

from aiohttp import web

from accounts import site_links
from accounts.sites import Site
from gateway import redirects
from gateway.bodies import Body, Spool
from gateway.errors import NoInstance, Unauthenticated
from gateway.forwarding import Call, check_path, forward
from gateway.pools import Pool
from gateway.sites.apps import Apps, Starting
from gateway.sites.headers import is_from_elsewhere
from gateway.sites.pages import page
from gateway.sites.visits import Visit, how_to_open
from gateway.table import Table
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.errors import NotFound, UserError

_RETRY_AFTER = "2"


class SiteRouter:
    def __init__(self, table: Table, spool: Spool, apps: Apps) -> None:
        self._table, self._spool, self._apps = table, spool, apps

    async def handle(self, request: web.BaseRequest, site: Site) -> web.StreamResponse:
        try:
            if request.path == site_links.PATH:
                return await self._let_in(request, site)
            if is_from_elsewhere(request.headers, site):
                onward = site.origin + request.rel_url.raw_path_qs if request.method == "GET" else ""
                return page(403, "Another page has sent you here. It may not act in your name.", onward=onward)
            if not (visit := Visit.of(request, site)):
                raise Unauthenticated(f"This browser has not been let in. {how_to_open(site)}")
            await self._table.afresh(partial(visit.check, self._table))
            with Body(request, self._spool) as body:
                if site.app:
                    return await self._apps.forward(request, body, visit)
                return await self._to_service(request, body, visit)
        except (Starting, NoInstance) as refusal:
            response = page(refusal.status, f"{refusal} This page reloads by itself.", refresh=_RETRY_AFTER)
            response.headers["Retry-After"] = _RETRY_AFTER
            return response
        except UserError as refusal:
            return page(refusal.status, str(refusal))
        except DATABASE_DOWN:
            return page(503, "JCS cannot reach its database. Try again.")

    async def _let_in(self, request: web.BaseRequest, site: Site) -> web.Response:
        if request.method != "GET":
            return page(405, "Follow this link in a browser.")
        visitor = await self._table.in_thread(partial(site_links.use_link, site, request.query.get("code", "")))
        if not visitor:
            onward = "/" if Visit.of(request, site) else ""
            return page(401, f"This link has been used, or has expired. {how_to_open(site)}", onward=onward)
        # After a redirect, the next request would still count as caused by the page that had the link.
        if is_from_elsewhere(request.headers, site):
            response = page(200, "Opening…", refresh="0; url=/", onward="/")
        else:
            response = page(303, "Opening…", onward="/")
            response.headers["Location"] = "/"
        response.headers["Set-Cookie"] = Visit.begin(site, visitor).cookie()
        response.headers["Referrer-Policy"] = "no-referrer"
        return response

    async def _to_service(self, request: web.BaseRequest, body: Body, visit: Visit) -> web.StreamResponse:
        pool = await self._table.afresh(partial(self._service, visit))
        prefix = f"/services/{quote(pool.listing.project)}/{quote(pool.listing.name)}"
        path, mark, query = request.rel_url.raw_path_qs.partition("?")
        check_path(target := redirects.without_prefix(path, prefix) + mark + query)
        return await forward(
            Call(request, body, pool, target, lambda *_: visit.is_allowed(self._table), site=visit.site)
        )

    def _service(self, visit: Visit) -> Pool:
        if not (pool := self._table.pool(visit.site.id)) or pool.listing.project != visit.visitor.project:
            raise NotFound("The service has been deleted.")
        if not pool.listing.routes:
            pool.check_open()
        return pool
