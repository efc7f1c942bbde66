import json
from collections.abc import Sequence
from typing import Any

from django.contrib.auth.models import User
from django.db import models

from accounts.models import Project
from jobs.models import Task
from jobs.warnings import JobWarning


class ScheduleStatus(models.TextChoices):
    ACTIVE = "active"
    PAUSED = "paused"


class Overlap(models.TextChoices):
    SKIP = "skip"
    ALLOW = "allow"


class RunOutcome(models.TextChoices):
    SUBMITTED = "submitted"
    SKIPPED = "skipped"
    REFUSED = "refused"
    POSTPONED = "postponed"


class Schedule(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="schedules", db_index=False)
    name = models.CharField()
    user = models.ForeignKey(User, models.PROTECT, related_name="schedules", help_text="Its tasks are this user's.")
    cron = models.CharField()
    timezone = models.CharField()
    overlap = models.CharField(choices=Overlap)
    status = models.CharField(choices=ScheduleStatus)
    # Not a JSONField, which would reorder the task's params and sweeps.
    document = models.TextField(help_text="Its task, as JSON.")
    notify = models.JSONField(default=list, blank=True, help_text="Its task's.")
    created_at = models.DateTimeField(auto_now_add=True)

    due_at = models.DateTimeField(null=True, blank=True, help_text="Its next run.")
    last_run_at = models.DateTimeField(null=True, blank=True)
    last_outcome = models.CharField(choices=RunOutcome, blank=True)
    message = models.TextField(blank=True, help_text="Why its last run made no task.")
    last_task = models.ForeignKey(Task, models.SET_NULL, null=True, blank=True, related_name="+")

    new_warnings: Sequence[JobWarning] = ()  # Of its task, set only during the request that checked it.

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="schedule_name_in_project"),
            models.CheckConstraint(
                condition=models.Q(status="active") ^ models.Q(due_at=None), name="active_schedule_is_due"
            ),
        ]
        indexes = [models.Index(fields=["due_at"], name="schedule_by_due_time")]

    def __str__(self) -> str:
        return self.name

    @property
    def task(self) -> dict[str, Any]:
        return dict(json.loads(self.document))
