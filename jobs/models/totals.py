from django.db import models

TOTALS = ("cpu_seconds", "peak_memory", "gpu_utilisation", "peak_gpu_memory")


class Totals(models.Model):
    """What an attempt has really used. Null is unknown."""

    cpu_seconds = models.FloatField(null=True, blank=True, help_text="Over all its nodes.")
    peak_memory = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes, on its fullest node.")
    gpu_utilisation = models.FloatField(null=True, blank=True, help_text="The mean, from 0 to 1.")
    peak_gpu_memory = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes, on its fullest GPU.")

    class Meta:
        abstract = True
