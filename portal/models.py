from django.db import models

from jobs.models import Task


class Handover(models.Model):
    """The data of a task that createTask made, for runTask to complete."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.CharField()
    items = models.JSONField(help_text="Each with its place on the clusters that have it.")

    def __str__(self) -> str:
        return f"data of task {self.task_id}"
