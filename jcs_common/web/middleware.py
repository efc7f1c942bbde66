"""Answers that come before, or instead of, any view."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.utils.deprecation import MiddlewareMixin

from jcs_common.db.database import DATABASE_DOWN
from jcs_common.errors import Conflict, Invalid, UserError
from jcs_common.formats.versions import CLIENT_AGENT, SERVER_HEADER, release_of
from jcs_common.web.errors import database_down, error_body

# Raise this in a release whose answers an older client would misread.
OLDEST_CLIENT = "0.1.0"


def error_response(refusal: UserError) -> JsonResponse:
    return JsonResponse(error_body(refusal), status=refusal.status)


class ClientAddressMiddleware(MiddlewareMixin):
    """Each proxy appends its caller to X-Forwarded-For. Earlier entries come from the client, and are not trusted."""

    def process_request(self, request: HttpRequest) -> None:
        added = request.headers.get("X-Forwarded-For", "").split(",")
        if 0 < settings.JCS_PROXIES <= len(added):
            with suppress(ValueError):
                request.META["REMOTE_ADDR"] = str(ip_address(added[-settings.JCS_PROXIES].strip()))


class VersionMiddleware(MiddlewareMixin):
    """Names this release in the API's answers, and turns away clients that are too old for it."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        agent = request.headers.get("User-Agent", "")
        client = release_of(agent.removeprefix(CLIENT_AGENT)) if agent.startswith(CLIENT_AGENT) else ()
        if client and client < release_of(OLDEST_CLIENT):
            detail = f"This server (JCS {settings.JCS_VERSION}) needs a client of {OLDEST_CLIENT} or later."
            return error_response(Conflict(f"{detail} Upgrade the client.", code="client_older"))
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if request.path_info.startswith("/api/"):
            response[SERVER_HEADER] = settings.JCS_VERSION
        return response


class _WatchedQuery(QueryDict):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.read: set[str] = set()
        super().__init__(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def getlist(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().getlist(name, default)


class IgnoredParametersMiddleware(MiddlewareMixin):
    """Names the query parameters that a route never read. Refusing them would break programs that send some today."""

    def process_request(self, request: HttpRequest) -> None:
        if request.path_info.startswith("/api/v1/") and request.GET:
            request.GET = _WatchedQuery(request.GET.urlencode())  # type: ignore[assignment]

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        query = request.GET if response.status_code < 300 else None
        if isinstance(query, _WatchedQuery) and (ignored := [name for name in query if name not in query.read]):
            response["JCS-Ignored-Parameters"] = ", ".join(quote(name[:100]) for name in ignored[:20])
        return response


class UserErrorMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        try:
            request.get_host()
        except DisallowedHost:
            detail = "JCS does not answer to this host name. An operator can add it to JCS_ALLOWED_HOSTS."
            return error_response(Invalid(detail, code="unknown_host"))
        # PostgreSQL cannot compare text that holds a NUL, so no lookup may see one.
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return error_response(Invalid("The URL contains a NUL character."))
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return error_response(database_down(error)) if isinstance(error, DATABASE_DOWN) else None
