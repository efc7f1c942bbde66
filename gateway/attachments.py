"""The gateway's ways into running jobs. All sessions and apps of one rank share one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from clusters.attach.base import Attachment, CannotAttach
from gateway.table import Table
from jobs.models import Attempt
from jobs.states import STARTED

_KEPT_IDLE = 20  # Seconds. Opening one may take a Slurm step.


@dataclass
class _Shared:
    opening: asyncio.Task[Attachment]
    users: int = 0
    expiry: asyncio.TimerHandle | None = None

    @property
    def is_spent(self) -> bool:
        task = self.opening
        return task.done() and (task.cancelled() or task.exception() is not None or task.result().is_closed)


class Attachments:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._shared: dict[tuple[int, int], _Shared] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def to(self, attempt: int, rank: int = 0) -> AsyncIterator[Attachment]:
        """Raises `ClusterError`, with a message for the user. The caller has checked that the user may get in."""
        if (shared := self._shared.get((attempt, rank))) is None or shared.is_spent:
            shared = self._shared[attempt, rank] = _Shared(asyncio.create_task(self._open(attempt, rank)))
        shared.users += 1
        if shared.expiry:
            shared.expiry.cancel()
        try:
            yield await asyncio.shield(shared.opening)
        finally:
            shared.users -= 1
            if not shared.users:
                shared.expiry = asyncio.get_running_loop().call_later(_KEPT_IDLE, self._drop, (attempt, rank), shared)

    async def close(self) -> None:
        for key, shared in list(self._shared.items()):
            self._drop(key, shared)
        await asyncio.gather(*self._closing)

    async def _open(self, attempt: int, rank: int) -> Attachment:
        attachment = await self._table.in_thread(partial(_attachment, attempt, rank))
        await attachment.open()
        return attachment

    def _drop(self, key: tuple[int, int], shared: _Shared) -> None:
        if self._shared.get(key) is shared:
            del self._shared[key]
        if not (shared.opening.cancel() or shared.is_spent):
            self._closing.add(closing := asyncio.create_task(shared.opening.result().close()))
            closing.add_done_callback(self._closing.discard)


def _attachment(attempt_id: int, rank: int) -> Attachment:
    running = Attempt.objects.filter(pk=attempt_id, phase__in=STARTED)
    if not ((attempt := running.select_related("cluster").first()) and (cluster := attempt.cluster)):
        raise CannotAttach("The job has ended.")
    if not cluster.reachable_from_here:
        raise CannotAttach(
            f"The cluster {cluster} belongs to the machine {cluster.machine}, and this gateway does not."
        )
    return cluster.connect().attach(attempt.ref, rank)
