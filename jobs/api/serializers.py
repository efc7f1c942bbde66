from collections import Counter
from typing import Any

from django.db.models import Prefetch, QuerySet
from rest_framework import serializers

from jcs_common.web.definitions import DefinitionSerializer
from jobs.models import Attempt, Job, JobInput, QueueStatus, Task
from jobs.models.choices import choices
from jobs.placement.fit import Fit
from jobs.states import FINAL_TASK_STATES, UNPLACED, JobState, Priority, TaskState, task_state

_ATTEMPT_TIMES = ("placed", "staged", "submitted", "started", "finished", "returned")


class OptionalText(serializers.CharField):
    """Null in place of empty text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: Any) -> Any:
        return str(value) or None


class QueueSerializer(DefinitionSerializer):
    status = serializers.ChoiceField(QueueStatus.choices)
    clusters = serializers.ListField(child=serializers.CharField(), allow_null=True)
    projects = serializers.ListField(child=serializers.CharField(), allow_null=True)


class AttemptTimesSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        return {name: serializers.DateTimeField(source=f"{name}_at", allow_null=True) for name in _ATTEMPT_TIMES}


class AttemptSerializer(serializers.Serializer[Attempt]):
    number = serializers.IntegerField()
    key = serializers.CharField(help_text="Its name on the cluster.")
    state = serializers.CharField()
    reason = OptionalText()
    message = OptionalText()
    cluster = serializers.CharField(source="cluster_name")
    handle = OptionalText(help_text="The cluster's own id for it.")
    nodes = OptionalText(source="ran_on", help_text="Where it ran, as its cluster writes that.")
    ranks = serializers.IntegerField(source="ref.ranks")
    devices = serializers.SerializerMethodField()
    image = OptionalText()
    exit_code = serializers.IntegerField(allow_null=True)
    timestamps = AttemptTimesSerializer(source="*")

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


class JobSerializer(JobSummarySerializer):
    task = serializers.IntegerField(source="task_id")
    queue = serializers.CharField()
    exit_code = serializers.IntegerField(source="latest.exit_code", allow_null=True)
    inputs = serializers.SerializerMethodField()
    attempts = AttemptSerializer(many=True)
    timestamps = JobTimesSerializer()

    @staticmethod
    def preload(jobs: QuerySet[Job]) -> QuerySet[Job]:
        inputs = JobInput.objects.select_related("version__package", "source__output__package").order_by("cluster")
        return jobs.select_related("queue", "output__package").prefetch_related(
            Prefetch("attempts", Attempt.objects.order_by("number")), Prefetch("inputs", inputs)
        )

    def to_representation(self, instance: Any) -> dict[str, Any]:
        # A job that is back in the queue has no attempt that speaks for it.
        attempts = [] if instance.state in UNPLACED else list(instance.attempts.all())
        instance.latest = attempts[-1] if attempts else None
        return super().to_representation(instance)

    def get_inputs(self, job: Job) -> dict[str, str | None]:
        """name:version of each; null until the job that makes it has succeeded."""
        used = (row for row in job.inputs.all() if row.cluster in ("", job.cluster))
        return {row.name: str(row.resolved) if row.resolved else None for row in used}


class TaskSummarySerializer(serializers.Serializer[Task]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    description = serializers.CharField()
    project = serializers.CharField()
    queue = serializers.CharField()
    user = serializers.CharField()
    priority = serializers.ChoiceField(choices(Priority))
    labels = serializers.DictField(child=serializers.CharField())
    state = serializers.ChoiceField(choices(TaskState))
    counts = serializers.DictField(child=serializers.IntegerField(), help_text="Its jobs, by state.")
    created_at = serializers.DateTimeField()
    finished_at = serializers.DateTimeField(allow_null=True)


class TaskSerializer(TaskSummarySerializer):
    jobs = JobSummarySerializer(many=True, source="listed_jobs")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        jobs = instance.jobs.select_related("output__package").defer("recipe", "demand").order_by("pk")
        instance.listed_jobs = list(jobs)
        instance.counts = Counter(job.state for job in instance.listed_jobs)
        # From the jobs shown, so that the two agree even if one has just moved.
        instance.state = task_state(instance.counts)
        has_ended = instance.state in FINAL_TASK_STATES
        instance.finished_at = max(job.ended_at for job in instance.listed_jobs) if has_ended else None
        return super().to_representation(instance)


class LogQuerySerializer(serializers.Serializer[Any]):
    offset = serializers.IntegerField(min_value=0, max_value=1 << 60, default=0, help_text="Bytes.")
    rank = serializers.IntegerField(min_value=0, max_value=1 << 30, default=0)
    attempt = serializers.IntegerField(min_value=1, max_value=1 << 30, default=None, help_text="Default: the latest.")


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


class PlannedCopySerializer(serializers.Serializer[Any]):
    package = serializers.CharField()
    size = serializers.IntegerField()


class PlannedJobSerializer(ReasonsSerializer):
    name = serializers.CharField()
    cluster = serializers.CharField(allow_null=True, help_text="Null if it would have to wait.")
    copies = PlannedCopySerializer(many=True)


class DryRunSerializer(serializers.Serializer[Any]):
    jobs = PlannedJobSerializer(many=True)
