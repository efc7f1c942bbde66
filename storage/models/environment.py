from django.db import models
from django.db.models.functions import Now

from accounts.models import Project
from clusters.models import Cluster
from jcs_common.db.leases import Leasable
from storage.environments.recipe import Recipe


class Environment(models.Model):
    """What a project's jobs asked to have installed. Equal requests share one."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="environments", db_index=False)
    digest = models.CharField(help_text="Of its recipe.")
    recipe = models.JSONField()
    source = models.CharField(help_text="What the first job to ask for it wrote, such as requirements.txt.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_environment_per_digest")]

    def __str__(self) -> str:
        return self.source

    def get_recipe(self) -> Recipe:
        return Recipe.from_json(self.recipe)


class BuildState(models.TextChoices):
    WAITING = "waiting"
    BUILDING = "building"
    READY = "ready"
    FAILED = "failed"  # The installer refused, and would again.
    LOST = "lost"  # A fault of the cluster.
    CANCELLED = "cancelled"


UNFINISHED_BUILDS = (BuildState.WAITING, BuildState.BUILDING)


class Build(Leasable):
    """One try at making an environment on a cluster. It is due until nothing of its builder is left there.

    Its copy stands for its folder in the cluster's cache. Once that is evicted, the row remains as jobs' history.
    """

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="builds")
    cluster = models.ForeignKey(Cluster, models.SET_NULL, null=True, blank=True, related_name="builds")
    cluster_name = models.CharField(help_text="Kept when the cluster is deleted.")
    key = models.CharField(help_text="The same for builds that can stand in for each other.")
    folder = models.CharField(help_text="In the workdir. It ends with its copy's key.")

    image = models.CharField(blank=True, help_text="As its cluster calls it.")
    is_job = models.BooleanField(help_text="Whether it goes through the cluster's own queue.")
    options = models.JSONField(default=dict, blank=True, help_text="For that queue.")
    cpu = models.PositiveIntegerField(help_text="Thousandths.")
    memory = models.PositiveBigIntegerField(help_text="Bytes.")

    state = models.CharField(choices=BuildState, default=BuildState.WAITING)
    message = models.TextField(blank=True, help_text="How far it is, or why it failed.")
    runs = models.PositiveIntegerField(default=0, help_text="Its script runs again after asking for a program.")
    handle = models.CharField(blank=True, help_text="Of its latest run.")
    failures = models.PositiveIntegerField(default=0, help_text="Steps that failed in a row.")
    log = models.TextField(blank=True)
    log_offset = models.PositiveBigIntegerField(default=0, help_text="Bytes read of its latest run's log.")
    platform = models.CharField(blank=True, help_text="The processor and C library that it was built on.")
    packages = models.JSONField(null=True, blank=True, help_text="What was installed, with versions.")
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "environment build"
        indexes = [
            models.Index(fields=["key", "cluster"], name="build_by_key"),
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="build_by_due_time"),
        ]

    def __str__(self) -> str:
        return f"{self.key} on {self.cluster_name}"

    @property
    def copy_key(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def project_folder(self) -> str:
        return self.folder.rpartition("/")[0]

    def run_key(self, number: int) -> str:
        """What the cluster calls a run. Without the installation's prefix, it is not taken for an orphaned attempt."""
        return f"build-{self.copy_key}-{number}"
