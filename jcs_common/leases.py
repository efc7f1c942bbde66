"""Short, renewed claims on rows, so that a dead worker costs seconds.

A row's due time doubles as its lease's expiry: once it passes, the row is anyone's again.
"""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.db import connection, models
from django.db.models.functions import Now

from jcs_common.database import DATABASE_DOWN
from jcs_common.prepared import Statement, updating

logger = logging.getLogger(__name__)


class Leasable(models.Model):
    due_at = models.DateTimeField(null=True, blank=True)
    lease_token = models.UUIDField(null=True, blank=True)

    class Meta:
        abstract = True


Row = TypeVar("Row", bound=Leasable)


def update_unlocked(rows: models.QuerySet[Any], limit: int | None = None, **values: Any) -> list[int]:
    """Update those of `rows` that nobody is changing. It never waits, so it cannot deadlock."""
    return updating_unlocked(rows, limit, **values).run()


def updating_unlocked(rows: models.QuerySet[Any], limit: int | None = None, **values: Any) -> Statement:
    return updating(rows.select_for_update(skip_locked=True, no_key=True, of=["self"])[:limit], **values)


@dataclass(frozen=True)
class Lease(Generic[Row]):
    model: type[Row]
    token: uuid.UUID
    ids: list[int]

    def held(self) -> models.QuerySet[Row]:
        """The rows that nobody has taken over or moved on."""
        return self.model._base_manager.filter(pk__in=self.ids, lease_token=self.token)


def lease_due(rows: models.QuerySet[Row], limit: int) -> AbstractContextManager[Lease[Row]]:
    """Claim up to `limit` due rows, and keep the claim alive for as long as the block runs."""
    return holding(rows.model, lambda token, lasting: claiming(rows, limit, token, lasting).run())


def claiming(rows: models.QuerySet[Any], limit: int, token: uuid.UUID, lasting: timedelta) -> Statement:
    due = rows.filter(due_at__lte=Now()).order_by("due_at", "pk")
    return updating_unlocked(due, limit, lease_token=token, due_at=Now() + lasting)


@contextmanager
def holding(model: type[Row], claim: Callable[[uuid.UUID, timedelta], list[int]]) -> Iterator[Lease[Row]]:
    """As `lease_due`, for a caller that has prepared its `claiming`."""
    token = uuid.uuid4()
    lease = Lease(model, token, claim(token, _lasting()))
    finished = threading.Event()
    if lease.ids:
        threading.Thread(target=_renew, args=(lease, finished), name="lease", daemon=True).start()
    try:
        yield lease
    finally:
        finished.set()


def _lasting() -> timedelta:
    return timedelta(seconds=settings.JCS_LEASE_SECONDS)


def _renew(lease: Lease[Any], finished: threading.Event) -> None:
    try:
        while not finished.wait(settings.JCS_LEASE_SECONDS / 4):
            try:
                update_unlocked(lease.held(), due_at=Now() + _lasting())
            except DATABASE_DOWN as error:
                logger.warning("Could not renew a lease: %s", error)
                connection.close()
    finally:
        connection.close()
