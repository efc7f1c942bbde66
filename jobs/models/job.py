from django.db import models

from accounts.models import Project
from jcs_common.db.indexes import listed_by
from jobs.models.choices import choices
from jobs.models.queue import Queue
from jobs.models.sweep import Sweep
from jobs.models.task import Task
from jobs.placement.snapshot import Requirements
from jobs.spec.run_spec import RunSpec
from jobs.states import JobState, When
from storage.models import Store, Version


class Job(models.Model):
    """Only `jobs.transitions` changes a job."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="jobs", db_index=False)
    name = models.CharField()
    sweep = models.ForeignKey(Sweep, models.CASCADE, null=True, blank=True, related_name="jobs", db_index=False)
    params = models.JSONField(default=dict, blank=True, help_text="Its own values, as a member of a sweep.")
    project = models.ForeignKey(
        Project, models.PROTECT, related_name="+", db_index=False, help_text="Its task's, for lists."
    )
    queue = models.ForeignKey(Queue, models.PROTECT, related_name="jobs", db_index=False)
    priority = models.SmallIntegerField(help_text="Higher goes first.")
    run_spec = models.JSONField(help_text="What to run.")
    requirements = models.JSONField(help_text="What it needs of a cluster.")
    scheduling_key = models.CharField(help_text="The same for all jobs with this queue, user and requirements.")
    store = models.ForeignKey(Store, models.PROTECT, related_name="jobs", help_text="For its output and logs.")
    output_name = models.CharField()
    output_required = models.BooleanField(help_text="Whether even an empty output becomes a package.")
    when = models.CharField(choices=choices(When), default=When.SUCCESS, db_default=When.SUCCESS.value)
    is_gated = models.BooleanField(default=False, db_default=False, help_text="It is queued only once it is admitted.")
    is_trial = models.BooleanField(default=False, db_default=False, help_text="Of a search.")
    may_reuse = models.BooleanField(default=False, db_default=False, help_text="It takes an earlier job's result.")
    spec_digest = models.BigIntegerField(null=True, blank=True, help_text="The same for jobs that run the same thing.")

    state = models.CharField(choices=choices(JobState))
    is_excused = models.BooleanField(default=False, db_default=False, help_text="Its end does not count for its task.")
    reason = models.CharField(blank=True)
    message = models.TextField(blank=True)
    due_at = models.DateTimeField(null=True, blank=True, help_text="When it may be placed, or admitted.")
    attempt_count = models.PositiveIntegerField("attempts", default=0)
    retries_used = models.PositiveIntegerField(default=0)
    faults_used = models.PositiveIntegerField(default=0)
    cluster = models.CharField(blank=True, help_text="Of its latest attempt.")
    output = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="made_by")
    resumes_from = models.BigIntegerField(null=True, blank=True, help_text="The id of the job that it goes on from.")
    cached_from = models.BigIntegerField(null=True, blank=True, help_text="The id of the job whose result it reused.")
    warnings = models.JSONField(default=list, blank=True)
    created_at = models.DateTimeField()
    queued_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "name"], name="job_name_in_task")]
        indexes = [
            models.Index(fields=["task", "state"], name="job_by_task_and_state"),
            *(listed_by("job", field) for field in ("task", "sweep", "state", "project", "queue", "cluster", "name")),
            models.Index(fields=["ended_at"], condition=models.Q(ended_at__isnull=False), name="job_by_end"),
            models.Index(fields=["sweep", "state"], condition=models.Q(sweep__isnull=False), name="job_by_sweep"),
            models.Index(
                fields=["sweep", "id"],
                condition=models.Q(state="waiting", due_at__isnull=False),
                name="job_at_gate",
            ),
            models.Index(
                fields=["spec_digest", "id"],
                condition=models.Q(state="succeeded", spec_digest__isnull=False),
                name="succeeded_job_by_spec",
            ),
            models.Index(
                fields=["scheduling_key", "-priority", "id"],
                condition=models.Q(state="queued"),
                name="queued_job_in_order",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.task}/{self.name}"

    def checkpoint_key(self, installation: str) -> str:
        # Ids repeat after a restore; the time of creation does not.
        return f"{installation}-{self.pk}-{self.created_at:%Y%m%d%H%M%S%f}"

    def get_run_spec(self) -> RunSpec:
        return RunSpec.from_json(self.run_spec)

    def get_requirements(self) -> Requirements:
        return Requirements.from_json(self.requirements)


class Dependency(models.Model):
    job = models.ForeignKey(Job, models.CASCADE, related_name="dependencies", db_index=False)
    needs = models.ForeignKey(Job, models.CASCADE, null=True, blank=True, related_name="dependants")
    needs_sweep = models.ForeignKey(Sweep, models.CASCADE, null=True, blank=True, related_name="dependants")

    class Meta:
        verbose_name_plural = "dependencies"
        constraints = [
            models.UniqueConstraint(fields=["job", "needs"], name="one_dependency_per_pair"),
            models.CheckConstraint(
                condition=models.Q(needs=None) ^ models.Q(needs_sweep=None), name="needs_job_or_sweep"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.job} after {self.needs or self.needs_sweep}"


class JobInput(models.Model):
    TO_PACKAGE = ("version__package", "source__output__package", "source_sweep__output__package")
    TO_TREE = ("version__tree", "source__output__tree", "source_sweep__output__tree")

    job = models.ForeignKey(Job, models.CASCADE, related_name="inputs", db_index=False)
    name = models.CharField()
    cluster = models.CharField(blank=True, help_text="The one cluster that this is for; empty for all.")
    version = models.ForeignKey(Version, models.PROTECT, null=True, blank=True, related_name="read_by")
    source = models.ForeignKey(Job, models.CASCADE, null=True, blank=True, related_name="+")
    source_sweep = models.ForeignKey(Sweep, models.CASCADE, null=True, blank=True, related_name="+")
    is_best = models.BooleanField(default=False, db_default=False, help_text="It reads a search's best trial.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["job", "cluster", "name"], name="one_input_per_name"),
            models.CheckConstraint(
                condition=models.Q(version=None) ^ models.Q(source=None, source_sweep=None),
                name="input_is_package_or_job",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} of {self.job}"

    @property
    def resolved(self) -> Version | None:
        """None until its source has succeeded."""
        source = self.source if self.is_best else self.source or self.source_sweep
        return source.output if source else self.version
