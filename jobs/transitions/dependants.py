"""Which jobs a job's end affects."""

from collections.abc import Collection

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet

from jcs_common.prepared import among, prepared
from jobs.models import Dependency, Job, Sweep
from jobs.states import JobState

# One query, however long the chain. A member of a sweep stands for all of it, so a sweep is followed only once.
_DOOMED = """
WITH RECURSIVE cause(job_id, sweep_id) AS (
    SELECT CASE WHEN sweep_id IS NULL THEN id END, sweep_id FROM jobs_job WHERE id = ANY(%(ids)s)
    UNION
    SELECT CASE WHEN job.sweep_id IS NULL THEN job.id END, job.sweep_id FROM cause
    JOIN jobs_dependency dependency ON dependency.needs_id = cause.job_id OR dependency.needs_sweep_id = cause.sweep_id
    JOIN jobs_job job ON job.id = dependency.job_id AND job.state IN ('held', 'waiting')
)
SELECT dependency.job_id, min(coalesce(needed.name, sweep.name)) FROM cause
JOIN jobs_dependency dependency ON dependency.needs_id = cause.job_id OR dependency.needs_sweep_id = cause.sweep_id
JOIN jobs_job job ON job.id = dependency.job_id AND job.state IN ('held', 'waiting')
LEFT JOIN jobs_job needed ON needed.id = dependency.needs_id
LEFT JOIN jobs_sweep sweep ON sweep.id = dependency.needs_sweep_id
GROUP BY dependency.job_id
"""


def has_unmet_needs() -> Exists:
    is_met = Q(needs__state=JobState.SUCCEEDED) | Q(needs_sweep__is_complete=True)
    return Exists(Dependency.objects.filter(job=OuterRef("pk")).exclude(is_met))


@prepared
def freed_by(jobs: Collection[int], sweeps: Collection[int], in_tasks: Collection[int]) -> QuerySet[Job]:
    dependants = Dependency.objects.filter(Q(among(jobs, "needs")) | Q(among(sweeps, "needs_sweep"))).values("job")
    freed = Job.objects.filter(~has_unmet_needs(), among(in_tasks, "task"), pk__in=dependants, state=JobState.WAITING)
    return freed.defer("recipe", "demand").order_by("pk")


@prepared
def finished_sweeps(ids: Collection[int]) -> QuerySet[Sweep]:
    """Those whose members have all succeeded, and that nothing has been done about."""
    unfinished = Job.objects.filter(sweep=OuterRef("pk"), state__in=set(JobState) - {JobState.SUCCEEDED})
    return Sweep.objects.filter(~Exists(unfinished), among(ids), is_complete=False, due_at=None)


def doomed_by(unsuccessful: Collection[int]) -> dict[int, str]:
    """Each job that can now never start, with the name of a job that it needs and that did not succeed."""
    with connection.cursor() as cursor:
        cursor.execute(_DOOMED, {"ids": list(unsuccessful)})
        return dict(cursor.fetchall())
