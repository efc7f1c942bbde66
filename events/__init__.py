"""The outbox that every change writes to, the feed and webhooks that read it, and the audit trail."""
