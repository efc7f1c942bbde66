"""Takes one request to an instance, and its answer back. A request that may have arrived is never sent again."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, unquote

from aiohttp import web
from multidict import CIMultiDict

from accounts.sites import Site
from clusters.drivers.kubernetes import proxy
from clusters.endpoints import Location, Way
from gateway import origins, redirects, websockets
from gateway.bodies import KEPT_FOR_RETRY, Body
from gateway.errors import Dropped
from gateway.messages import answer_headers, request_headers
from gateway.pools import Pool
from gateway.sites import headers as site_headers
from inference.links import BROKEN, SWITCHING, Answer, Link, NeverSent
from inference.metrics import count_request
from jcs_common.errors import Invalid, UserError

_CLIENT_LEFT = 499
_READ_WHOLE = 1 << 16  # An answer up to this size goes back in one write.


@dataclass(slots=True)
class Call:
    request: web.BaseRequest
    body: Body
    pool: Pool
    target: str  # The path and query that the instance is asked for.
    is_allowed: Callable[[web.BaseRequest, str], bool]  # Whether a WebSocket to this project may stay open.
    prefix: str = ""  # What was taken off the path.
    model: str | None = None
    site: Site | None = None  # Set if a browser asks at the service's own host name.
    switched_at: float | None = None  # When it became a WebSocket.


async def forward(call: Call) -> web.StreamResponse:
    """Forward a request, and record its metrics.

    If the client leaves, this is cancelled, which closes the connection to the instance.
    """
    began, status = time.monotonic(), _CLIENT_LEFT
    try:
        response = await _forward(call)
        status = response.status
        return response
    except Exception as error:
        status = error.status if isinstance(error, UserError) else 500
        raise
    finally:
        status, ended = (SWITCHING, call.switched_at) if call.switched_at else (status, time.monotonic())
        count_request(call.pool.listing.project, call.pool.listing.name, status, ended - began)


async def _forward(call: Call) -> web.StreamResponse:
    request, body, pool = call.request, call.body, call.pool
    if 0 < body.stated_size <= KEPT_FOR_RETRY:
        await body.read()
    headers = request_headers(request, call.prefix)
    if body.file:
        headers["Content-Length"] = str(body.size)
    if websockets.is_handshake(request):
        websockets.add_upgrade(headers)
    deadline = asyncio.get_running_loop().time() + pool.listing.wait_timeout
    pool.gauge.add(1)
    try:
        while True:
            if not ((upstream := pool.least_busy(call.model)) and (link := upstream.link)):
                await pool.await_change(call.model, deadline)
                continue
            target, sent = _from_browser(call, call.site, headers, link) if call.site else (call.target, headers)
            upstream.begin_request(link)
            try:
                with await send(link, request.method, target, sent, body) as answer:
                    upstream.failures, upstream.problem = 0, ""
                    return await _relay(call, answer, link, upstream.route.location)
            except NeverSent as error:
                upstream.shun(link, str(error))
                if body.is_spent:
                    raise Dropped(f"The instance could not be reached. {error}") from None
            finally:
                upstream.end_request(link)
    finally:
        pool.gauge.add(-1)


def _from_browser(call: Call, site: Site, headers: CIMultiDict[str], link: Link) -> tuple[str, CIMultiDict[str]]:
    sent = site_headers.for_site(headers, site, link.host)
    if link.way == Way.POD_PROXY:  # There, Authorization is for the API server.
        return redirects.without_pod_proxy(call.target), sent
    sent.update(site_headers.own_authorization(call.request.headers))
    return call.target, sent


async def send(link: Link, method: str, target: str, headers: CIMultiDict[str], body: Body) -> Answer:
    try:
        return await link.request(method, target, headers, body.to_send())
    except BROKEN:
        dropped = Dropped("The instance closed the connection without an answer. It may have acted on the request.")
        raise body.refusal or dropped from None


async def _relay(call: Call, answer: Answer, link: Link, instance: Location) -> web.StreamResponse:
    request, headers, project = call.request, answer_headers(answer.headers), call.pool.listing.project
    if call.site:
        site_headers.confine(headers)
    else:
        origins.mark(request, headers)
    if "Location" in headers:
        headers["Location"] = _redirect(call, headers["Location"], link, instance)
    if answer.status == SWITCHING:
        call.switched_at = time.monotonic()
        return await websockets.relay(request, answer, headers, lambda: call.is_allowed(request, project))
    return await relay_body(request, answer, headers, link)


async def relay_body(
    request: web.BaseRequest, answer: Answer, headers: CIMultiDict[str], link: Link
) -> web.StreamResponse:
    if answer.size is not None and answer.size <= _READ_WHOLE:
        try:
            content = answer.content.read_nowait() if answer.content.is_eof() else await answer.content.read()
        except BROKEN:
            raise Dropped("The instance closed the connection in the middle of its answer.") from None
        if link.way == Way.POD_PROXY and answer.status in proxy.OWN_STATUSES and (failure := proxy.failure_in(content)):
            raise (Dropped if failure.was_sent else NeverSent)(failure.message)
        return web.Response(body=content, status=answer.status, reason=answer.reason, headers=headers)
    response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
    try:
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            await response.write(chunk)
        await response.write_eof()
    except BROKEN:
        # Close without ending the response, so that the client cannot take half a response for a whole one.
        if request.transport:
            request.transport.close()
    return response


def _redirect(call: Call, location: str, link: Link, instance: Location) -> str:
    request, listing = call.request, call.pool.listing
    prefix = call.prefix or f"/services/{quote(listing.project)}/{quote(listing.name)}"
    hosts = link.host, instance.authority, request.headers.get("Host", ""), request.headers.get("X-Forwarded-Host", "")
    own, is_pod = {host.lower() for host in hosts}, link.way == Way.POD_PROXY
    if call.site:
        return redirects.on_own_host(location, own, instance.port, prefix, is_pod=is_pod)
    return redirects.through_gateway(location, request.rel_url.raw_path, prefix, own, instance.port, is_pod=is_pod)


def check_path(target: str) -> None:
    """Behind Kubernetes' proxy, a path with `..` would lead to the API server itself."""
    if ".." in (path := unquote(target.partition("?")[0])) and ".." in re.split(r"[/\\]", path):
        raise Invalid("A path cannot contain '..'.")
