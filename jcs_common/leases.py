"""Short, renewed claims on rows, so that a dead worker costs seconds.

A row's due time doubles as its lease's expiry: once it passes, the row is anyone's again.
"""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.db import connection, models, transaction
from django.db.models.functions import Now

from jcs_common.database import DATABASE_DOWN

logger = logging.getLogger(__name__)


class Leasable(models.Model):
    due_at = models.DateTimeField(null=True, blank=True)
    lease_token = models.UUIDField(null=True, blank=True)

    class Meta:
        abstract = True


Row = TypeVar("Row", bound=Leasable)


def update_unlocked(rows: models.QuerySet[Any], limit: int | None = None, **values: Any) -> list[int]:
    """Update those of `rows` that nobody is changing. It never waits, so it cannot deadlock."""
    with transaction.atomic():
        free = rows.select_for_update(skip_locked=True, no_key=True, of=["self"])
        ids = list(free.values_list("pk", flat=True)[:limit])
        if ids:
            rows.model._base_manager.filter(pk__in=ids).update(**values)
    return ids


@dataclass(frozen=True)
class Lease(Generic[Row]):
    model: type[Row]
    token: uuid.UUID
    ids: list[int]

    def held(self) -> models.QuerySet[Row]:
        """The rows that nobody has taken over or moved on."""
        return self.model._base_manager.filter(pk__in=self.ids, lease_token=self.token)


@contextmanager
def lease_due(rows: models.QuerySet[Row], limit: int) -> Iterator[Lease[Row]]:
    """Claim up to `limit` due rows, and keep the claim alive for as long as the block runs."""
    token = uuid.uuid4()
    due = rows.filter(due_at__lte=Now()).order_by("due_at", "pk")
    lease = Lease(rows.model, token, update_unlocked(due, limit, lease_token=token, due_at=_expiry()))
    finished = threading.Event()
    if lease.ids:
        threading.Thread(target=_renew, args=(lease, finished), name="lease", daemon=True).start()
    try:
        yield lease
    finally:
        finished.set()


def _expiry() -> models.Expression:
    return Now() + timedelta(seconds=settings.JCS_LEASE_SECONDS)


def _renew(lease: Lease[Any], finished: threading.Event) -> None:
    try:
        while not finished.wait(settings.JCS_LEASE_SECONDS / 4):
            try:
                update_unlocked(lease.held(), due_at=_expiry())
            except DATABASE_DOWN as error:
                logger.warning("Could not renew a lease: %s", error)
                connection.close()
    finally:
        connection.close()
