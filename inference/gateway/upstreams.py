"""This gateway's connections to one instance."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import aiohttp

from clusters.reach import Endpoint, Way
from inference.gateway.directory import Route
from jcs_common.backoff import backoff

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
# Shorter than servers keep theirs, so that no request goes out on a connection just as it is closed.
_KEPT_IDLE = {Way.DIRECT: 1, Way.TUNNEL: 1, Way.POD_PROXY: 30}
_REOPENED_EVERY = 60  # A cluster's token may expire.


class Link:
    """Once it has been replaced, it closes when its last request ends."""

    def __init__(self, endpoint: Endpoint, way: Way) -> None:
        self.endpoint, self.way = endpoint, way
        self.in_flight = 0
        connector: aiohttp.BaseConnector
        if endpoint.socket:
            connector = aiohttp.UnixConnector(endpoint.socket.path, limit=0, keepalive_timeout=_KEPT_IDLE[way])
        else:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEPT_IDLE[way], ssl=endpoint.tls or True)
        self.session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            proxy=endpoint.proxy,
        )


class Upstream:
    """`link` is None while the instance cannot be reached, so that no request waits on it."""

    def __init__(self, route: Route, on_open: Callable[[], None]) -> None:
        self.route, self._on_open = route, on_open
        self.link: Link | None = None
        self.problem = ""
        self.in_flight = self.chosen_at = self.failures = 0
        self._is_retired = False
        self._must_look = asyncio.Event()
        self.keeper = asyncio.create_task(self._keep_open())

    def shun(self, link: Link, problem: str) -> None:
        if link is self.link:
            self.link, self.problem, self.failures = None, problem, self.failures + 1
            self._must_look.set()

    def retire(self) -> None:
        self.link, self._is_retired = None, True
        self._must_look.set()

    async def _keep_open(self) -> None:
        async with asyncio.TaskGroup() as closing:
            while not self._is_retired:
                link = await self._open()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._must_look.wait(), _REOPENED_EVERY if link else 0)
                self._must_look.clear()
                if link:
                    closing.create_task(self._close_once_replaced(link))
                if self.link is None and not self._is_retired:
                    await asyncio.sleep(backoff(self.failures, first=0.25, longest=4).total_seconds())
        with suppress(Exception):
            await asyncio.to_thread(lambda: self.route.cluster.connect().close_way(self.route.location))

    async def _open(self) -> Link | None:
        route = self.route
        try:
            endpoint = await asyncio.to_thread(lambda: route.cluster.connect().open_way(route.location))
        except Exception as error:
            if str(error) != self.problem:
                logger.warning("Cannot reach the instance %s on %s: %s", route.instance, route.cluster, error)
            self.link, self.problem, self.failures = None, str(error), self.failures + 1
            return None
        if not self._is_retired:
            self.link = Link(endpoint, Way(route.location.way))
            self._on_open()
        return self.link

    async def _close_once_replaced(self, link: Link) -> None:
        try:
            while link is self.link or link.in_flight:
                await asyncio.sleep(0.2)
        finally:
            await link.session.close()
