import json
from typing import Any

from django.conf import settings
from django.db import transaction

from accounts.definitions import DefinitionInProject
from experiments.models import Schedule, ScheduleStatus
from experiments.schedules import runs, tasks
from experiments.schedules.cron import next_run
from experiments.schedules.spec import ScheduleSpec
from jcs_common.db import database
from jcs_common.db.definitions import Definition, lock_definitions
from jcs_common.errors import Invalid, NotFound

_OBSERVED = {"user", "next_run_at", "last_run_at", "last_outcome", "message", "last_task"}


class ScheduleDefinition(DefinitionInProject[Schedule, ScheduleSpec]):
    """Any member of its project may write one. Without a caller, it can only parse and describe."""

    model = Schedule
    spec = ScheduleSpec
    observed = Definition.observed | _OBSERVED

    def identity(self, spec: ScheduleSpec) -> dict[str, Any]:
        return {"project": self.caller.project_to_change(spec.project, self._project, "schedule"), "name": spec.name}

    def write(self, row: Schedule, spec: ScheduleSpec) -> None:
        if not row.pk and row.project.schedules.count() >= (limit := settings.JCS_LIMITS.schedules):
            raise Invalid(f"A project is limited to {limit} schedules.", code="limit_exceeded")
        document, status = json.dumps(spec.task, ensure_ascii=False), spec.status or row.status or ScheduleStatus.ACTIVE
        is_retimed = (row.cron, row.timezone) != (spec.cron, spec.timezone)
        is_edited = is_retimed or (row.overlap, row.document) != (spec.overlap, document)
        is_active, was_active = status == ScheduleStatus.ACTIVE, row.status == ScheduleStatus.ACTIVE
        row.cron, row.timezone, row.overlap = spec.cron, spec.timezone, spec.overlap
        row.document, row.status = document, status
        if is_edited or is_active:  # A schedule whose task has become unfit can still be paused.
            checked = tasks.check(row, self.caller)
            row.notify, row.new_warnings = checked.spec.notify, checked.warnings
        # Whoever decides what runs, or that it runs, becomes the owner. So nobody can act as another.
        if is_edited or (is_active and (not was_active or runs.why_owner_cannot(row))):
            row.user = self.caller.user
        if not is_active:
            row.due_at = None
        elif is_retimed or not was_active:
            row.due_at = next_run(row.cron, row.timezone, database.now())
        row.save()

    def describe(self, row: Schedule) -> dict[str, Any]:
        """`user` is no field of the spec. It is here so that a change of owner counts as an update, and is audited."""
        when = {"cron": row.cron, "timezone": row.timezone, "overlap": str(row.overlap), "status": str(row.status)}
        return {"name": row.name, "project": row.project.name, **when, "task": row.task, "user": row.user.username}

    @transaction.atomic
    def set_status(self, row: Schedule, status: ScheduleStatus) -> None:
        lock_definitions()
        if not (current := Schedule.objects.filter(pk=row.pk).first()):
            raise NotFound(f"The schedule {row.name!r} has just been deleted.")
        self.save(self.parse(self.describe(current) | {"status": status}))

    def delete(self, row: Schedule) -> None:
        self.caller.require_member(row.project)
        super().delete(row)
