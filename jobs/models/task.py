from django.contrib.auth.models import User
from django.db import models

from accounts.models import Project
from jcs_common.db.indexes import POSITION, listed_by, searchable_names
from jobs.labels import label_digest
from jobs.models.choices import choices
from jobs.models.queue import Queue
from jobs.states import Priority, TaskState


class Task(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="tasks", db_index=False)
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="tasks", db_index=False)
    user = models.ForeignKey(User, models.PROTECT, related_name="tasks", db_index=False)
    name = models.CharField()
    asked_name = models.CharField(blank=True, db_default="", default="", help_text="Its name before any suffix.")
    rerun_of = models.BigIntegerField(null=True, blank=True, help_text="A task's id. That task may be gone.")
    description = models.TextField(blank=True)
    priority = models.CharField(choices=choices(Priority))
    labels = models.JSONField(default=dict, blank=True)
    document = models.TextField(help_text="The task as submitted, as JSON.")
    source = models.JSONField(null=True, blank=True, help_text="The commit that its code came from.")
    warnings = models.JSONField(default=list, blank=True, help_text="From its submit, and the first of its jobs'.")
    owner = models.CharField(blank=True, help_text="What submitted it and replaces it, if not a user.")
    idempotency_key = models.CharField(blank=True)
    request_digest = models.CharField(blank=True)
    job_count = models.PositiveIntegerField()

    state = models.CharField(choices=choices(TaskState))
    counts = models.JSONField(default=dict, help_text="Its jobs, by state.")
    excused = models.JSONField(default=dict, db_default={}, blank=True, help_text="Those that its state leaves out.")
    notify = models.JSONField(default=list, db_default=[], blank=True, help_text="The ends that its user is told of.")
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
            *(listed_by("task", field) for field in ("state", "project", "queue", "user")),
            searchable_names("task"),
            models.Index(models.F("project"), models.F("asked_name"), models.F("id") * 1, name="task_by_asked_name"),
            models.Index(
                fields=["hold_until"], condition=models.Q(state="held", hold_until__isnull=False), name="task_by_hold"
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def lineage(self, job_name: str, **more: object) -> dict[str, object]:
        """What an output records about where it came from."""
        return {"task": self.pk, "task_name": self.name, "job_name": job_name, **more}


class Label(models.Model):
    """One of a task's labels, for finding the newest tasks that have it."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="label_rows")
    digest = models.BigIntegerField(help_text="Of its key and its value, which may be too long for an index.")

    class Meta:
        indexes = [listed_by("label", "digest", key="task")]

    def __str__(self) -> str:
        return f"a label of task {self.task_id}"


def labelled(tasks: models.QuerySet[Task], key: str, value: str) -> models.QuerySet[Task]:
    found = tasks.filter(label_rows__digest=label_digest(key, value))
    if POSITION in found.query.annotations:
        return found
    return found.annotate(**{POSITION: models.F("label_rows__task") + 0})
