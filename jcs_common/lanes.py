from enum import StrEnum


class Lane(StrEnum):
    """Celery queues. Transfers have their own, so that they never delay a poll or a cancel."""

    STEPS = "steps"
    TRANSFERS = "transfers"

    def queue(self, machine: str = "") -> str:
        return f"{self}.{machine}" if machine else str(self)
