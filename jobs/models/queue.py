from collections.abc import Callable, Mapping

from django.db import models

from jcs_common.formats.quantities import parse_cpu, parse_size
from jobs.placement.snapshot import DEFAULT_MIN_RUN, QueueView

DEFAULT_QUEUE = "default"


class QueueStatus(models.TextChoices):
    OPEN = "open"
    PAUSED = "paused"
    CLOSED = "closed"


class BudgetState(models.TextChoices):
    OK = "ok"
    WARNING = "warning"
    SPENT = "spent"


class Queue(models.Model):
    name = models.CharField(unique=True)
    status = models.CharField(choices=QueueStatus, default=QueueStatus.OPEN)
    # Names, not links: deleting the last one listed must not open the queue to all.
    clusters = models.JSONField(null=True, blank=True, help_text="Null allows all.")
    projects = models.JSONField(null=True, blank=True, help_text="Null allows all.")
    quota = models.JSONField(default=dict, blank=True, help_text="In use at once, summed over clusters.")
    user_quota = models.JSONField(default=dict, blank=True, help_text="The same, for each user.")
    weight = models.FloatField(default=1, help_text="For fair share.")
    borrow = models.JSONField(default=dict, db_default={}, blank=True, help_text="Above the quota, if preemptible.")
    min_run = models.PositiveIntegerField(default=DEFAULT_MIN_RUN, db_default=DEFAULT_MIN_RUN, help_text="Seconds.")
    idle_gpu_timeout = models.PositiveIntegerField(null=True, blank=True, help_text="Seconds.")
    budget = models.JSONField(null=True, blank=True, help_text="Hours, for each week or month.")
    spent = models.JSONField(default=dict, db_default={}, blank=True, help_text="Of the budget, when last counted.")
    budget_state = models.CharField(choices=BudgetState, blank=True, default="", db_default="")
    budget_renews_at = models.DateTimeField(null=True, blank=True)
    budget_due_at = models.DateTimeField(null=True, blank=True, help_text="When the spending is next counted.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def view(self) -> QueueView:
        clusters = None if self.clusters is None else frozenset(self.clusters)
        spent_until = self.budget_renews_at if self.budget_state == BudgetState.SPENT else None
        return QueueView(
            self.name,
            clusters,
            self.status == QueueStatus.PAUSED,
            _amounts(self.quota),
            _amounts(self.user_quota),
            self.weight,
            # An older version of JCS can remove a quota, and knows nothing of its borrow.
            {name: amount for name, amount in _amounts(self.borrow).items() if name in self.quota},
            self.min_run,
            spent_until.timestamp() if spent_until else 0,
        )


def _amounts(quota: Mapping[str, str]) -> dict[str, int]:
    parsers: dict[str, Callable[[str], int]] = {"cpu": parse_cpu, "memory": parse_size}
    return {name: parsers.get(name, int)(text) for name, text in quota.items()}
