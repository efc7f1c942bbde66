from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

from django.db.models import Count, F, Max, Prefetch, QuerySet
from rest_framework import serializers

from clusters.resources import WHOLE, in_cpus
from jcs_common.db.sql import Columns
from jcs_common.formats.quantities import format_duration
from jcs_common.web.definitions import DefinitionSerializer
from jcs_common.web.fields import OptionalText
from jobs import checkpoints
from jobs.api.apps import AppSerializer
from jobs.api.measured import TotalsSerializer
from jobs.models import Attempt, Checkpoint, Job, JobInput, Queue, QueueStatus, Sweep, Task
from jobs.models.choices import choices
from jobs.placement.fit import Fit
from jobs.services.transfers import Transfer, Transfers
from jobs.services.waits import Waits
from jobs.snapshots import QueueLoad, queue_loads
from jobs.specs import submitted_fields, with_versions
from jobs.states import FINAL, FINAL_TASK_STATES, UNPLACED, JobState, Priority, TaskState, task_state
from storage.models import Package, Version

_ATTEMPT_TIMES = ("placed", "staged", "submitted", "started", "finished", "returned")


class SpentSerializer(serializers.Serializer[Queue]):
    hours = serializers.DictField(source="spent", child=serializers.FloatField(), help_text="By the budget's keys.")
    state = serializers.CharField(source="budget_state", help_text="ok, warning from 80% on, or spent.")
    renews_at = serializers.DateTimeField(source="budget_renews_at")

    def get_attribute(self, instance: Any) -> Queue | None:
        return instance if instance.budget else None


class QueueSerializer(DefinitionSerializer):
    status = serializers.ChoiceField(QueueStatus.choices)
    clusters = serializers.ListField(child=serializers.CharField(), allow_null=True)
    projects = serializers.ListField(child=serializers.CharField(), allow_null=True)
    quota = serializers.DictField(child=serializers.CharField())
    user_quota = serializers.DictField(child=serializers.CharField())
    weight = serializers.FloatField()
    used = serializers.SerializerMethodField(help_text="By its current attempts: CPUs, bytes and devices.")
    borrow = serializers.DictField(child=serializers.CharField())
    borrowed = serializers.SerializerMethodField(help_text="The part of `used` that is above its quota.")
    min_run = serializers.SerializerMethodField()
    budget = serializers.DictField(allow_null=True)
    spent = SpentSerializer(allow_null=True, help_text="Of its budget, in this week or month.")
    idle_gpu_timeout = serializers.SerializerMethodField()
    queued = serializers.SerializerMethodField()

    def get_borrowed(self, queue: Queue) -> dict[str, float]:
        return in_cpus(self._loads[queue.pk].borrowed(queue))

    def get_min_run(self, queue: Queue) -> str:
        return format_duration(queue.min_run)

    def get_idle_gpu_timeout(self, queue: Queue) -> str | None:
        return format_duration(queue.idle_gpu_timeout) if queue.idle_gpu_timeout else None

    def get_used(self, queue: Queue) -> dict[str, float]:
        return in_cpus(self._loads[queue.pk].used)

    def get_queued(self, queue: Queue) -> int:
        return self._loads[queue.pk].queued

    @cached_property
    def _loads(self) -> dict[int, QueueLoad]:
        return queue_loads(self.ids_shown())


class WarningSerializer(serializers.Serializer[Any]):
    code = serializers.CharField()
    message = serializers.CharField()


class CommitSerializer(serializers.Serializer[Any]):
    commit = serializers.CharField(allow_null=True)
    branch = serializers.CharField(allow_null=True)
    dirty = serializers.BooleanField(help_text="Whether the files differed from the commit.")


class AttemptTimesSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.DateTimeField(source=f"{name}_at", allow_null=True) for name in _ATTEMPT_TIMES}


class TransferSerializer(serializers.Serializer[Transfer]):
    package = serializers.CharField()
    direction = serializers.ChoiceField(["in", "out"], help_text="To the cluster, or back from it.")
    bytes_done = serializers.IntegerField()
    bytes_total = serializers.IntegerField()
    direct = serializers.BooleanField(help_text="Between the cluster and the store, without a worker in between.")
    waiting = serializers.BooleanField(help_text="For its turn, behind other transfers of a similar size.")


