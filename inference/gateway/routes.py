"""Which service a request is for, and whether its token may use it."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

from accounts import acting
from accounts.tokens import UNUSABLE, bearer_of, digest_of
from inference.gateway.directory import Access
from inference.gateway.errors import Unauthenticated, WrongMethod, answer_for
from inference.gateway.forwarding import forward
from inference.gateway.messages import Body
from inference.gateway.pools import Pool
from inference.gateway.table import Table
from inference.states import ServiceState
from jcs_common.errors import Invalid, NotFound, Refusal, ServiceUnavailable, shown, unknown
from jcs_common.names import normalise

_BY_MODEL = frozenset({"/v1/chat/completions", "/v1/completions", "/v1/embeddings"})
_SERVICE = re.compile(r"(/services/([^/?]+)/([^/?]+))/?(.*)", re.DOTALL)
_NO_ROUTE = (
    f"There is no such route. The gateway has /services/PROJECT/NAME/…, /v1/models, {', '.join(sorted(_BY_MODEL))}."
)
T = TypeVar("T")


class _Asked(msgspec.Struct):
    model: str


class Router:
    def __init__(self, table: Table) -> None:
        self._table = table

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target = request.rel_url.raw_path_qs
        try:
            if found := _SERVICE.fullmatch(target):
                return await self._to_service(request, *found.groups())
            if target.startswith("/v1/"):
                return await self._openai(request, target)
            if target == "/healthz":
                self._require_routes()
                return web.json_response({"status": "ok", "routes_as_of": str(self._table.as_of)})
            raise NotFound(_NO_ROUTE)
        except Refusal as refusal:
            return answer_for(refusal, is_openai=target.startswith("/v1/"))

    async def _to_service(
        self, request: web.BaseRequest, prefix: str, project: str, name: str, rest: str
    ) -> web.StreamResponse:
        project, name = normalise(unquote(project)), normalise(unquote(name))
        pool = await self._afresh(partial(self._find, request, project, name, is_model=False))
        # Behind Kubernetes' proxy, such a path would lead to the API server itself.
        if ".." in re.split(r"[/\\]", unquote(rest.partition("?")[0])):
            raise Invalid("A path cannot contain '..'.")
        return await forward(request, Body(request), pool, f"/{rest}", prefix=prefix)

    async def _openai(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        path, named = request.path, request.query.get("project") or request.headers.get("OpenAI-Project")
        project = await self._afresh(partial(self._project, request, named and normalise(named)))
        if path == "/v1/models" or path.startswith("/v1/models/"):
            _require_method(request, "GET")
            return await self._models(project, normalise(path.removeprefix("/v1/models").removeprefix("/")))
        if path not in _BY_MODEL:
            raise NotFound(_NO_ROUTE)
        _require_method(request, "POST")
        body = Body(request)
        model = _model_in(await body.read())
        pool = await self._afresh(partial(self._find, request, project, model, is_model=True))
        return await forward(request, body, pool, path + target[len(request.rel_url.raw_path) :], model=model)

    async def _models(self, project: str, name: str) -> web.Response:
        await self._table.refresh()
        pools = self._table.models.get(project, {})
        listed = {
            model: {"id": model, "object": "model", "created": pools[model].listing.created, "owned_by": project}
            for model in sorted(pools)
        }
        if name and name not in listed:
            raise NotFound(unknown("model", name, listed), code="model_not_found", attr="model")
        return web.json_response(listed[name] if name else {"object": "list", "data": list(listed.values())})

    async def _afresh(self, look: Callable[[], T]) -> T:
        """A refusal may be a second out of date, so it stands only after a new reading."""
        try:
            return look()
        except Refusal:
            await self._table.refresh()
        return look()

    def _find(self, request: web.BaseRequest, project: str, name: str, *, is_model: bool) -> Pool:
        self._project(request, project)
        pools: Mapping[str, Pool] = (self._table.models if is_model else self._table.services).get(project, {})
        if (pool := pools.get(name)) is None:
            if is_model:
                raise NotFound(unknown("model", name, pools), code="model_not_found", attr="model")
            raise NotFound(unknown("service", name, pools))
        if pool.listing.state == ServiceState.STOPPED:
            pool.check_open()
        return pool

    def _project(self, request: web.BaseRequest, name: str | None) -> str:
        access = self._access(request)
        if (project := name or access.default_project) not in access.projects:
            advice = "" if name else " Name one in the header OpenAI-Project."
            raise NotFound(f"This token has no project {shown(project)}.{advice}", code="unknown_project")
        return project

    def _access(self, request: web.BaseRequest) -> Access:
        self._require_routes()
        if (secret := bearer_of(request.headers)) is None:
            raise Unauthenticated("Send a token of JCS, as Authorization: Bearer TOKEN.")
        token = self._table.tokens.get(digest := digest_of(secret))
        if token is None or token.expires_at <= time.time():
            raise Unauthenticated(UNUSABLE, code="authentication_failed")
        self._table.used_tokens.add(digest)
        if (header := request.headers.get(acting.HEADER)) is None:
            return token.access
        user = self._table.users.get(name := acting.named_user(header, token.is_portal))
        acting.check_user(name, user.is_operator if user else None, token.access.is_operator)
        assert user
        return replace(user, default_project=token.project) if token.project in user.projects else user

    def _require_routes(self) -> None:
        if self._table.as_of is None:
            raise ServiceUnavailable("The gateway has not reached the database since it started.")


def _require_method(request: web.BaseRequest, method: str) -> None:
    if request.method != method:
        raise WrongMethod(f"This route takes {method}.")


def _model_in(body: bytes) -> str:
    try:
        return normalise(msgspec.json.decode(body, type=_Asked).model)
    except msgspec.ValidationError:
        raise Invalid('The body is a JSON object that names its "model".', code="required", attr="model") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Invalid("The body is not valid JSON.", code="parse_error") from None
