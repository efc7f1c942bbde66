from django.db import models


class LineWait(models.Model):
    """Why the queued jobs of one shape wait. It is kept once, so that a pass never writes to the whole backlog."""

    shape = models.CharField(primary_key=True)
    reason = models.CharField()
    message = models.TextField()

    def __str__(self) -> str:
        return self.message
