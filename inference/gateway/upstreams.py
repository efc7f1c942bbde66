"""This gateway's connections to one instance."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from clusters.reach import Way
from inference.gateway.directory import Route
from inference.links import Link
from jcs_common.backoff import backoff

logger = logging.getLogger(__name__)

_REOPENED_EVERY = 60  # A cluster's token may expire.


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
                if link := await self._open():
                    closing.create_task(self._close_once_replaced(link))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._must_look.wait(), _REOPENED_EVERY if self.link else 0)
                self._must_look.clear()
                if self.link is None and not self._is_retired:
                    await asyncio.sleep(backoff(self.failures, first=0.25, longest=4).total_seconds())

    async def _open(self) -> Link | None:
        route = self.route
        try:
            endpoint = await asyncio.to_thread(lambda: route.cluster.connect().open_way(route.location))
        except Exception as error:
            if str(error) != self.problem:
                logger.warning("Cannot reach the instance %s on %s: %s", route.instance, route.cluster, error)
            self.problem, self.failures = str(error), self.failures + 1  # A link that still works is kept.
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
            await link.close()
