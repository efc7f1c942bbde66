from django.db import models

from jobs.models.attempt import Attempt
from jobs.models.totals import Totals


class Meter(Totals):
    """An attempt's latest reading. It is kept apart, so that measuring leaves the attempt's wide row alone."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, related_name="meter")
    asked_at = models.DateTimeField(help_text="When a poll last asked for a reading.")
    clock = models.FloatField(null=True, blank=True, help_text="Of the reading, on its nodes' own clock.")
    gpu_busy_seconds = models.FloatField(default=0)
    gpu_seconds = models.FloatField(default=0)
    idle_seconds = models.FloatField(default=0, help_text="For how long its GPUs have been unused.")
    warned_after = models.FloatField(null=True, blank=True, help_text="The idle seconds at which its job was warned.")
    sample_count = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return f"meter of {self.attempt}"


class Sample(models.Model):
    """What an attempt used in the `seconds` up to `at`."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="samples", db_index=False)
    at = models.DateTimeField()
    seconds = models.FloatField()
    cpus = models.FloatField(null=True, blank=True, help_text="The mean number that were busy, over all nodes.")
    memory = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes, on its fullest node.")
    gpu_utilisation = models.FloatField(null=True, blank=True)
    gpu_memory = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes, on its fullest GPU.")

    class Meta:
        indexes = [models.Index(fields=["attempt", "at"], name="sample_by_time")]

    def __str__(self) -> str:
        return f"{self.attempt} at {self.at}"
