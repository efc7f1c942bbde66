"""Tasks and jobs, with their metrics."""

from functools import cached_property
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.metrics import store
from experiments.models import JobMetrics
from experiments.search.results import best_of
from inference.api import views as inference_views
from jcs_common.web.bodies import check_query
from jobs.api import serializers as shapes
from jobs.api import views as job_views
from jobs.models import Job, Sweep


def _last_values(**options: Any) -> serializers.DictField:
    about = "Each metric's last value. Null if that was no finite number."
    return serializers.DictField(child=serializers.FloatField(allow_null=True), help_text=about, **options)


class _WithMetrics(serializers.Serializer[Job]):
    metrics = serializers.SerializerMethodField()

    @extend_schema_field(_last_values())
    def get_metrics(self, job: Job) -> dict[str, float | None]:
        return self._last.get(job.pk, {})

    @cached_property
    def _last(self) -> dict[int, dict[str, float | None]]:
        """Of all the jobs in the answer, which is a job, a page of jobs or a task."""
        shown: Any = self.root.instance
        jobs = [shown] if isinstance(shown, Job) else getattr(shown, "listed_jobs", shown)
        return store.last_values([job.pk for job in jobs])


class JobSummarySerializer(shapes.JobSummarySerializer, _WithMetrics):
    pass


class JobSerializer(shapes.JobSerializer, _WithMetrics):
    pass


class BestTrialSerializer(serializers.Serializer[Any]):
    job = serializers.IntegerField()
    name = serializers.CharField()
    value = serializers.FloatField(help_text="The last value of the search's metric.")
    params = serializers.DictField(child=serializers.CharField())

    def get_attribute(self, instance: Sweep) -> dict[str, Any] | None:
        if not instance.search or not (best := best_of(instance)):
            return None
        return {"job": best[0], "value": best[1], **Job.objects.values("name", "params").get(pk=best[0])}


class SweepSerializer(shapes.SweepSerializer):
    best = BestTrialSerializer(allow_null=True, help_text="Of a search's trials that have succeeded so far.")


class TaskSerializer(shapes.TaskSerializer):
    sweeps = SweepSerializer(many=True, source="listed_sweeps")
    jobs = JobSummarySerializer(many=True, source="listed_jobs")


class PointSerializer(serializers.Serializer[Any]):
    step = serializers.FloatField(help_text="A whole step is an integer.")
    value = serializers.FloatField(allow_null=True)


class MetricsSerializer(serializers.Serializer[Any]):
    series = serializers.DictField(child=PointSerializer(many=True), help_text="By name, in order of step.")
    last = _last_values()
    skipped_lines = serializers.IntegerField(help_text="Lines of $JCS_METRICS that could not be read.")
    thinned = serializers.BooleanField(help_text="Whether some of the points that the job wrote are not kept.")


_new_task = extend_schema(responses={201: TaskSerializer, 200: shapes.DryRunSerializer})


@extend_schema_view(create=_new_task, rerun=_new_task)
class TaskViewSet(inference_views.TaskViewSet):
    serializer_class = TaskSerializer


class JobViewSet(job_views.JobViewSet):
    serializer_class = JobSerializer
    actions_about_job = (*job_views.JobViewSet.actions_about_job, "metrics")

    @extend_schema(
        parameters=[OpenApiParameter("name", str, many=True, description="Only these metrics. Default: all.")],
        responses=MetricsSerializer,
    )
    @action(["GET"], detail=True)
    def metrics(self, request: Request, pk: str) -> Response:
        """Its metrics over their steps, also while it runs."""
        check_query(request, "project", "name")
        job, names = self.get_object(), request.query_params.getlist("name")
        row = JobMetrics.objects.defer("progress").filter(job=job).first() or JobMetrics()
        # The answer may have 200,000 points, which a serializer would take seconds over.
        series = {
            name: [{"step": step, "value": value} for step, value in points]
            for name, points in store.all_series(job.pk, names).items()
        }
        last = {name: value and float(value) for name, value in row.last.items() if name in series}
        return Response({"series": series, "last": last, "skipped_lines": row.skipped_lines, "thinned": row.is_thinned})
