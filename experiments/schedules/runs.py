"""Runs schedules. A run's task, its event and the next due time are committed together, under the schedule's lock."""

import logging
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from accounts.access import Caller
from events import outbox
from events.models import Event, subject_of
from experiments.models import RunOutcome, Schedule
from experiments.schedules import tasks
from experiments.schedules.cron import next_run
from jcs_common.db import audit, database
from jcs_common.errors import Conflict, Forbidden, NotFound, ServiceUnavailable, UserError
from jobs.models import Task
from jobs.services import submit

logger = logging.getLogger(__name__)

ANY_DUE = "EXISTS (SELECT FROM experiments_schedule WHERE due_at <= now())"
_POSTPONED_FOR = timedelta(seconds=30)
_RECORDED = ["due_at", "last_run_at", "last_outcome", "message", "last_task"]


def run_due() -> None:
    for schedule in Schedule.objects.filter(due_at__lte=Now()).select_related("project", "user").order_by("due_at"):
        try:
            _run(schedule)
        except database.DATABASE_DOWN:
            raise
        except ServiceUnavailable as error:
            _give_up(schedule, RunOutcome.POSTPONED, str(error))
        except UserError as refusal:
            _give_up(schedule, RunOutcome.REFUSED, str(refusal))
        except Exception:
            logger.exception("Could not run schedule %s", schedule.pk)
            _give_up(schedule, RunOutcome.POSTPONED, "JCS met an error of its own. The server's log has it.")


def run_now(schedule: Schedule, caller: Caller, idempotency_key: str = "") -> Task:
    """Submit its task as the caller, paused or not. Its next run stays as it is."""
    caller.require_member(schedule.project)

    def make(**request: Any) -> Task:
        checked = tasks.check(schedule, caller)
        with transaction.atomic():
            if not (locked := Schedule.objects.filter(pk=schedule.pk).select_for_update(no_key=True).first()):
                raise NotFound(f"The schedule {schedule.name!r} has just been deleted.")
            if why := tasks.why_skipped(locked):
                raise Conflict(why, code="overlap")
            task = tasks.store(schedule, checked, caller, **request)
            audit.record("run", locked, locked.project, task=task.pk)
            _record(locked, RunOutcome.SUBMITTED, task=task, actor=caller.user.username)
        return task

    return submit.once(caller, idempotency_key, {"schedule": schedule.pk}, make, lambda: schedule.project)


def why_owner_cannot(schedule: Schedule) -> str:
    """Empty if its owner may submit to its project."""
    if not schedule.user.is_active:
        flaw = "has been deactivated"
    elif not Caller(schedule.user).is_member(schedule.project):
        flaw = "is no longer a member of the project"
    else:
        return ""
    return f"It runs as {schedule.user}, who {flaw}. Resume it or apply it to take it over."


def _run(schedule: Schedule) -> None:
    if why := why_owner_cannot(schedule):
        raise Forbidden(why)
    # Checked before the lock is taken, because a check may read from a store that hangs.
    checked = tasks.check(schedule, owner := Caller(schedule.user))
    with transaction.atomic():
        if locked := _take(schedule):
            if why := tasks.why_skipped(locked):
                _record(locked, RunOutcome.SKIPPED, why)
            else:
                _record(locked, RunOutcome.SUBMITTED, task=tasks.store(locked, checked, owner))


@transaction.atomic
def _give_up(schedule: Schedule, outcome: RunOutcome, why: str) -> None:
    if not (locked := _take(schedule)):
        return
    if outcome == RunOutcome.POSTPONED:
        locked.due_at = database.now() + _POSTPONED_FOR
        if locked.last_outcome == outcome:  # One event is enough for one outage.
            locked.save(update_fields=["due_at"])
            return
    _record(locked, outcome, why)


def _take(seen: Schedule) -> Schedule | None:
    """The locked row with its next due time, unless it has been run or edited since it was read."""
    same = Schedule.objects.filter(pk=seen.pk, due_at=seen.due_at, user=seen.user_id, document=seen.document)
    if locked := same.select_for_update(no_key=True, skip_locked=True).first():
        # From now, so that all the times that an outage missed make one run.
        locked.due_at = next_run(locked.cron, locked.timezone, database.now())
    return locked


def _record(schedule: Schedule, outcome: RunOutcome, why: str = "", task: Task | None = None, actor: str = "") -> None:
    now = database.now()
    schedule.last_run_at, schedule.last_outcome, schedule.message = now, outcome, database.storable(why)
    if task:
        schedule.last_task = task
    schedule.save(update_fields=_RECORDED)
    data = {"name": schedule.name, "schedule": schedule.pk, "message": schedule.message or None}
    event = Event(
        type=f"schedule.{outcome}",
        timestamp=now,
        project_id=schedule.project_id,
        subject=subject_of(schedule),
        actor=actor,
        data=data | ({"task": task.pk} if task else {}),
    )
    outbox.write([event])
