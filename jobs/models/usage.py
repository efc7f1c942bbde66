from django.db import models

from accounts.models import Project
from clusters.resources import WHOLE
from jobs.models.totals import Totals


class PastUsage(Totals):
    """What an attempt held and used, kept once its task has been deleted. The fields are named as an attempt's."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="past_usage")
    user = models.CharField()
    queue = models.CharField()
    cluster_name = models.CharField()
    cpu = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    shares = models.JSONField()
    gpu_share = models.PositiveSmallIntegerField(default=WHOLE, db_default=WHOLE)
    is_borrowed = models.BooleanField(default=False, db_default=False)
    preempted_by = models.BigIntegerField(null=True, blank=True)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name_plural = "past usage"

    def __str__(self) -> str:
        return f"{self.user} on {self.cluster_name} at {self.started_at}"
