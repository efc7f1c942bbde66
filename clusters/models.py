from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.db import models

from clusters.credentials import reveal
from clusters.drivers.base import Abilities, ClusterConfig, Driver
from clusters.drivers.containers import Runtime
from clusters.drivers.registry import drivers
from clusters.errors import Unavailable
from clusters.metrics import measured
from clusters.resources import Node
from jcs_common.encryption import CannotDecrypt, EncryptedText
from jcs_common.runtime.home import Home

WORKDIR_FULL = "workdir_full"


class ClusterStatus(models.TextChoices):
    ONLINE = "online"
    DRAINING = "draining"
    OFFLINE = "offline"


class Health(models.TextChoices):
    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    UNREACHABLE = "unreachable"


class BuildOn(models.TextChoices):
    SHELL = "shell"
    JOB = "job"


class Cluster(models.Model):
    # What the operator defined.
    name = models.CharField(unique=True)
    driver = models.CharField()
    status = models.CharField(choices=ClusterStatus, default=ClusterStatus.ONLINE)
    # Names, not links: deleting the last one listed must not open the cluster to all.
    projects = models.JSONField(null=True, blank=True, help_text="Those that may use it; null allows all.")
    machine = models.CharField(blank=True, help_text="The machine whose workers run its steps; empty for any.")
    workdir = models.CharField(blank=True)
    ssh = models.JSONField(default=dict, blank=True)
    options = models.JSONField(default=dict, blank=True)
    credentials = EncryptedText(blank=True, editable=False, help_text="Encrypted; ssh and options have placeholders.")
    allow_options = models.JSONField(default=list, blank=True)
    capacity = models.JSONField(default=dict, blank=True)
    node_groups = models.JSONField(default=list, blank=True)
    accelerator_names = models.JSONField(default=dict, blank=True)
    default_resources = models.JSONField(default=dict, blank=True)
    max_time_limit = models.PositiveIntegerField(null=True, blank=True, help_text="Seconds.")
    max_pending = models.PositiveIntegerField(default=10, help_text="Of our jobs, in the cluster's own queue.")
    move_after = models.PositiveIntegerField(default=600, help_text="Seconds there, before a job may move.")
    poll_every = models.PositiveIntegerField(null=True, blank=True, help_text="The least seconds between polls.")
    cache_size = models.PositiveBigIntegerField(null=True, blank=True, help_text="Bytes; null for half of the disk.")
    direct_transfers = models.BooleanField(default=True, help_text="Whether it may use an S3 store itself.")
    direct_instances = models.BooleanField(default=False, help_text="Whether JCS connects to its nodes themselves.")
    shell = models.CharField(blank=True)
    setup = models.TextField(blank=True)
    bootstrap = models.CharField(blank=True, help_text="A script's path; empty runs the command directly.")
    build_on = models.CharField(
        choices=BuildOn, blank=True, default="", db_default="", help_text="Empty for the default."
    )
    index_url = models.CharField(
        blank=True, default="", db_default="", help_text="A mirror of the Python package index."
    )
    conda_channel = models.CharField(blank=True, default="", db_default="", help_text="A mirror of conda-forge.")
    region = models.CharField(blank=True)
    storage_type = models.CharField(blank=True)
    external_id = models.CharField(blank=True)
    revision = models.PositiveIntegerField(default=0, help_text="Counts edits, so that a late probe is dropped.")
    created_at = models.DateTimeField(auto_now_add=True)

    # What JCS observed.
    health = models.CharField(choices=Health, default=Health.UNKNOWN)
    message = models.TextField(blank=True)
    failures = models.PositiveIntegerField(default=0, help_text="Failed contacts in a row.")
    unreachable_since = models.DateTimeField(null=True, blank=True)
    retry_at = models.DateTimeField(null=True, blank=True, help_text="It is left alone until then.")
    probed_at = models.DateTimeField(null=True, blank=True)
    poll_due_at = models.DateTimeField(null=True, blank=True, help_text="When all its attempts are next polled.")
    answered_at = models.DateTimeField(null=True, blank=True, help_text="With `poll_every`: when that last happened.")
    probe_warnings = models.JSONField(null=True, blank=True)
    review_warnings = models.JSONField(null=True, blank=True, help_text="Null until it is reviewed after an edit.")
    inventory = models.JSONField(null=True, blank=True, help_text="Its nodes; null until it has been probed.")
    others = models.JSONField(default=dict, blank=True, help_text="What jobs that are not ours used, when probed.")
    orphans = models.JSONField(default=list, blank=True, help_text="Keys there that this database never issued.")

    def __str__(self) -> str:
        return self.name

    @property
    def nodes(self) -> list[Node] | None:
        return None if self.inventory is None else [Node.from_json(node) for node in self.inventory]

    @property
    def warnings(self) -> list[dict[str, str]]:
        return [*(self.probe_warnings or []), *(self.review_warnings or [])]

    @property
    def is_full(self) -> bool:
        """Whether the workdir is full, so that the cluster takes no new jobs."""
        return any(each["code"] == WORKDIR_FULL for each in self.probe_warnings or [])

    @property
    def least_pause(self) -> timedelta:
        """The least time between two polls, or two probes, of the cluster."""
        return timedelta(seconds=self.poll_every or 0)

    def builds_as_job(self, image: str = "") -> bool:
        """Whether an environment is built through the cluster's own queue, rather than where its shell runs."""
        has_pyxis, able = self.options.get("container_runtime") == Runtime.PYXIS, self.abilities
        if self.build_on:
            return self.build_on == BuildOn.JOB or (has_pyxis and bool(image))  # Only srun starts Pyxis's containers.
        # A remote cluster's users must not run code on a machine of JCS.
        return has_pyxis or (able.needs_this_machine and able.picks_nodes)

    def is_open_to(self, project: str) -> bool:
        return self.projects is None or project in self.projects

    @property
    def reachable_from_here(self) -> bool:
        return self.machine in ("", settings.JCS_MACHINE)

    @property
    def scratch(self) -> Path:
        return scratch_root() / f"{self.pk}-{self.revision}"

    @property
    def driver_class(self) -> type[Driver] | None:
        """None if this machine lacks the package that brings it."""
        return drivers().get(self.driver)

    @property
    def abilities(self) -> Abilities:
        return self.driver_class.abilities(self.config()) if self.driver_class else Abilities()

    def config(self) -> ClusterConfig:
        """The driver's config, with placeholders for credentials."""
        down = frozenset(node["name"] for node in self.inventory or [] if node.get("problem"))
        return ClusterConfig(
            self.workdir,
            self.machine,
            self.capacity,
            self.options,
            self.ssh,
            str(self.scratch),
            settings.JCS_WAKE_FIFO,
            down,
            self.direct_instances,
            self.inventory or (),
            self.default_resources,
            self.max_time_limit,
        )

    def connect(self) -> Driver:
        if (driver := self.driver_class) is None:
            raise Unavailable(f"The driver {self.driver!r} is not installed on {settings.JCS_MACHINE}.")
        try:
            ssh, options = reveal(self.ssh, self.options, driver.secret_options, self.credentials)
        except CannotDecrypt as error:
            raise Unavailable(str(error)) from None
        return measured(driver(replace(self.config(), ssh=ssh, options=options)), self.name)


class Flavour(models.Model):
    name = models.CharField(unique=True)
    resources = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class Image(models.Model):
    name = models.CharField(unique=True)
    reference = models.CharField(blank=True, help_text="For clusters that pull.")
    clusters = models.JSONField(default=dict, blank=True, help_text="What it is called on each of the others.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def on(self, cluster: str, abilities: Abilities) -> str:
        """The image's name on that cluster; empty if the cluster does not have it."""
        return self.clusters.get(cluster) or (self.reference if abilities.pulls_images else "")


def scratch_root() -> Path:
    return Home(settings.JCS_HOME).connections_dir
