"""Points inputs like `{job: tune, best: true}` at a search's best trial."""

from collections.abc import Sequence
from functools import cache

from experiments.search.results import best_of, spec_of
from jcs_common.db.database import lock_until_commit
from jobs.models import Job, JobInput, Sweep
from jobs.states import JobState, Reason, When
from jobs.transitions.unit_of_work import UnitOfWork


def resolve(unit: UnitOfWork, jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs that can go on. One that runs after a failure goes without an input that cannot be had."""
    by_id, best_trial = {job.pk: job for job in jobs}, cache(_best_trial)
    for row in JobInput.objects.filter(job__in=jobs, is_best=True).select_related("source_sweep").order_by("pk"):
        found = best_trial(row.source_sweep)
        row.source = found if isinstance(found, Job) else None
        row.save(update_fields=["source"])
        if isinstance(found, str) and (job := by_id.get(row.job_id)) and job.when == When.SUCCESS:
            unit.move_job(by_id.pop(job.pk), JobState.FAILED, Reason.SEARCH_FAILED, found)
    return list(by_id.values())


def _best_trial(sweep: Sweep) -> Job | str:
    """The trial, or a sentence on why there is none to read."""
    if not (best := best_of(sweep)):
        return f"{sweep.name} has no best trial: none succeeded with a number for {spec_of(sweep).metric}."
    lock_until_commit("versions", shared=True)
    trial = Job.objects.select_related("output__package").defer("run_spec", "requirements").get(pk=best[0])
    if trial.output and trial.output.deleted_at:
        return f"The output of the best trial, {trial.output}, has been deleted."
    return trial
