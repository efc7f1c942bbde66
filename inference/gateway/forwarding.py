"""Takes one request to an instance, and its answer back. A request that may have arrived is never sent again."""

import asyncio
import time

from aiohttp import web
from multidict import CIMultiDict

from clusters.drivers.kubernetes import proxy
from clusters.reach import Way
from inference.gateway.errors import Dropped
from inference.gateway.messages import Body, answer_headers, request_headers
from inference.gateway.pools import Pool
from inference.links import BROKEN, Answer, Link, NeverSent
from inference.metrics import count_request
from jcs_common.errors import Refusal

_CLIENT_LEFT = 499
_READ_WHOLE = 1 << 16  # An answer up to this size goes back in one write.
_KEPT_FOR_RETRY = 1 << 20


async def forward(
    request: web.BaseRequest, body: Body, pool: Pool, target: str, *, prefix: str = "", model: str | None = None
) -> web.StreamResponse:
    """If the client leaves, this is cancelled, which closes the connection to the instance."""
    began, status = time.monotonic(), _CLIENT_LEFT
    try:
        response = await _forward(request, body, pool, target, prefix, model)
        status = response.status
        return response
    except Exception as error:
        status = error.status if isinstance(error, Refusal) else 500
        raise
    finally:
        count_request(pool.listing.project, pool.listing.name, status, time.monotonic() - began)


async def _forward(
    request: web.BaseRequest, body: Body, pool: Pool, target: str, prefix: str, model: str | None
) -> web.StreamResponse:
    if 0 < (request.content_length or 0) <= _KEPT_FOR_RETRY:
        await body.read()
    headers = request_headers(request, prefix)
    deadline = asyncio.get_running_loop().time() + pool.listing.wait_timeout
    pool.gauge.add(1)
    try:
        while True:
            if not ((upstream := pool.least_busy(model)) and (link := upstream.link)):
                await pool.await_change(model, deadline)
                continue
            upstream.begin_request(link)
            try:
                with await _send(link, request.method, target, headers, body) as answer:
                    upstream.failures, upstream.problem = 0, ""
                    return await _relay(request, answer, link)
            except NeverSent as error:
                upstream.shun(link, str(error))
                if body.is_spent:
                    raise Dropped(f"The instance could not be reached. {error}") from None
            finally:
                upstream.end_request(link)
    finally:
        pool.gauge.add(-1)


async def _send(link: Link, method: str, target: str, headers: CIMultiDict[str], body: Body) -> Answer:
    try:
        return await link.request(method, target, headers, body.chunks() if body.whole is None else body.whole)
    except BROKEN:
        dropped = Dropped("The instance closed the connection without an answer. It may have acted on the request.")
        raise body.refusal or dropped from None


async def _relay(request: web.BaseRequest, answer: Answer, link: Link) -> web.StreamResponse:
    headers, size = answer_headers(answer.headers), answer.size
    if size is not None and size <= _READ_WHOLE:
        try:
            content = await answer.content.read()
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
        # With no proper end, so that half an answer cannot pass for a whole one.
        if request.transport:
            request.transport.close()
    return response
