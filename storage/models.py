from pathlib import Path

from django.contrib.auth.models import User
from django.db import models

from accounts.models import Project
from clusters.models import Cluster
from jcs_common.leases import Leasable
from storage.folder import FolderStore

DEFAULT_STORE = "default"


class Store(models.Model):
    name = models.CharField(unique=True)
    url = models.CharField(help_text="A folder that every machine of JCS sees.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def connect(self) -> FolderStore:
        return FolderStore(Path(self.url))


class ProjectStore(models.Model):
    """Where a project's packages go, if not to the store named `default`."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="+")
    store = models.ForeignKey(Store, models.CASCADE, related_name="defaults")

    def __str__(self) -> str:
        return f"{self.project} → {self.store}"


class Package(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="packages")
    name = models.CharField()
    last_number = models.PositiveIntegerField(default=0, help_text="Version numbers are never used twice.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="package_name_in_project")]

    def __str__(self) -> str:
        return self.name


class Version(models.Model):
    package = models.ForeignKey(Package, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    store = models.ForeignKey(Store, models.PROTECT, related_name="versions")
    digest = models.CharField(help_text="SHA-256 of its manifest, which is kept in the store.")
    size = models.PositiveBigIntegerField(help_text="Bytes.")
    file_count = models.PositiveIntegerField()
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "package version"
        constraints = [models.UniqueConstraint(fields=["package", "number"], name="version_number_in_package")]

    def __str__(self) -> str:
        return f"{self.package.name}:{self.number}"


class CopyState(models.TextChoices):
    WANTED = "wanted"
    READY = "ready"


class Copy(Leasable):
    """A package version on a cluster."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="copies")
    workdir = models.CharField(help_text="The cluster's workdir when the copy was asked for.")
    version = models.ForeignKey(Version, models.CASCADE, related_name="copies")
    state = models.CharField(choices=CopyState, default=CopyState.WANTED)
    failures = models.PositiveIntegerField(default=0)
    message = models.TextField(blank=True)
    ready_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "copies"
        constraints = [models.UniqueConstraint(fields=["cluster", "workdir", "version"], name="one_copy_per_workdir")]

    def __str__(self) -> str:
        return f"{self.version} on {self.cluster}"
