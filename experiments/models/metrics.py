from django.db import models

from jobs.models import Job


class JobMetrics(models.Model):
    """A job's last values, and how far its latest attempt has been read. Most jobs have no such row."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="+")
    last = models.JSONField(default=dict, blank=True, help_text="By name.")
    skipped_lines = models.PositiveBigIntegerField(default=0)
    is_thinned = models.BooleanField(default=False, help_text="Some of the points that it wrote are not kept.")

    attempt = models.PositiveIntegerField(default=0, help_text="The number of the attempt that is read.")
    progress = models.JSONField(default=dict, blank=True, help_text="Of reading that attempt.")
    version = models.PositiveBigIntegerField(default=0, help_text="Of two reads that overlap, only one is recorded.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="Null once that attempt has been read to its end.")
    failing_since = models.DateTimeField(null=True, blank=True, help_text="Since when its last read has failed.")

    class Meta:
        verbose_name_plural = "job metrics"

    def __str__(self) -> str:
        return f"metrics of job {self.job_id}"


class Series(models.Model):
    job = models.ForeignKey(Job, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField()
    points = models.BinaryField(help_text="Steps and values by turns, as doubles. NaN stands for null.")
    width = models.FloatField(default=0, help_text="It keeps one point of each span of this many steps; 0 keeps all.")
    attempt = models.PositiveIntegerField(help_text="The number of the attempt that wrote to it last.")
    last_step = models.FloatField(help_text="Of the point that was written last.")

    class Meta:
        verbose_name_plural = "series"
        constraints = [models.UniqueConstraint(fields=["job", "name"], name="series_name_in_job")]

    def __str__(self) -> str:
        return f"{self.name} of job {self.job_id}"
