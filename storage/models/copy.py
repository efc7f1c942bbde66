import secrets

from django.db import models
from django.db.models.functions import Now

from clusters.models import Cluster
from jcs_common.db.leases import Leasable
from storage.models.content import Tree
from storage.models.environment import Build


def new_key() -> str:
    return secrets.token_hex(12)


class CopyState(models.TextChoices):
    WANTED = "wanted"
    READY = "ready"
    FAILED = "failed"
    EVICTING = "evicting"


class Copy(Leasable):
    """A tree or an environment in a cluster's cache.

    Each copy has its own key, so a delayed removal cannot delete a newer copy.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="copies")
    workdir = models.CharField(help_text="The cluster's workdir when the copy was asked for.")
    key = models.CharField(default=new_key, unique=True, help_text="Its folder's name there.")
    tree = models.ForeignKey(Tree, models.PROTECT, null=True, blank=True, related_name="copies")
    build = models.OneToOneField(Build, models.PROTECT, null=True, blank=True, related_name="copy")
    size = models.PositiveBigIntegerField(help_text="Bytes.")
    parts = models.JSONField(default=dict, blank=True, help_text="By subfolder: copies there to link it from.")
    state = models.CharField(choices=CopyState, default=CopyState.WANTED)
    is_requested = models.BooleanField(default=False, help_text="A user waits for it, whether or not a job does.")
    bytes_done = models.PositiveBigIntegerField(default=0)
    is_direct = models.BooleanField(default=False, help_text="The cluster fetches it from the store itself.")
    failures = models.PositiveIntegerField(default=0)
    message = models.TextField(blank=True)
    checked_at = models.DateTimeField(null=True, blank=True, help_text="When it was last seen whole.")
    used_at = models.DateTimeField(db_default=Now())

    class Meta:
        verbose_name_plural = "copies"
        constraints = [
            models.UniqueConstraint(fields=["cluster", "workdir", "tree"], name="one_copy_per_workdir"),
            models.CheckConstraint(
                condition=models.Q(state="evicting") ^ (models.Q(tree__isnull=False) | models.Q(build__isnull=False)),
                name="copy_has_content_until_evicted",
            ),
        ]
        indexes = [models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="copy_by_due_time")]

    def __str__(self) -> str:
        return f"{self.key} on {self.cluster}"
