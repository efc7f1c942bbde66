"""Writes events, and says how far they can be read.

Ids are handed out in order, but commit in any. So a writer first takes a shared advisory lock whose key tells the
last id handed out. It blocks nobody: readers only look at it, and stop short of the ids that are still to commit.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from django.db import connection

from events import celery_tasks
from events.models import Delivery, Event, Webhook, WebhookFormat, WebhookStatus
from jcs_common.db import sql
from jcs_common.db.database import insert_rows

_BATCH = 1000
_WEBHOOK = sql.Columns(Webhook, only=["project", "events", "status", "format"])
_FIRST_KEY = 1 << 62  # Far above the keys of `lock_until_commit`.
_LAST_ID = "coalesce(pg_sequence_last_value(pg_get_serial_sequence('events_event', 'id')), 0)"
_LOWEST_MARK = f"""
SELECT min(key) - {_FIRST_KEY} FROM (
    SELECT (classid::bigint << 32) | objid::bigint AS key FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
) marks WHERE key >= {_FIRST_KEY}
"""


def write(events: Sequence[Event]) -> None:
    """Insert the events and their webhook deliveries, in the caller's transaction."""
    if not events:
        return
    assert connection.in_atomic_block
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock_shared({_FIRST_KEY} + {_LAST_ID})")
    insert_rows(events)
    projects = {event.project_id for event in events if event.project_id}
    for webhook in _WEBHOOK.select("WHERE project_id = ANY(%(projects)s)", projects=projects):
        takes = WebhookFormat(webhook.format).takes
        own = (event for event in events if event.project_id == webhook.project_id and takes(event.type))
        wanted = (event for event in own if any(fnmatchcase(event.type, each) for each in webhook.events))
        added = Delivery.objects.bulk_create([Delivery(webhook=webhook, event=event) for event in wanted], _BATCH)
        if added and webhook.status == WebhookStatus.ACTIVE:
            celery_tasks.DELIVER.enqueue(webhook.pk)


def last_id() -> int:
    """The highest event id allocated so far, committed or not."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {_LAST_ID}")
        return int(cursor.fetchone()[0])


def settled_id() -> int:
    """No event with this id or a lower one will appear later."""
    last = last_id()  # Read before the locks: a writer with an id up to this holds its lock or has finished.
    with connection.cursor() as cursor:
        cursor.execute(_LOWEST_MARK)
        (mark,) = cursor.fetchone()
    return int(last if mark is None else min(last, mark))