class PartialOutputSerializer(serializers.Serializer[Attempt]):
    """What an attempt wrote that did not become its job's output."""

    package = serializers.CharField(source="partial_output", allow_null=True, help_text="name:version, once fetched.")
    fetching = serializers.BooleanField(source="is_fetching")
    bytes_done = serializers.IntegerField()
    bytes_total = serializers.IntegerField()
    message = OptionalText(source="fetch_message", help_text="What is in the way of fetching it, or was left out.")
    kept_until = serializers.DateTimeField(allow_null=True, help_text="When it is removed from the cluster.")

    def get_attribute(self, instance: Any) -> Attempt | None:
        has_any = instance.kept_until or instance.is_fetching or instance.partial_output_id or instance.fetch_message
        return instance if has_any else None


class AttemptSerializer(serializers.Serializer[Attempt]):
    number = serializers.IntegerField()
    key = serializers.CharField(help_text="Its name on the cluster.")
    state = serializers.CharField()
    reason = OptionalText()
    message = OptionalText()
    cluster = serializers.CharField(source="cluster_name")
    handle = OptionalText(help_text="The cluster's own id for it.")
    external_id = OptionalText(help_text="Slurm's job id, the Kubernetes Job's name or Ray's id.")
    nodes = OptionalText(source="ran_on", help_text="Where it ran, as its cluster writes that.")
    ranks = serializers.IntegerField(source="ref.ranks")
    devices = serializers.SerializerMethodField()
    gpu_fraction = serializers.SerializerMethodField()
    borrowed = serializers.BooleanField(source="is_borrowed", help_text="It took its queue above its quota.")
    preempted_by = serializers.IntegerField(allow_null=True, help_text="The job that it was stopped for.")
    image = OptionalText()
    exit_code = serializers.IntegerField(allow_null=True)
    usage = TotalsSerializer()
    partial_output = PartialOutputSerializer(allow_null=True)
    timestamps = AttemptTimesSerializer(source="*")

    def get_gpu_fraction(self, attempt: Attempt) -> float | None:
        """Its share of a GPU; null if it has whole ones, or none."""
        return attempt.gpu_share / WHOLE if attempt.gpu_share < WHOLE else None

    def get_devices(self, attempt: Attempt) -> list[dict[str, list[str]]] | None:
        """The ids given to each rank; null where the cluster's own scheduler chooses."""
        return [share["devices"] for share in attempt.shares] if attempt.is_pinned else None


class JobTimesSerializer(serializers.Serializer[Any]):
    """From `placed` on, these are the latest attempt's."""

    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.DateTimeField(allow_null=True) for name in ("created", "queued", *_ATTEMPT_TIMES)}

    def get_attribute(self, instance: Any) -> dict[str, Any]:
        times = {name: getattr(instance.latest, f"{name}_at", None) for name in _ATTEMPT_TIMES}
        times["finished"] = times["finished"] or instance.ended_at
        return {"created": instance.created_at, "queued": instance.queued_at, **times}


