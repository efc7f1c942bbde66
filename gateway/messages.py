"""The headers of a request as it goes on to an instance, and those of its answer."""

import re

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from accounts import tokens
from gateway import websockets

_HOP_BY_HOP = "connection|keep-alive|te|trailer|transfer-encoding|upgrade|proxy-.*"
_NOT_FOR_CLIENTS = re.compile(_HOP_BY_HOP, re.IGNORECASE)
_NOT_FOR_INSTANCES = re.compile(
    # The Kubernetes API server would act on impersonate- and x-remote-.
    f"{_HOP_BY_HOP}|authorization|expect|host|jcs-act-as|x-forwarded-prefix.*|impersonate-.*|x-remote-.*",
    re.IGNORECASE,
)
OWN_COOKIE = re.compile(r"(?:__Host-)?jcs_(?:session|csrf|visit)\s*=")


def request_headers(request: web.BaseRequest, prefix: str) -> CIMultiDict[str]:
    headers = _without(request.headers, _NOT_FOR_INSTANCES)
    # An X-Api-Key that is not a JCS token is meant for the instance, and is passed on.
    if "X-Api-Key" in headers and any(key.strip().startswith(tokens.PREFIX) for key in headers.getall("X-Api-Key")):
        del headers["X-Api-Key"]
    if websockets.PROTOCOLS in headers:
        websockets.drop_token(request, headers)
    if "Cookie" in headers and (kept := _others_cookies(headers.popall("Cookie"))):
        headers["Cookie"] = kept
    headers["X-Forwarded-For"] = ", ".join([*headers.getall("X-Forwarded-For", ()), request.remote or "unknown"])
    headers.setdefault("X-Forwarded-Host", request.headers.get("Host", ""))
    headers.setdefault("X-Forwarded-Proto", "http")
    if prefix:
        headers["X-Forwarded-Prefix"] = prefix
    return headers


def _others_cookies(lines: list[str]) -> str:
    """The cookies without JCS's own. A browser sends the admin's to every port of the host."""
    cookies = (each.strip() for line in lines for each in line.split(";"))
    return "; ".join(each for each in cookies if not OWN_COOKIE.match(each))


def answer_headers(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(headers, _NOT_FOR_CLIENTS)


def _without(headers: CIMultiDictProxy[str], names: re.Pattern[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in filter(names.fullmatch, headers):
        kept.popall(name, None)
    if (listed := headers.get("Connection", "keep-alive").lower()) != "keep-alive":
        for name in set(listed.replace(",", " ").split()) - {"content-length"}:
            kept.popall(name, None)
    return kept
