from typing import Any

from django.db import models

from accounts.secrets import values_since
from clusters.drivers.base import Driver, LogChunk, Ref
from clusters.models import Cluster
from clusters.resources import WHOLE
from jcs_common.db.indexes import listed_by
from jcs_common.db.leases import Leasable
from jobs.masking import Mask, Read
from jobs.models.choices import choices
from jobs.models.job import Job
from jobs.models.totals import TOTALS, Totals
from jobs.states import HOLDS_CAPACITY, Outcome, Phase, StopIntent
from storage.models import Build, Copy, Store, Version


class Attempt(Leasable, Totals):
    """Only `jobs.transitions` changes an attempt, but for its lease, its due time and how its transfer goes."""

    REF_FIELDS = ("key", "handle", "shares", "is_pinned")

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    key = models.CharField(unique=True, help_text="Its name on the cluster.")
    cluster = models.ForeignKey(
        Cluster, models.SET_NULL, null=True, blank=True, related_name="attempts", db_index=False
    )
    cluster_name = models.CharField(help_text="Kept when the cluster is deleted.")
    cpu = models.PositiveIntegerField(help_text="Thousandths, on each node.")
    memory = models.PositiveBigIntegerField(help_text="Bytes, on each node.")
    shares = models.JSONField(help_text="The node and the devices counted for each rank.")
    gpu_share = models.PositiveSmallIntegerField(default=WHOLE, db_default=WHOLE, help_text="Thousandths, of each GPU.")
    is_borrowed = models.BooleanField(default=False, db_default=False, help_text="It took its queue above its quota.")
    is_pinned = models.BooleanField(help_text="Whether it runs on those very nodes and devices.")
    site_types = models.JSONField(default=dict, blank=True, help_text="The accelerator types to ask the cluster for.")
    image = models.CharField(blank=True, help_text="As its cluster calls it.")
    time_limit = models.PositiveIntegerField(null=True, blank=True, help_text="Seconds: the job's, else its cluster's.")
    ran_on = models.CharField(blank=True)
    inputs = models.JSONField(
        default=dict, blank=True, help_text="Of each: its copy's key, or the path that it is registered at."
    )
    input_versions = models.JSONField(default=dict, blank=True, help_text="Of each input: name:version.")
    copies = models.ManyToManyField(Copy, blank=True, related_name="attempts")
    build = models.ForeignKey(
        Build,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="attempts",
        db_index=False,
        help_text="Of its environment.",
    )

    phase = models.CharField(choices=choices(Phase))
    is_current = models.BooleanField(default=True, help_text="Whether its job's state follows it.")
    stop_intent = models.CharField(choices=choices(StopIntent), blank=True, db_default="", default="")
    preempted_by = models.BigIntegerField(null=True, blank=True, help_text="The id of the job that it was stopped for.")
    handle = models.CharField(blank=True)
    failures = models.PositiveIntegerField(default=0, help_text="Steps that failed in a row in this phase.")
    silent_since = models.DateTimeField(null=True, blank=True, help_text="Since when polls have had no word of it.")
    outcome = models.CharField(choices=choices(Outcome), blank=True)
    reason = models.CharField(blank=True)
    message = models.TextField(blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    left_checkpoint = models.BooleanField(default=False)
    checkpoint_size = models.PositiveBigIntegerField(default=0, db_default=0, help_text="Bytes that it left, if known.")
    checkpoint_suffix = models.CharField(blank=True, default="", db_default="", help_text="Of its checkpoint's folder.")
    awaits_checkpoint = models.BooleanField(default=False, db_default=False, help_text="It is not launched until then.")
    awaited_folder = models.BigIntegerField(null=True, blank=True, help_text="The id of the one that is being saved.")
    notes = models.JSONField(default=list, blank=True, help_text="What its wrapper noticed: a kind and a value each.")

    # Its output on the way back, and before that its checkpoint on the way in.
    size_class = models.PositiveSmallIntegerField(default=0, db_default=0, help_text="Whose threads return it.")
    bytes_total = models.PositiveBigIntegerField(default=0)
    bytes_done = models.PositiveBigIntegerField(default=0)
    is_direct = models.BooleanField(default=False, help_text="The cluster sends it to the store itself.")
    # What it wrote, if that did not become its job's output.
    kept_until = models.DateTimeField(null=True, blank=True, help_text="When that is removed from the cluster.")
    is_fetching = models.BooleanField(default=False, help_text="A user has asked for it.")
    fetch_message = models.TextField(blank=True)
    partial_output = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="+")

    queued_at = models.DateTimeField(null=True, blank=True, help_text="Since when its job had waited for it.")
    placed_at = models.DateTimeField()
    staged_at = models.DateTimeField(null=True, blank=True)
    submitted_at = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    returned_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True, help_text="When it got its outcome.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "number"], name="attempt_number_in_job"),
            models.UniqueConstraint(fields=["job"], condition=models.Q(is_current=True), name="one_current_attempt"),
            # An attempt that is polled may rely on its cluster's due time.
            models.CheckConstraint(
                condition=models.Q(phase__in=["pending", "running", "stopping"])
                | (models.Q(phase="closed") ^ models.Q(due_at__isnull=False)),
                name="unfinished_attempt_is_due",
            ),
            models.CheckConstraint(
                condition=models.Q(cluster__isnull=False) | models.Q(phase__in=["cleaning", "closed"]),
                name="unfinished_attempt_has_cluster",
            ),
        ]
        indexes = [
            listed_by("attempt", "cluster"),
            models.Index(fields=["phase", "cluster", "due_at"], name="attempt_by_phase"),
            models.Index(fields=["due_at"], condition=models.Q(due_at__isnull=False), name="attempt_by_due_time"),
            models.Index(fields=["build"], condition=models.Q(build__isnull=False), name="attempt_by_build"),
            models.Index(fields=["finished_at"], name="attempt_by_end"),
            models.Index(fields=["placed_at"], name="attempt_by_placing"),
            models.Index(fields=["ended_at"], condition=models.Q(outcome="failed"), name="failed_attempt"),
        ]

    def __str__(self) -> str:
        return f"{self.job} #{self.number}"

    @property
    def state(self) -> str:
        """What users see: the outcome, once nothing of the attempt can still run."""
        return self.phase if self.phase in HOLDS_CAPACITY or not self.outcome else self.outcome

    @property
    def ref(self) -> Ref:
        nodes = tuple(share["node"] for share in self.shares) if self.is_pinned else ()
        return Ref(self.key, self.handle, len(self.shares), nodes)

    @property
    def usage(self) -> dict[str, Any]:
        """Its own totals come with its end. Until then, and where its wrapper left none, its meter has them."""
        meter = getattr(self, "meter", None)
        return {name: getattr(meter, name, None) if (own := getattr(self, name)) is None else own for name in TOTALS}

    @property
    def external_id(self) -> str:
        driver = self.cluster.driver_class if self.cluster else None
        return driver.external_id(self.ref) if driver else ""

    @property
    def log_fields(self) -> dict[str, object]:
        return {"job": self.job_id, "attempt": self.number, "attempt_key": self.key, "cluster": self.cluster_name}

    @property
    def job_checkpoint_key(self) -> str:
        return self.job.checkpoint_key(self.key.partition("-")[0])

    @property
    def checkpoint_key(self) -> str:
        """The name of its folder. An attempt that does not go on in an earlier one's folder gets a new name."""
        return self.job_checkpoint_key + self.checkpoint_suffix

    @property
    def own_suffix(self) -> str:
        """The suffix of a folder that it begins empty. A restored one has the checkpoint's id after this."""
        return f"-{self.number}"

    def mask(self) -> Mask:
        """Hides the secrets that this attempt was given."""
        return Mask(values_since(self.job.task.project_id, self.job.get_run_spec().secrets, self.placed_at))

    def log_reader(self, driver: Driver, rank: int, has_ended: bool, whole: bytes | None = None) -> Read:
        """Reads the log with its secrets masked: from `whole` if that is given, else from the cluster."""
        mask = self.mask()

        def raw(offset: int, limit: int) -> LogChunk:
            if whole is not None:
                return LogChunk(whole[offset : offset + limit], len(whole))
            return driver.read_logs(self.ref, offset, limit, rank)

        return lambda offset, limit: mask.read(raw, offset, limit, has_ended)

    @property
    def wants_output(self) -> bool:
        return self.is_current or self.is_fetching


class AttemptLog(models.Model):
    """A log that has been brought back. Past the limit, its middle is left out."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="logs", db_index=False)
    rank = models.PositiveIntegerField(default=0)
    store = models.ForeignKey(
        Store, models.PROTECT, null=True, blank=True, related_name="logs", help_text="Null once the log has expired."
    )
    name = models.CharField(help_text="Of its object in the store.")
    size = models.PositiveBigIntegerField(help_text="Bytes that the job wrote.")
    gap_start = models.PositiveBigIntegerField()
    gap_end = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "rank"], name="one_log_per_rank")]
        indexes = [models.Index(fields=["created_at"], condition=models.Q(store__isnull=False), name="kept_log_by_age")]

    def __str__(self) -> str:
        return f"log of {self.attempt}"