class JobSummarySerializer(serializers.Serializer[Job]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    state = serializers.ChoiceField(choices(JobState))
    reason = OptionalText()
    message = OptionalText()
    cluster = OptionalText()
    output = serializers.CharField(allow_null=True, help_text="name:version")
    params = serializers.DictField(child=serializers.CharField(), help_text="Its own values, as a member of a sweep.")
    cached_from = serializers.IntegerField(allow_null=True, help_text="The job whose result it reused.")
    excused = serializers.BooleanField(
        source="is_excused", help_text="Its end does not count towards its task's state."
    )
    transfers = TransferSerializer(many=True, help_text="Those that it waits for.")
    warnings = WarningSerializer(many=True)

    def to_representation(self, instance: Any) -> dict[str, Any]:
        instance.transfers = self._transfers.of(instance)
        reason, message = self._waits.of(instance)
        message = message or self._transfers.why_waiting(instance)
        return super().to_representation(instance) | {"reason": reason or None, "message": message or None}

    @cached_property
    def _waits(self) -> Waits:
        return Waits()

    @cached_property
    def _transfers(self) -> Transfers:
        return Transfers()


class JobEnvironmentSerializer(serializers.Serializer[Any]):
    """The latest attempt's. Its fields are null until the job has been placed."""

    id = serializers.IntegerField(allow_null=True, help_text="In environments/.")
    key = serializers.CharField(allow_null=True)
    cached = serializers.BooleanField(help_text="Whether it was built before the attempt was placed.")
    packages = serializers.DictField(child=serializers.CharField(), allow_null=True, help_text="With their versions.")

    def get_attribute(self, instance: Any) -> dict[str, Any] | None:
        if not (build := instance.latest and instance.latest.build):
            is_due_one = instance.requirements.get("environments") and not instance.latest
            return {"id": None, "key": None, "cached": False, "packages": None} if is_due_one else None
        is_cached = build.packages is not None and build.finished_at <= instance.latest.placed_at
        return {"id": build.pk, "key": build.key, "cached": is_cached, "packages": build.packages}


class CheckpointSerializer(serializers.Serializer[Checkpoint]):
    saved_at = serializers.DateTimeField()
    size = serializers.IntegerField(help_text="Bytes.")
    attempt = serializers.IntegerField(allow_null=True, help_text="Null if it is that of the job that this resumes.")

    def get_attribute(self, instance: Any) -> Checkpoint | None:
        return next(iter(instance.checkpoints.all()), None)


class SavingSerializer(serializers.Serializer[Any]):
    saving = serializers.BooleanField(help_text="A save that was asked for has yet to finish.")
    message = OptionalText(help_text="Why the store may lack the newest checkpoint.")


class JobSerializer(JobSummarySerializer):
    task = serializers.IntegerField(source="task_id")
    queue = serializers.CharField()
    exit_code = serializers.IntegerField(source="latest.exit_code", allow_null=True)
    inputs = serializers.SerializerMethodField()
    spec = serializers.SerializerMethodField()
    environment = JobEnvironmentSerializer(allow_null=True)
    resumes_from = serializers.IntegerField(allow_null=True, help_text="The job whose checkpoint it starts from.")
    checkpoint = CheckpointSerializer(allow_null=True, help_text="The newest that the store has.")
    apps = AppSerializer.of_job()
    attempts = AttemptSerializer(many=True)
    timestamps = JobTimesSerializer()

    @staticmethod
    def preload(jobs: QuerySet[Job]) -> QuerySet[Job]:
        inputs = JobInput.objects.select_related(*JobInput.TO_PACKAGE).order_by("cluster")
        attempts = Attempt.objects.select_related("partial_output__package", "cluster", "build", "meter")
        attempts = attempts.defer("cluster__inventory", "build__log")
        jobs = jobs.annotate(app_commands=F("run_spec__apps"))
        return jobs.select_related("queue", "output__package").prefetch_related(
            Prefetch("attempts", attempts.order_by("number")),
            Prefetch("inputs", inputs),
            Prefetch("checkpoints", checkpoints.newest()),
        )

    def to_representation(self, instance: Any) -> dict[str, Any]:
        # A job that is back in the queue has no attempt that speaks for it.
        attempts = [] if instance.state in UNPLACED else list(instance.attempts.all())
        instance.latest = attempts[-1] if attempts else None
        return super().to_representation(instance)

    def get_spec(self, job: Job) -> dict[str, Any]:
        """Its fields as they were submitted, with its inputs as name:version."""
        return with_versions(self._submitted[job.pk], job)

    @cached_property
    def _submitted(self) -> dict[int, dict[str, Any]]:
        shown = self.root.instance
        return submitted_fields([shown] if isinstance(shown, Job) else shown or [])

    def get_inputs(self, job: Job) -> dict[str, str | None]:
        """name:version of each; null until the job that makes it has succeeded."""
        used = (row for row in job.inputs.all() if row.cluster in ("", job.cluster))
        return {row.name: str(row.resolved) if row.resolved else None for row in used}


class TaskSummarySerializer(serializers.Serializer[Task]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    asked_name = serializers.CharField(help_text="Its name before any suffix. NAME@latest goes by this.")
    newer = serializers.SerializerMethodField()
    rerun_of = serializers.IntegerField(allow_null=True, help_text="The id of the task that it is a rerun of.")
    description = serializers.CharField()
    project = serializers.CharField()
    queue = serializers.CharField()
    user = serializers.CharField()
    priority = serializers.ChoiceField(choices(Priority))
    labels = serializers.DictField(child=serializers.CharField())
    state = serializers.ChoiceField(choices(TaskState))
    counts = serializers.DictField(child=serializers.IntegerField(), help_text="Its jobs, by state.")
    warnings = WarningSerializer(many=True, help_text="From its submit, and the first of its jobs'.")
    created_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)

    def get_fields(self) -> dict[str, Any]:
        # Every DRF field has an attribute of this name, with another type.
        return super().get_fields() | {"source": CommitSerializer(allow_null=True)}

    def get_newer(self, task: Task) -> str | None:
        """The newest task that asked for the same name, unless that is this one."""
        newest: str = getattr(task, "newest", task.name)
        return newest if task.asked_name and newest != task.name else None


class SweepSerializer(serializers.Serializer[Sweep]):
    name = serializers.CharField()
    size = serializers.IntegerField()
    max_running = serializers.IntegerField(allow_null=True)
    search = serializers.DictField(allow_null=True, help_text="If its members are trials, which are made one by one.")
    counts = serializers.DictField(child=serializers.IntegerField(), help_text="Its members, by state.")
    output = serializers.CharField(allow_null=True, help_text="All their outputs, if a later job reads them.")


class TaskSerializer(TaskSummarySerializer):
    sweeps = SweepSerializer(many=True, source="listed_sweeps")
    jobs = JobSummarySerializer(many=True, source="listed_jobs")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        # A sweep's progress can be followed without reading its members.
        has_members = self.context.get("members", True)
        instance.listed_jobs = _LISTED_JOB.select(_OF_TASK, task=instance.pk, with_members=has_members)
        rows = [(job.sweep_id, job.state, job.is_excused, 1, job.ended_at) for job in instance.listed_jobs]
        if not has_members:
            members = instance.jobs.exclude(sweep=None)
            rows += members.values_list("sweep", "state", "is_excused").annotate(Count("pk"), Max("ended_at"))
        counts: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
        for sweep_id, state, _, count, _ in rows:
            counts[sweep_id][state] += count
        ids = [each for each in counts if each]
        sweeps = Sweep.objects.filter(pk__in=ids).select_related("output__package").order_by("pk") if ids else ()
        instance.listed_sweeps = list(sweeps)
        for sweep in instance.listed_sweeps:
            sweep.counts = counts[sweep.pk]
        # From the jobs just read, so that they agree even if one has moved since the task was read.
        instance.counts = sum(counts.values(), Counter[str]())
        counted = {state for _, state, is_excused, *_ in rows if not (is_excused and state in FINAL)}
        if (state := task_state(counted)) != instance.state:
            instance.refresh_from_db(fields=["warnings"])
        instance.state = state
        instance.finished_at = max(row[-1] for row in rows) if instance.state in FINAL_TASK_STATES else None
        return super().to_representation(instance)


_OUTPUT = Columns(Version, related={"package": Columns(Package)})
_LISTED_JOB = Columns(Job, without=["run_spec", "requirements"], related={"output": _OUTPUT})
_OF_TASK = """
LEFT JOIN storage_version version ON version.id = job.output_id
LEFT JOIN storage_package package ON package.id = version.package_id
WHERE task_id = %(task)s AND (%(with_members)s OR sweep_id IS NULL) ORDER BY job.id
"""


class AttemptQuerySerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(min_value=1, max_value=1 << 30, default=None, help_text="Default: the latest.")


class LogQuerySerializer(AttemptQuerySerializer):
    offset = serializers.IntegerField(min_value=0, max_value=1 << 60, default=0, help_text="Bytes.")
    rank = serializers.IntegerField(min_value=0, max_value=1 << 30, default=0)


class LogSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    next_offset = serializers.IntegerField()
    complete = serializers.BooleanField(help_text="The attempt has ended, and this is the last of its log.")
    attempt = serializers.IntegerField(allow_null=True)


class VerdictSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    verdict = serializers.ChoiceField(choices(Fit), source="fit")
    detail = serializers.CharField()


class ReasonsSerializer(serializers.Serializer[Any]):
    reason = OptionalText()
    message = OptionalText()
    clusters = VerdictSerializer(many=True)


class ExplanationSerializer(ReasonsSerializer):
    job = serializers.IntegerField()
    state = serializers.ChoiceField(choices(JobState))
    queue = serializers.CharField()
    position = serializers.IntegerField(allow_null=True, help_text="In its queue, by priority and age; 1 is first.")
    quota = OptionalText(help_text="The quota in the way.")
    reservation = OptionalText(help_text="The room that is being kept for it.")
    waits_for = serializers.ListField(child=serializers.IntegerField(), help_text="Jobs that are stopping for it.")
    preempted_by = serializers.IntegerField(allow_null=True, help_text="The job that last stopped it.")
    preemption = OptionalText(help_text="Why that job stopped it.")
    estimated_start = serializers.DateTimeField(allow_null=True, help_text="If all jobs run to their time limits.")
    estimate = OptionalText(help_text="What the estimate rests on, or why there is none.")


class PlannedCopySerializer(serializers.Serializer[Any]):
    package = serializers.CharField()
    size = serializers.IntegerField()


class PlannedJobSerializer(ReasonsSerializer):
    name = serializers.CharField()
    cluster = serializers.CharField(allow_null=True, help_text="Null if it would have to wait.")
    copies = PlannedCopySerializer(many=True)


class DryRunSerializer(serializers.Serializer[Any]):
    jobs = PlannedJobSerializer(many=True)
    warnings = WarningSerializer(many=True)
