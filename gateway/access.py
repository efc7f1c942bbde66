"""Authenticates a request, and finds the projects that it may reach."""

import time
from dataclasses import replace

from aiohttp import web

from accounts import acting
from accounts.models import Scope
from accounts.tokens import UNUSABLE, bearer_of, digest_of, out_of_scope
from gateway import websockets
from gateway.directory import Access
from gateway.errors import Unauthenticated
from gateway.table import Table
from jcs_common.errors import NotFound, shown


def project_for(table: Table, request: web.BaseRequest, name: str | None) -> str:
    access = access_of(table, request)
    if (project := name or access.default_project) not in access.projects:
        advice = "" if name else " Name one in the header OpenAI-Project."
        raise NotFound(f"This token has no project {shown(project)}.{advice}", code="unknown_project")
    return project


def _secret_of(request: web.BaseRequest) -> str | None:
    if "Authorization" in request.headers:
        return bearer_of(request.headers)
    return request.headers.get("X-Api-Key", "").strip() or websockets.token_offered(request)


def access_of(table: Table, request: web.BaseRequest) -> Access:
    table.require_routes()
    if (secret := _secret_of(request)) is None:
        raise Unauthenticated("Send a token of JCS, as Authorization: Bearer TOKEN or as x-api-key: TOKEN.")
    token = table.tokens.get(digest := digest_of(secret))
    if token is None or token.expires_at <= time.time():
        raise Unauthenticated(UNUSABLE, code="authentication_failed")
    table.used_tokens.add(digest)
    if not token.may_call:
        raise out_of_scope(Scope.READ)
    if (header := request.headers.get(acting.HEADER)) is None:
        return token.access
    user = table.users.get(name := acting.named_user(header, token.is_portal))
    acting.check_user(name, user.is_operator if user else None, token.access.is_operator)
    assert user
    if token.project and token.only_project:
        return user.tied_to(token.project)
    return replace(user, default_project=token.project) if token.project in user.projects else user
