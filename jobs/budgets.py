"""Counts what each queue has spent of its budget. Placement reads only the result."""

import time
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models.functions import Now

from accounts.models import Project
from events import outbox
from events.models import Event, subject_of
from jcs_common.db import database
from jobs import celery_tasks
from jobs.models import Queue
from jobs.models.queue import BudgetState
from jobs.services.usage import usage

WARN_AT = 0.8
# A count reads all of the period's attempts, so a slow one is repeated less often.
_LEAST_PAUSE, _PAUSE_FOR_EACH_SECOND = 1, 50
_COUNTED = ["spent", "budget_state", "budget_renews_at", "budget_due_at"]


def period(per: str, now: datetime) -> tuple[datetime, datetime]:
    """The week from Monday, or the calendar month, in UTC."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if per == "week":
        monday = today - timedelta(days=today.weekday())
        return monday, monday + timedelta(days=7)
    return today.replace(day=1), (today.replace(day=1) + timedelta(days=31)).replace(day=1)


def limits_of(queue: Queue) -> dict[str, float]:
    return {name: hours for name, hours in (queue.budget or {}).items() if name != "per"}


def count_due() -> None:
    for queue_id in Queue.objects.filter(budget_due_at__lte=Now()).values_list("pk", flat=True):
        with transaction.atomic():
            for queue in Queue.objects.filter(pk=queue_id).select_for_update(no_key=True, skip_locked=True):
                count(queue)


def count(queue: Queue) -> None:
    """The caller holds the queue's lock."""
    if not queue.budget:
        Queue.objects.filter(pk=queue.pk).update(spent={}, budget_state="", budget_renews_at=None, budget_due_at=None)
        queue.refresh_from_db(fields=_COUNTED)
        return
    began, now, limits = time.monotonic(), database.now(), limits_of(queue)
    before = queue.budget_state, queue.budget_renews_at
    start, queue.budget_renews_at = period(queue.budget["per"], now)
    rows = usage(Project.objects.all(), start, now, ["queue"], {"queue": queue.name})
    queue.spent = {name: sum(row[name] for row in rows) for name in limits}
    queue.budget_state = BudgetState.OK
    for state, part in ((BudgetState.WARNING, WARN_AT), (BudgetState.SPENT, 1)):
        if any(queue.spent[name] >= part * hours for name, hours in limits.items()):
            queue.budget_state = state
    pause = max(_LEAST_PAUSE, _PAUSE_FOR_EACH_SECOND * (time.monotonic() - began))
    queue.budget_due_at = min(now + timedelta(seconds=pause), queue.budget_renews_at)
    queue.save(update_fields=_COUNTED)
    if (queue.budget_state, queue.budget_renews_at) != before:
        _announce(queue, before[0] if before[1] == queue.budget_renews_at else BudgetState.OK, now)
        celery_tasks.PLACE.enqueue()


def _announce(queue: Queue, previous: str, now: datetime) -> None:
    """Each mark that has been passed gets an event, even if two were passed between counts."""
    states = BudgetState.values
    passed = states[states.index(previous) + 1 : states.index(queue.budget_state) + 1]
    data = {"queue": queue.name, "budget": queue.budget, "spent": queue.spent}
    outbox.write([Event(type=f"queue.budget_{s}", timestamp=now, subject=subject_of(queue), data=data) for s in passed])
