"""Which service a request is for."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from django.conf import settings

from accounts.sites import Site
from gateway import origins, websockets
from gateway.access import project_for
from gateway.bodies import Body, Spool
from gateway.errors import answer_for, is_anthropics
from gateway.forwarding import Call, check_path, forward
from gateway.naming import model_of
from gateway.pools import Pool
from gateway.sessions import PATH as SESSIONS_PATH
from gateway.sessions import Sessions
from gateway.sites.apps import Apps
from gateway.sites.routes import SiteRouter
from gateway.table import Table
from inference.states import ServiceState
from jcs_common.errors import NotFound, UserError, unknown
from jcs_common.formats.names import normalise

_SERVICE = re.compile(r"(/services/([^/?]+)/([^/?]+))/?(.*)", re.DOTALL)
_NO_ROUTE = "There is no such route. The gateway has /services/PROJECT/NAME/…, /v1/models, and /v1/… by model."


class Router:
    def __init__(self, table: Table, sessions: Sessions, apps: Apps) -> None:
        self._sessions = sessions
        self._table, self._spool = table, Spool(settings.JCS_LIMITS)
        self._sites = SiteRouter(table, self._spool, apps)
        self._sites_domain = f".{settings.JCS_APPS_DOMAIN}"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._sites_domain in (host := request.headers.get("Host", "").lower()) and (site := Site.at(host)):
            return await self._sites.handle(request, site)
        target = request.rel_url.raw_path_qs
        try:
            if "Origin" in request.headers:
                if origins.is_preflight(request):
                    return origins.answer_preflight(request)
                if websockets.is_handshake(request):
                    origins.check_websocket(request)
            if found := _SERVICE.fullmatch(target):
                return await self._to_service(request, *found.groups())
            if target.startswith("/v1/"):
                return await self._by_model(request, target)
            if target == SESSIONS_PATH:
                return await self._sessions.handle(request)
            if target != "/healthz":
                raise NotFound(_NO_ROUTE)
            self._table.require_routes()
            response = web.json_response({"status": "ok", "routes_as_of": str(self._table.as_of)})
        except UserError as refusal:
            response = answer_for(refusal, request)
            refusal.__traceback__ = None  # The frames hold the body, in a cycle that is collected only much later.
        origins.mark(request, response.headers)
        return response

    async def _to_service(
        self, request: web.BaseRequest, prefix: str, project: str, name: str, rest: str
    ) -> web.StreamResponse:
        project, name = normalise(unquote(project)), normalise(unquote(name))
        pool = await self._table.afresh(partial(self._service, request, project, name))
        check_path(rest)
        with Body(request, self._spool) as body:
            return await forward(Call(request, body, pool, f"/{rest}", self._is_allowed, prefix=prefix))

    async def _by_model(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        named = ("?" in target and request.query.get("project")) or request.headers.get("OpenAI-Project")
        project = await self._table.afresh(partial(project_for, self._table, request, named and normalise(named)))
        if request.method in ("GET", "HEAD") and f"{request.path}/".startswith("/v1/models/"):
            name = normalise(request.path.removeprefix("/v1/models").removeprefix("/"))
            return await self._models(request, project, name)
        check_path(target)
        with Body(request, self._spool) as body:
            model = await model_of(request, body)
            pool = await self._table.afresh(partial(self._model, project, model))
            return await forward(Call(request, body, pool, target, self._is_allowed, model=model))

    async def _models(self, request: web.BaseRequest, project: str, name: str) -> web.Response:
        await self._table.refresh()
        pools = self._table.models.get(project, {})
        listed: dict[str, dict[str, Any]] = {
            model: {"id": model, "object": "model", "created": pools[model].listing.created, "owned_by": project}
            for model in sorted(pools)
        }
        if name and name not in listed:
            raise NotFound(unknown("model", name, listed), code="model_not_found", attr="model")
        page: dict[str, Any] = {"object": "list", "data": list(listed.values())}
        if is_anthropics(request):
            page |= {"has_more": False, "first_id": min(listed, default=None), "last_id": max(listed, default=None)}
            for model, entry in listed.items():
                created = datetime.fromtimestamp(entry["created"], UTC).isoformat()
                entry |= {"type": "model", "display_name": model, "created_at": created}
        response = web.json_response(listed[name] if name else page)
        origins.mark(request, response.headers)
        return response

    def _service(self, request: web.BaseRequest, project: str, name: str) -> Pool:
        pools = self._table.services.get(project_for(self._table, request, project), {})
        if name not in pools:
            raise NotFound(unknown("service", name, pools))
        return _unless_stopped(pools[name])

    def _model(self, project: str, name: str) -> Pool:
        if name not in (pools := self._table.models.get(project, {})):
            raise NotFound(unknown("model", name, pools), code="model_not_found", attr="model")
        return _unless_stopped(pools[name])

    def _is_allowed(self, request: web.BaseRequest, project: str) -> bool:
        """Check the token again, because a WebSocket could outlive it."""
        try:
            project_for(self._table, request, project)
        except UserError:
            return False
        return True


def _unless_stopped(pool: Pool) -> Pool:
    if pool.listing.state == ServiceState.STOPPED:
        pool.check_open()
    return pool
