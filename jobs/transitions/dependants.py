"""Which jobs a job's end affects."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q

from jcs_common.db import sql
from jobs.models import Dependency, Job, JobInput, Sweep
from jobs.states import FINAL, UNSUCCESSFUL, JobState, Reason, When

_Need = tuple[int | None, int | None]  # A job's id, or a sweep's.
_SWEEP = sql.Columns(Sweep)
_NEEDING = (
    "SELECT DISTINCT job_id FROM jobs_dependency WHERE needs_id = ANY(%(jobs)s) OR needs_sweep_id = ANY(%(sweeps)s)"
)
_FINISHED = """
WHERE id = ANY(%(ids)s) AND NOT is_complete AND due_at IS NULL
    AND NOT EXISTS (SELECT FROM jobs_job WHERE sweep_id = sweep.id AND state = ANY(%(others)s))
"""
_AT_STAKE = """job.state IN ('held', 'waiting') AND job."when" = 'success'"""
# One query, however long the chain. A member of a sweep stands for all of it, so a sweep is followed only once.
_DOOMED = f"""
WITH RECURSIVE cause(job_id, sweep_id) AS (
    SELECT CASE WHEN sweep_id IS NULL THEN id END, sweep_id FROM jobs_job WHERE id = ANY(%(ids)s)
    UNION
    SELECT CASE WHEN job.sweep_id IS NULL THEN job.id END, job.sweep_id FROM cause
    JOIN jobs_dependency dependency ON dependency.needs_id = cause.job_id OR dependency.needs_sweep_id = cause.sweep_id
    JOIN jobs_job job ON job.id = dependency.job_id AND {_AT_STAKE}
)
SELECT dependency.job_id, min(coalesce(needed.name, sweep.name)) FROM cause
JOIN jobs_dependency dependency ON dependency.needs_id = cause.job_id OR dependency.needs_sweep_id = cause.sweep_id
JOIN jobs_job job ON job.id = dependency.job_id AND {_AT_STAKE}
LEFT JOIN jobs_job needed ON needed.id = dependency.needs_id
LEFT JOIN jobs_sweep sweep ON sweep.id = dependency.needs_sweep_id
GROUP BY dependency.job_id
"""


class Skip(NamedTuple):
    reason: Reason
    message: str


_FAILED = Q(state__in=UNSUCCESSFUL, is_excused=False)
_UNNEEDED = Q(state=JobState.SKIPPED, reason=Reason.NOT_NEEDED)
_NOTHING_FAILED = Skip(Reason.NOT_NEEDED, "It runs only after a failure, and there was none.")


def may_have_to_wait() -> Q:
    """The jobs that cannot be sure to start: not all that they need has succeeded, or their `when` has a say."""
    has_dropouts = Exists(Job.objects.filter(_FAILED | _UNNEEDED, sweep=OuterRef("needs_sweep")))
    is_met = Q(needs__state=JobState.SUCCEEDED) | Q(~has_dropouts, needs_sweep__is_complete=True)
    needs = Dependency.objects.filter(job=OuterRef("pk"))
    return Q(Exists(needs.exclude(is_met))) | Q(Exists(needs), ~Q(when=When.SUCCESS))


def needing(jobs: Collection[int], sweeps: Collection[int]) -> list[int]:
    return sql.column(_NEEDING, jobs=jobs, sweeps=sweeps) if jobs or sweeps else []


def decide(ids: Collection[int]) -> Iterator[tuple[Job, Skip | None]]:
    """Those of these jobs that were waiting for others which have now all ended. Each runs, unless it is to skip."""
    if not ids:
        return
    has_ended = Q(needs__state__in=FINAL) | Q(needs_sweep__is_complete=True)
    unfinished = Dependency.objects.filter(job=OuterRef("pk")).exclude(has_ended)
    rows = Job.objects.filter(~Exists(unfinished), pk__in=ids, state=JobState.WAITING, due_at=None)
    if not (ready := list(rows.defer("run_spec", "requirements").order_by("pk"))):
        return
    edges = Dependency.objects.filter(job__in=ready).exclude(needs__state=JobState.SUCCEEDED)
    needs: defaultdict[int, list[_Need]] = defaultdict(list)
    for job_id, *need in edges.values_list("job", "needs", "needs_sweep"):
        needs[job_id].append((need[0], need[1]))
    failed, unneeded = _dropouts({need for each in needs.values() for need in each})
    for job in ready:
        culprit = min((failed[need] for need in needs[job.pk] if need in failed), default="")
        absent = min((unneeded[need] for need in needs[job.pk] if need in unneeded), default="")
        if job.when == When.SUCCESS and (culprit or absent):
            yield job, skip_for(culprit or absent, Reason.DEPENDENCY_FAILED if culprit else Reason.NOT_NEEDED)
        else:
            yield job, _NOTHING_FAILED if job.when == When.FAILURE and not culprit else None


def _dropouts(needs: Collection[_Need]) -> tuple[dict[_Need, str], dict[_Need, str]]:
    """The names of the needs that did not succeed, and of those that were not needed."""
    failed: dict[_Need, str] = {}
    unneeded: dict[_Need, str] = {}
    among = Q(pk__in=[job for job, _ in needs if job]) | Q(sweep__in=[sweep for _, sweep in needs if sweep])
    rows = Job.objects.filter(among, _FAILED | _UNNEEDED).values_list("pk", "name", "sweep", "is_excused")
    for pk, name, sweep, is_excused in rows if needs else ():
        need = (None, sweep) if sweep else (pk, None)
        (unneeded if is_excused else failed)[need] = name.rpartition(".")[0] if sweep else name
    return failed, unneeded


def finished_sweeps(ids: Collection[int]) -> list[Sweep]:
    """The sweeps whose members have all ended, and that are not yet complete or being gathered."""
    return _SWEEP.select(_FINISHED, ids=ids, others=set(JobState) - FINAL) if ids else []


def has_outputs_to_gather(sweep: Sweep) -> bool:
    """Once a member has failed, only a job that runs all the same would read the others' outputs."""
    if not (sweep.is_read and sweep.jobs.filter(state=JobState.SUCCEEDED).exists()):
        return False
    readers = JobInput.objects.filter(source_sweep=sweep, is_best=False).exclude(job__when=When.SUCCESS)
    return not sweep.jobs.filter(_FAILED).exists() or readers.exists()


