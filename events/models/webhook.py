from django.db import models
from django.db.models.functions import Now

from accounts.models import Project
from events.models.event import Event
from jcs_common.db.indexes import listed_by
from jcs_common.encryption import EncryptedText


class WebhookStatus(models.TextChoices):
    ACTIVE = "active"
    PAUSED = "paused"


class WebhookFormat(models.TextChoices):
    JSON = "json"
    SLACK = "slack"

    def takes(self, event_type: str) -> bool:
        """People read Slack, so it gets a message for a task, and none for each of its jobs."""
        return self != WebhookFormat.SLACK or not event_type.startswith("job.")


class DeliveryState(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Webhook(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks", db_index=False)
    name = models.CharField()
    url = models.CharField(help_text="A Slack URL is a secret, so here its path is a placeholder.")
    url_credentials = EncryptedText(blank=True, default="", db_default="", editable=False)
    format = models.CharField(choices=WebhookFormat, default=WebhookFormat.JSON, db_default=WebhookFormat.JSON.value)
    is_approved = models.BooleanField(default=False, help_text="An operator gave the URL, so it may be on any host.")
    events = models.JSONField(help_text="Patterns of types.")
    status = models.CharField(choices=WebhookStatus, default=WebhookStatus.ACTIVE)
    secret = models.CharField(help_text="A placeholder.")
    credentials = EncryptedText(editable=False)
    old_credentials = EncryptedText(blank=True, editable=False)
    old_secret_until = models.DateTimeField(null=True, blank=True, help_text="The secret before this one signs too.")
    created_at = models.DateTimeField(auto_now_add=True)

    due_at = models.DateTimeField(db_default=Now(), help_text="Until then it is being called, or is left alone.")
    lease_token = models.UUIDField(null=True, blank=True)
    failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    failing_since = models.DateTimeField(null=True, blank=True)
    message = models.TextField(blank=True, help_text="Why the latest call failed.")

    new_secret = ""  # The plaintext secret, set only during the request that generated it.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="webhook_name_in_project")]

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    # No database constraint, so that editing or deleting a webhook can never block or fail a job's transaction.
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_constraint=False, db_index=False)
    event = models.ForeignKey(Event, models.CASCADE, related_name="deliveries")
    state = models.CharField(choices=DeliveryState, default=DeliveryState.PENDING)
    due_at = models.DateTimeField(null=True, blank=True, db_default=Now())
    failures = models.PositiveIntegerField(default=0, help_text="In a row.")
    failing_since = models.DateTimeField(null=True, blank=True)
    attempts = models.JSONField(default=list, blank=True, help_text="The latest calls.")

    class Meta:
        verbose_name_plural = "deliveries"
        constraints = [
            models.CheckConstraint(
                condition=models.Q(state="pending") ^ models.Q(due_at=None), name="pending_delivery_is_due"
            )
        ]
        indexes = [
            *(listed_by("delivery", field) for field in ("webhook", "state")),
            models.Index(
                fields=["webhook", "due_at", "id"],
                condition=models.Q(due_at__isnull=False),
                name="delivery_by_due_time",
            ),
        ]

    def __str__(self) -> str:
        return f"event {self.event_id}"
