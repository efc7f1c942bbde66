from django.conf import settings
from django.db import models

from clusters.drivers.base import ClusterConfig, Driver
from clusters.drivers.registry import drivers
from clusters.errors import Unavailable
from clusters.resources import Node


class ClusterStatus(models.TextChoices):
    ONLINE = "online"
    DRAINING = "draining"
    OFFLINE = "offline"


class Health(models.TextChoices):
    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    UNREACHABLE = "unreachable"


class Cluster(models.Model):
    # What the operator defined.
    name = models.CharField(unique=True)
    driver = models.CharField()
    status = models.CharField(choices=ClusterStatus, default=ClusterStatus.ONLINE)
    machine = models.CharField(blank=True, help_text="The machine whose workers run its steps; empty for any.")
    workdir = models.CharField()
    options = models.JSONField(default=dict, blank=True)
    capacity = models.JSONField(default=dict, blank=True)
    default_resources = models.JSONField(default=dict, blank=True)
    max_time_limit = models.PositiveIntegerField(null=True, blank=True, help_text="Seconds.")
    shell = models.CharField(blank=True)
    setup = models.TextField(blank=True)
    revision = models.PositiveIntegerField(default=0, help_text="Counts edits, so that a late probe is dropped.")
    created_at = models.DateTimeField(auto_now_add=True)

    # What JCS observed.
    health = models.CharField(choices=Health, default=Health.UNKNOWN)
    message = models.TextField(blank=True)
    failures = models.PositiveIntegerField(default=0, help_text="Failed contacts in a row.")
    unreachable_since = models.DateTimeField(null=True, blank=True)
    retry_at = models.DateTimeField(null=True, blank=True, help_text="It is left alone until then.")
    probed_at = models.DateTimeField(null=True, blank=True)
    inventory = models.JSONField(null=True, blank=True, help_text="Its nodes; null until it has been probed.")
    orphans = models.JSONField(default=list, blank=True, help_text="Keys there that this database never issued.")

    def __str__(self) -> str:
        return self.name

    @property
    def nodes(self) -> list[Node] | None:
        return None if self.inventory is None else [Node.from_json(node) for node in self.inventory]

    @property
    def reachable_from_here(self) -> bool:
        return self.machine in ("", settings.JCS_MACHINE)

    def config(self) -> ClusterConfig:
        return ClusterConfig(self.workdir, self.machine, self.capacity, self.options, settings.JCS_WAKE_FIFO)

    def connect(self) -> Driver:
        if self.driver not in drivers():
            raise Unavailable(f"The driver {self.driver!r} is not installed on {settings.JCS_MACHINE}.")
        return drivers()[self.driver](self.config())
