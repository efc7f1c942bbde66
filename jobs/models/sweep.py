from django.db import models

from jcs_common.db.leases import Leasable
from jobs.models.task import Task
from storage.models import Version


class Sweep(Leasable):
    """One job of a task file, run for each combination of values. It is due while its outputs wait to be gathered."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="sweeps", db_index=False)
    name = models.CharField()
    size = models.PositiveIntegerField()
    max_running = models.PositiveIntegerField(null=True, blank=True)
    search = models.JSONField(null=True, blank=True, help_text="If its members are trials, which are made one by one.")
    is_read = models.BooleanField(help_text="Whether a later job takes its outputs as an input.")
    is_complete = models.BooleanField(default=False, help_text="Whether the jobs that need it may start.")
    output = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "name"], name="sweep_name_in_task")]
        indexes = [
            models.Index(fields=["name"], name="sweep_by_name"),
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="sweep_by_due_time"),
        ]

    def __str__(self) -> str:
        return f"{self.task}/{self.name}"
