from django.contrib.auth.models import User
from django.contrib.postgres.indexes import GinIndex
from django.db import models

from accounts.models import Project
from jcs_common.indexes import newest_by, searchable_names
from jobs.models.choices import choices
from jobs.models.queue import Queue
from jobs.states import Priority, TaskState


class Task(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="tasks", db_index=False)
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="tasks", db_index=False)
    user = models.ForeignKey(User, models.PROTECT, related_name="tasks", db_index=False)
    name = models.CharField()
    description = models.TextField(blank=True)
    priority = models.CharField(choices=choices(Priority))
    labels = models.JSONField(default=dict, blank=True)
    document = models.TextField(help_text="The task as submitted, as JSON.")
    owner = models.CharField(blank=True, help_text="What submitted it and replaces it, if not a user.")
    idempotency_key = models.CharField(blank=True)
    request_digest = models.CharField(blank=True)
    job_count = models.PositiveIntegerField()

    state = models.CharField(choices=choices(TaskState))
    counts = models.JSONField(default=dict, help_text="Its jobs, by state.")
    hold_until = models.DateTimeField(
        null=True, blank=True, help_text="Until when a portal may bring its data. Null once it has."
    )
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="task_name_in_project"),
            models.UniqueConstraint(
                fields=["user", "idempotency_key"],
                condition=~models.Q(idempotency_key=""),
                name="one_task_per_key",
            ),
        ]
        indexes = [
            *(newest_by("task", field) for field in ("state", "project", "queue", "user")),
            searchable_names("task"),
            models.Index(
                fields=["hold_until"], condition=models.Q(state="held", hold_until__isnull=False), name="task_by_hold"
            ),
            GinIndex(fields=["labels"], name="task_by_label", opclasses=["jsonb_path_ops"]),
        ]

    def __str__(self) -> str:
        return self.name
