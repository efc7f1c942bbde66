"""The gateway's cache of routes and tokens, refreshed in the background. It is kept while the database is down."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from django.db import close_old_connections

from accounts.tokens import note_uses
from gateway.directory import Access, Credential, Directory, Registry
from gateway.pools import Pool
from inference.states import ServiceState
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.errors import ServiceUnavailable, UserError

logger = logging.getLogger(__name__)

# Seconds. The shortest pause bounds the queries that a flood of requests can cause.
_USUAL_PAUSE, _SHORTEST_PAUSE = 1, 0.2
_PATIENCE = 2
T = TypeVar("T")


class Table:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._thread = registry, ThreadPoolExecutor(1, "database")
        self.tokens: Mapping[str, Credential] = {}
        self.users: Mapping[str, Access] = {}
        self.visitors: Mapping[int, Access] = {}
        self.seen_visitors: set[int] = set()  # The users who have come with a cookie. Only theirs are read.
        self.used_tokens: set[str] = set()  # Since the last report.
        self.services: dict[str, dict[str, Pool]] = {}  # By project and name.
        self.models: dict[str, dict[str, Pool]] = {}
        self.as_of: datetime | None = None
        self._pools: dict[int, Pool] = {}
        self._is_down = self._is_urgent = False
        self._is_wanted, self._next_read = asyncio.Event(), asyncio.Event()

    def require_routes(self) -> None:
        if self.as_of is None:
            raise ServiceUnavailable("The gateway has not reached the database since it started.")

    def pool(self, service: int) -> Pool | None:
        return self._pools.get(service)

    async def afresh(self, look: Callable[[], T]) -> T:
        """Run a lookup.

        If it raises `UserError`, refresh the table and try once more, since the table may be a second out of date.
        """
        try:
            return look()
        except UserError:
            await self.refresh()
        return look()

    async def refresh(self) -> None:
        """Wait for a database read that begins after now, so that the table has what a user has just created."""
        if not self._is_down:
            self._is_wanted.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_read.wait(), _PATIENCE)

    async def keep_fresh(self) -> None:
        while True:
            this_read, self._next_read = self._next_read, asyncio.Event()
            self._is_wanted.clear()
            try:
                read = partial(self._registry.read, frozenset(self.seen_visitors))
                self._follow(directory := await self.in_thread(read))
                this_read.set()
                await self._report(directory.as_of)
                self._is_down = False
            except DATABASE_DOWN as error:
                if not self._is_down:
                    logger.warning("The gateway goes on with what it knows: %s", str(error).partition("\n")[0])
                self._is_down = True
            except Exception:
                logger.exception("The gateway could not read its routes")
            this_read.set()
            await asyncio.sleep(_SHORTEST_PAUSE)
            if not any(pool.waiting for pool in self._pools.values()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_wanted.wait(), _USUAL_PAUSE - _SHORTEST_PAUSE)

    async def close(self) -> None:
        with suppress(*DATABASE_DOWN):
            await self.in_thread(self._registry.sign_off)
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _hurry(self) -> None:
        self._is_urgent = True
        self._is_wanted.set()

    def _follow(self, directory: Directory) -> None:
        self.as_of, self.tokens, self.services, self.models = directory.as_of, directory.tokens, {}, {}
        self.users, self.visitors = directory.users, directory.visitors
        gone, self._pools = self._pools, {}
        for listing in directory.services:
            pool = gone.pop(listing.id) if listing.id in gone else Pool(listing, self._hurry)
            self._pools[listing.id] = pool
            pool.follow(listing)
            self.services.setdefault(listing.project, {})[listing.name] = pool
            # An old version keeps its model's name for as long as it serves.
            models = self.models.setdefault(listing.project, {})
            for name in (name for route in listing.routes for name in route.models):
                models.setdefault(name, pool)
            models |= dict.fromkeys(listing.models, pool)
        for pool in gone.values():
            pool.follow(replace(pool.listing, state=ServiceState.DELETED, routes=[]))
        self._pools |= {key: pool for key, pool in gone.items() if not pool.is_spent}

    async def _report(self, as_of: datetime) -> None:
        held: Counter[int] = Counter()
        for instance, count in (each for pool in self._pools.values() for each in pool.held()):
            held[instance] += count
        load = {key: mean for key, pool in self._pools.items() if (mean := pool.gauge.mean())}
        is_urgent, self._is_urgent = self._is_urgent, False
        await self.in_thread(partial(self._registry.report, as_of, dict(held), load, is_urgent))
        used, self.used_tokens = self.used_tokens, set()
        if used:
            await self.in_thread(partial(note_uses, used))

    async def in_thread(self, call: Callable[[], T]) -> T:
        def run() -> T:
            close_old_connections()
            return call()

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)
