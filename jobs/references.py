"""Tells storage what jobs use."""

from collections.abc import Collection, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from accounts.models import Project
from clusters.models import Cluster
from jobs.models import Attempt, Checkpoint, Job, JobInput, Queue
from jobs.states import FINAL, HOLDS_CAPACITY, Phase
from storage.models import Store, Version

# How an input leads to a version.
_DIRECT = ("version", "source__output", "source_sweep__output")
_GATHERED_FROM = "source_sweep__jobs__output"  # For a sweep whose outputs have yet to be gathered.


def hold_copy() -> Exists:
    return Exists(Attempt.objects.filter(copies=OuterRef("pk"), phase__in=HOLDS_CAPACITY))


def await_copy() -> Exists:
    return Exists(Attempt.objects.filter(copies=OuterRef("pk"), phase=Phase.STAGING))


def used_build() -> Exists:
    return Exists(Attempt.objects.filter(build=OuterRef("pk")))


def keep_tree() -> Exists:
    return Exists(Checkpoint.objects.filter(tree=OuterRef("pk")))


def needing(versions: Collection[Version]) -> Sequence[str]:
    unfinished = JobInput.objects.exclude(job__state__in=FINAL)
    found = {
        job_id
        for path, condition in _paths()
        for job_id in unfinished.filter(condition, **{f"{path}__in": versions}).values_list("job", flat=True)[:10]
    }
    return [str(job) for job in Job.objects.filter(pk__in=found).select_related("task").order_by("pk")]


def needed_by(jobs: QuerySet[Job]) -> QuerySet[Version]:
    inputs = JobInput.objects.filter(job__in=jobs)
    found = (inputs.filter(condition).values_list(path, flat=True).distinct() for path, condition in _paths())
    return Version.objects.filter(pk__in={each for ids in found for each in ids if each})


def _paths() -> list[tuple[str, Q]]:
    return [*((path, Q()) for path in _DIRECT), (_GATHERED_FROM, Q(source_sweep__is_complete=False))]


def may_use(project: Project, cluster: Cluster) -> bool:
    is_open = Q(projects__isnull=True) | Q(projects__contains=[project.name])
    return Queue.objects.filter(is_open, Q(clusters__isnull=True) | Q(clusters__contains=[cluster.name])).exists()


def a_log_in(store: Store) -> str | None:
    return store.logs.order_by("pk").values_list("name", flat=True).last()
