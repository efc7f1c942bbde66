"""Reads the outbox for events that someone wants a mail about. The notices and the cursor are committed together."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models.functions import Now

from events import outbox
from events.models import Event
from experiments.models import Notice, NoticeCursor, RunOutcome, Schedule
from experiments.notices.summaries import TASK_ENDS
from jobs.models import Task
from jobs.spec.schema import NotifyOn

ANY_UNREAD = "(SELECT max(id) FROM events_event) > coalesce((SELECT after FROM experiments_noticecursor), 0)"
_REFUSED = f"schedule.{RunOutcome.REFUSED}"
_IDS_AT_ONCE = 20_000


def collect() -> None:
    after = NoticeCursor.objects.get_or_create(pk=1)[0].after
    settled = outbox.settled_id() if outbox.last_id() > after else after
    while after < settled:
        after = _advance(settled)


@transaction.atomic
def _advance(settled: int) -> int:
    cursor = NoticeCursor.objects.select_for_update().get(pk=1)
    if (until := min(settled, cursor.after + _IDS_AT_ONCE)) > cursor.after:
        events = Event.objects.filter(pk__gt=cursor.after, pk__lte=until, type__in=[*TASK_ENDS, _REFUSED])
        Notice.objects.bulk_create(_notices_of(list(events.order_by("pk"))))
        cursor.after = until
        cursor.save()
    return cursor.after


def _notices_of(events: Sequence[Event]) -> list[Notice]:
    asked = {}
    for model, noun in ((Task, "task"), (Schedule, "schedule")):
        ids = {event.data[noun] for event in events if event.type.startswith(noun)}
        for pk, user_id, ends in model.objects.filter(pk__in=ids).values_list("pk", "user", "notify"):
            asked[f"{noun}:{pk}"] = user_id, ends
    notices = []
    for event in events:
        user_id, ends = asked.get(event.subject, (0, []))
        if (NotifyOn.FAILED if event.type == _REFUSED else event.data["state"]) in ends:
            notices.append(Notice(event=event, user_id=user_id, due_at=Now()))
    return notices
