"""Gives a job the result of an earlier one that did the same work."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Coalesce

from clusters.models import Image
from experiments.metrics import store
from jcs_common.db.database import lock_until_commit
from jobs.models import Job, JobInput
from jobs.specs import submitted_fields
from jobs.states import JobState, Outcome
from jobs.transitions.unit_of_work import UnitOfWork
from jobs.warnings import WarningCode
from storage import packages
from storage.models import Version

_CANDIDATES = 10
_FILTERED_INPUTS = 5  # PostgreSQL compares this many inputs of all candidates. The rest are compared here.
_DIGEST = Coalesce(*(f"{path}__digest" for path in JobInput.TO_TREE))
Inputs = dict[tuple[str, str], Version | None]  # By cluster and name.


def take_results(unit: UnitOfWork, jobs: Sequence[Job]) -> set[Job]:
    """Returns the jobs that have succeeded by it."""
    asked = [job for job in jobs if job.spec_digest and not job.resumes_from]
    if not asked:
        return set()
    earlier = _reusable(asked[0].project_id)
    known = set(
        earlier.filter(spec_digest__in=[job.spec_digest for job in asked]).values_list("spec_digest", flat=True)
    )
    lock_until_commit("versions", shared=True)  # No output is deleted between its check and its reuse.
    sources = {job: found for job in asked if job.spec_digest in known and (found := _source_of(job, earlier))}
    fields = submitted_fields(sources)
    store.copy({job.pk: source.pk for job, source in sources.items()})
    for job, source in sources.items():
        output = _published(job, source) if fields[job.pk].get("output") else source.output
        message = f"It reused the result of job {source.pk}, {source}."
        unit.move_job(job, JobState.SUCCEEDED, message=message, output=output, cached_from=source.pk)
    return set(sources)


def _reusable(project_id: int) -> QuerySet[Job]:
    """A job that went on from another's checkpoint did not do its work alone."""
    done = Job.objects.filter(project=project_id, state=JobState.SUCCEEDED, cached_from=None, resumes_from=None)
    return done.filter(output__deleted_at=None).exclude(warnings__contains=[{"code": WarningCode.IGNORED_FAILURE}])


def _source_of(job: Job, earlier: QuerySet[Job]) -> Job | None:
    if (digests := _digests(_inputs(job))) is None:
        return None
    candidates = earlier.filter(
        spec_digest=job.spec_digest, **({"output__isnull": False} if job.output_required else {})
    )
    for (cluster, name), digest in [each for each in digests.items() if each[1]][:_FILTERED_INPUTS]:
        same = JobInput.objects.annotate(digest=_DIGEST).filter(cluster=cluster, name=name, digest=digest)
        candidates = candidates.filter(Exists(same.filter(job=OuterRef("pk"))))
    newest = candidates.select_related("task", "output__package", "output__tree").defer("task__document", "run_spec")
    for candidate in newest.order_by("-pk")[:_CANDIDATES]:
        inputs = _inputs(candidate)
        if _digests(inputs) == digests and _ran_as_asked(job, candidate, inputs):
            return candidate
    return None


def _inputs(job: Job) -> Inputs:
    rows = job.inputs.select_related(*JobInput.TO_PACKAGE, *JobInput.TO_TREE).order_by("cluster", "name")
    return {(row.cluster, row.name): row.resolved for row in rows.defer("source__run_spec", "source__requirements")}


def _digests(inputs: Inputs) -> dict[tuple[str, str], str] | None:
    """None if an input's content is unknown: it is a registered folder, or has been deleted."""
    if any(version and (version.tree is None or version.tree.source) for version in inputs.values()):
        return None
    return {place: version.content.digest if version else "" for place, version in inputs.items()}


def _ran_as_asked(job: Job, candidate: Job, inputs: Inputs) -> bool:
    """The image catalogue, and the outputs that an `always` job reads, can change after a job has run."""
    attempt = candidate.attempts.filter(outcome=Outcome.SUCCEEDED).order_by("number").last()
    if attempt is None:
        return False
    here = ("", attempt.cluster_name)
    read = {name: str(version) for (cluster, name), version in inputs.items() if version and cluster in here}
    return attempt.input_versions == read and attempt.image == _image_on(job, attempt.cluster_name)


def _image_on(job: Job, cluster: str) -> str:
    requirements = job.get_requirements()
    image = Image.objects.filter(name=name).first() if (name := requirements.image_on(cluster)) else None
    return requirements.references.get(cluster) or (image.clusters.get(cluster) or image.reference if image else "")


def _published(job: Job, source: Job) -> Version | None:
    """The result becomes the newest version of the job's own package, as if it had run."""
    if source.output is None:
        return None
    live = packages.live_versions().filter(package__project=job.project_id, package__name=job.output_name)
    if (newest := live.order_by("number").last()) and newest.tree_id == source.output.tree_id:
        return newest
    lineage = (source.output.lineage or {}) | job.task.lineage(job.name, job=job.pk, cached_from=source.pk)
    return packages.add_version(job.project_id, job.output_name, source.output.content, job.task.user_id, lineage)
