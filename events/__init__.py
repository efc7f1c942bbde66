"""The outbox: every change writes its event here, in the transaction that makes the change."""
