from django.contrib.auth.models import User
from django.db import models

from events.models import DeliveryState, Event
from jcs_common.db.leases import Leasable


class Notice(Leasable):
    """One mail about one event."""

    event = models.OneToOneField(Event, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    state = models.CharField(choices=DeliveryState, default=DeliveryState.PENDING)
    failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    failing_since = models.DateTimeField(null=True, blank=True)
    message = models.TextField(blank=True, help_text="Why it has not been sent.")

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(state="pending") ^ models.Q(due_at=None), name="pending_notice_is_due"
            )
        ]
        indexes = [models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="notice_by_due_time")]

    def __str__(self) -> str:
        return f"mail about event {self.event_id}"


class NoticeCursor(models.Model):
    """The one row that says how far the outbox has been read for notices."""

    after = models.BigIntegerField(default=0, help_text="An event's id.")

    def __str__(self) -> str:
        return f"after event {self.after}"
