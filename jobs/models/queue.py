from django.db import models

from jobs.placement.snapshot import QueueView

DEFAULT_QUEUE = "default"


class QueueStatus(models.TextChoices):
    OPEN = "open"
    PAUSED = "paused"
    CLOSED = "closed"


class Queue(models.Model):
    name = models.CharField(unique=True)
    status = models.CharField(choices=QueueStatus, default=QueueStatus.OPEN)
    # Names, not links: deleting the last one listed must not open the queue to all.
    clusters = models.JSONField(null=True, blank=True, help_text="Null allows all.")
    projects = models.JSONField(null=True, blank=True, help_text="Null allows all.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def view(self) -> QueueView:
        clusters = None if self.clusters is None else frozenset(self.clusters)
        return QueueView(self.name, clusters, self.status == QueueStatus.PAUSED)
