from events.models.audit import AuditEntry
from events.models.event import Event, subject_of
from events.models.webhook import Delivery, DeliveryState, Webhook, WebhookFormat, WebhookStatus

__all__ = [
    "AuditEntry",
    "Delivery",
    "DeliveryState",
    "Event",
    "Webhook",
    "WebhookFormat",
    "WebhookStatus",
    "subject_of",
]
