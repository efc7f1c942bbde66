"""Which jobs a job's end affects."""

from collections.abc import Collection

from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet

from jobs.models import Dependency, Job
from jobs.states import JobState

# One query, however long the chain.
_DOOMED = """
WITH RECURSIVE doomed(id) AS (
    SELECT unnest(%(ids)s::bigint[])
    UNION
    SELECT job.id FROM doomed
    JOIN jobs_dependency dependency ON dependency.needs_id = doomed.id
    JOIN jobs_job job ON job.id = dependency.job_id AND job.state IN ('held', 'waiting')
)
SELECT dependency.job_id, min(needed.name) FROM jobs_dependency dependency
JOIN jobs_job needed ON needed.id = dependency.needs_id
JOIN jobs_job job ON job.id = dependency.job_id AND job.state IN ('held', 'waiting')
WHERE needed.id IN (SELECT id FROM doomed)
GROUP BY dependency.job_id
"""


def has_unmet_needs() -> Exists:
    return Exists(Dependency.objects.filter(job=OuterRef("pk")).exclude(needs__state=JobState.SUCCEEDED))


def freed_by(succeeded: Collection[int]) -> QuerySet[Job]:
    dependants = Dependency.objects.filter(needs__in=succeeded).values("job")
    return Job.objects.filter(~has_unmet_needs(), pk__in=dependants, state=JobState.WAITING)


def doomed_by(unsuccessful: Collection[int]) -> dict[int, str]:
    """Each job that can now never start, with the name of a job that it needs and that did not succeed."""
    with connection.cursor() as cursor:
        cursor.execute(_DOOMED, {"ids": list(unsuccessful)})
        return dict(cursor.fetchall())