def doomed_by(unsuccessful: Collection[int]) -> dict[int, str]:
    """Each job that can now never start, with the name of a job that it needs and that did not succeed."""
    return dict(sql.rows(_DOOMED, ids=unsuccessful)) if unsuccessful else {}


def skip_for(needed: str, reason: Reason = Reason.DEPENDENCY_FAILED) -> Skip:
    what = "was not needed" if reason == Reason.NOT_NEEDED else "did not succeed"
    return Skip(reason, f"It needs {needed}, which {what}.")


def revived_by(task_id: int, retried: Collection[int]) -> tuple[set[int], dict[int, str]]:
    """What retrying only some jobs of a task comes to.

    Returns those jobs with the skipped ones that nothing else blocks. Also returns the jobs that stay blocked, each
    with the name of a job or a sweep that it needs and that is not run again.
    """
    rows = Job.objects.filter(task=task_id, state__in=UNSUCCESSFUL).filter(Q(is_excused=False) | Q(pk__in=retried))
    jobs = {job.pk: job for job in rows.only("name", "sweep", "state")}
    # A need blocks while any of its jobs is unsuccessful.
    need_of: dict[int, _Need] = {pk: (None, job.sweep_id) if job.sweep_id else (pk, None) for pk, job in jobs.items()}
    names = {need_of[pk]: job.name.rpartition(".")[0] if job.sweep_id else job.name for pk, job in jobs.items()}
    left = Counter(need_of.values())
    blockers: defaultdict[int, set[_Need]] = defaultdict(set)
    needing: defaultdict[_Need, list[int]] = defaultdict(list)
    need: _Need
    strict = Dependency.objects.filter(job__in=rows, job__when=When.SUCCESS)
    for job_id, needs, needs_sweep in strict.values_list("job", "needs", "needs_sweep"):
        if (need := (needs, needs_sweep)) in left:
            blockers[job_id].add(need)
            needing[need].append(job_id)
    revived, ready = set(), [pk for pk in retried if not blockers[pk]]
    while ready:
        revived.add(pk := ready.pop())
        left[need := need_of[pk]] -= 1
        for dependant in () if left[need] else needing[need]:
            blockers[dependant].remove(need)
            if not blockers[dependant] and (dependant in retried or jobs[dependant].state == JobState.SKIPPED):
                ready.append(dependant)
    return revived, {pk: min(names[need] for need in needs) for pk, needs in blockers.items() if needs}
