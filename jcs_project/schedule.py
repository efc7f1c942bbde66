"""The beat schedule. It lives in the database, where operators' edits survive a restart."""

import logging
import time
from typing import Any

from celery.beat import SchedulingError
from django.db import close_old_connections, connection
from django_celery_beat.models import PeriodicTask
from django_celery_beat.schedulers import DatabaseScheduler

from inference.celery_tasks import RECONCILE
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.db.intervals import interval_of
from jobs import celery_tasks
from monitoring import heartbeats

logger = logging.getLogger(__name__)

_CHECK_EVERY = 0.9
_DEFAULTS = [
    (
        "Job loop",
        celery_tasks.JOB_LOOP,
        1,
        "Enqueues whatever is due. Jobs stall without it, and /readyz fails after 15 s.",
    ),
    ("Service loop", RECONCILE, 1, "Checks, scales and replaces the instances of services."),
    (
        "Cluster sync",
        celery_tasks.SYNC_CLUSTERS,
        30,
        "Refreshes each cluster's health and nodes, and looks for orphans.",
    ),
    ("Tidy", celery_tasks.TIDY, 3600, "Removes old logs, events and copies, and content that nothing refers to."),
]


def add_missing_entries() -> None:
    for name, step, seconds, description in _DEFAULTS:
        if not PeriodicTask.objects.filter(task=step.name).exists():
            # Ticks expire, because a delayed tick is useless once later ones are queued.
            PeriodicTask.objects.create(
                name=name,
                task=step.name,
                description=description,
                interval=interval_of(seconds),
                queue=step.worker_queue.full_name(),
                expire_seconds=max(seconds, 10),
            )


class Scheduler(DatabaseScheduler):  # type: ignore[misc]
    """Rides out an outage with one log line a minute, and ticks again as soon as it is over."""

    _quiet_until = _checked_at = 0.0

    def tick(self, *args: Any, **kwargs: Any) -> Any:
        heartbeats.send(heartbeats.BEAT)
        try:
            return super().tick(*args, **kwargs)
        except DATABASE_DOWN as error:
            self._report(error)
            return 1

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery would wake 10 ms early, and spin until the entry is due."""
        return n

    def schedule_changed(self) -> bool:
        # Throttled, because beat calls this several times a second.
        if time.monotonic() < self._checked_at + _CHECK_EVERY:
            return False
        self._checked_at = time.monotonic()
        try:
            close_old_connections()
            connection.ensure_connection()
        except DATABASE_DOWN as error:
            self._report(error)
            return False
        return bool(super().schedule_changed())

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            self.apply_async(entry, advance=False)
        except SchedulingError as error:
            self._report(error)

    @property
    def producer(self) -> None:
        """None, so that each tick takes a producer from the app's pool. Beat's own waits up to 30 s to reconnect."""

    def _report(self, error: Exception) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + 60
            logger.warning("Beat is waiting: %s", str(error).partition("\n")[0])
