"""A request as it goes on to an instance, and the headers of its answer."""

from collections.abc import AsyncIterator

from aiohttp import HttpVersion11, web
from django.conf import settings
from multidict import CIMultiDict, CIMultiDictProxy

from jcs_common.errors import TooLarge
from jcs_common.quantities import describe_size

_HOP_BY_HOP = frozenset({"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"})
_ONLY_FOR_US = _HOP_BY_HOP | {"authorization", "expect", "host", "jcs-act-as"}
# The Kubernetes API server would act on the first.
_ONLY_FOR_US_FROM = ("impersonate-", "proxy-", "x-forwarded-prefix", "x-remote-")


def request_headers(request: web.BaseRequest, prefix: str) -> CIMultiDict[str]:
    headers = _without(request.headers, _ONLY_FOR_US, _ONLY_FOR_US_FROM)
    if "Cookie" in headers and (kept := _others_cookies(headers.popall("Cookie"))):
        headers["Cookie"] = kept
    headers["X-Forwarded-For"] = ", ".join([*headers.getall("X-Forwarded-For", ()), request.remote or "unknown"])
    headers.setdefault("X-Forwarded-Host", request.headers.get("Host", ""))
    headers.setdefault("X-Forwarded-Proto", "http")
    if prefix:
        headers["X-Forwarded-Prefix"] = prefix
    return headers


def _others_cookies(lines: list[str]) -> str:
    """A browser sends the admin's cookies to every port of its host."""
    ours = f"{settings.SESSION_COOKIE_NAME}=", f"{settings.CSRF_COOKIE_NAME}="
    cookies = (each.strip() for line in lines for each in line.split(";"))
    return "; ".join(each for each in cookies if not each.startswith(ours))


def answer_headers(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(headers, _HOP_BY_HOP, ("proxy-",))


def _without(headers: CIMultiDictProxy[str], names: frozenset[str], prefixes: tuple[str, ...]) -> CIMultiDict[str]:
    if (listed := headers.get("Connection", "keep-alive").lower()) != "keep-alive":
        names |= set(listed.replace(",", " ").split()) - {"content-length"}
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (low := name.lower()) not in names and not low.startswith(prefixes)
    )


class Body:
    """It can be offered to another instance for as long as it is in memory, or untouched."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self._limit = request, settings.JCS_LIMITS.request_size
        self.whole: bytes | None = None if request.body_exists else b""
        self.is_spent = False
        self.refusal: TooLarge | None = None
        self._check(request.content_length or 0)

    async def read(self) -> bytes:
        if self.whole is None:
            self.whole = b"".join([chunk async for chunk in self.chunks()])
            self.is_spent = False
        return self.whole

    async def chunks(self) -> AsyncIterator[bytes]:
        request, size, self.is_spent = self._request, 0, True
        is_asking = request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue"
        if is_asking and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async for chunk in request.content.iter_any():
            self._check(size := size + len(chunk))
            yield chunk

    def _check(self, size: int) -> None:
        if size > self._limit:
            self.refusal = TooLarge(f"A request's body is limited to {describe_size(self._limit)}.")
            raise self.refusal
