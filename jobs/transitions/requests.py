"""What users ask of a task that is already stored."""

from collections.abc import Sequence

from django.db.models import QuerySet

from jcs_common.db import audit
from jcs_common.errors import Conflict
from jobs import references
from jobs.models import Attempt, Job, Sweep, Task
from jobs.states import FINAL, UNPLACED, UNSUCCESSFUL, JobState, Outcome, Phase, Priority, Reason, StopIntent
from jobs.transitions import endings
from jobs.transitions.dependants import may_have_to_wait, revived_by, skip_for
from jobs.transitions.starting import first_state
from jobs.transitions.unit_of_work import UnitOfWork, transition
from storage import packages
from storage.models import Version


def cancel(task: Task, actor: str, only: Job | Sweep | None = None, *, force: bool = False, why: str = "") -> None:
    """A job whose command has already ended keeps its result, unless `force` stops that on its way back."""
    unfinished = Job.objects.filter(task=task).exclude(state__in=FINAL)
    if only:
        unfinished = unfinished.filter(sweep=only) if isinstance(only, Sweep) else unfinished.filter(pk=only.pk)
    message = f"Cancelled by {actor}: {why}" if why else f"Cancelled by {actor}."
    with transition([task.pk], actor) as unit:
        audit.record("cancel", only or task, task.project, **({"force": True} if force else {}))
        # A search goes on without a trial that is cancelled alone.
        for job in unit.jobs(unfinished.filter(is_trial=True)) if isinstance(only, Job) else ():
            unit.excuse(job)
        for job in unit.jobs(unfinished.filter(state__in=UNPLACED).defer("run_spec", "requirements")):
            unit.move_job(job, JobState.CANCELLED, Reason.CANCELLED, message)
        for attempt in unit.attempts(Attempt.objects.filter(job__in=unfinished, is_current=True)):
            if attempt.phase == Phase.STAGING:
                endings.drop(unit, attempt, Reason.CANCELLED, message)
                unit.move_job(attempt.job, JobState.CANCELLED, Reason.CANCELLED, message)
            elif attempt.phase == Phase.RETURNING and force:
                ended = {"outcome": Outcome.CANCELLED, "reason": Reason.CANCELLED, "message": message}
                unit.note(attempt, is_current=False, bytes_total=0, bytes_done=0, **ended)
                unit.move_job(attempt.job, JobState.CANCELLED, Reason.CANCELLED, message)
            elif attempt.phase != Phase.RETURNING and attempt.stop_intent != StopIntent.CANCEL:
                endings.stop(unit, attempt, StopIntent.CANCEL, message)
        if force:
            jobs = Job.objects.filter(pk=only.pk) if isinstance(only, Job) else (only or task).jobs.all()
            for attempt in unit.attempts(Attempt.objects.filter(job__in=jobs, is_fetching=True)):
                unit.note(attempt, is_fetching=False, bytes_total=0, fetch_message=message)


def fetch(job: Job, number: int | None, actor: str) -> None:
    """Have what an attempt wrote brought back, though it did not succeed. By default, the last that wrote anything."""
    with transition([job.task_id], actor) as unit:
        audit.record("fetch", job, job.task.project)
        ended = unit.attempts(job.attempts.filter(is_current=False, **({"number": number} if number else {})))
        for attempt in reversed(ended):
            if attempt.partial_output_id and not Version.objects.get(pk=attempt.partial_output_id).deleted_at:
                return
            is_kept = attempt.phase == Phase.CLEANING and attempt.kept_until and attempt.kept_until > unit.now
            is_unseen = attempt.phase in (Phase.STOPPING, Phase.RETURNING) and attempt.outcome != Outcome.SUCCEEDED
            if attempt.cluster and (is_kept or is_unseen):
                unit.note(attempt, is_fetching=True, fetch_message="")
                if is_kept:
                    unit.move_attempt(attempt, Phase.RETURNING)
                return
    raise Conflict(_why_nothing(job, ended), code="nothing_to_fetch")


def _why_nothing(job: Job, ended: list[Attempt]) -> str:
    if any(attempt.kept_until or attempt.partial_output_id for attempt in ended):
        return f"What {job.name} wrote is no longer on its cluster."
    if job.output:
        return f"{job.name} succeeded, and its output is {job.output}."
    places = "JCS_OUTPUT or its output_paths" if job.get_run_spec().output_paths else "JCS_OUTPUT"
    return f"{job.name} left nothing in {places}." if ended else f"{job.name} has no such attempt that has ended."


def release(task: Task, actor: str) -> None:
    _require_its_data(task)
    with transition([task.pk], actor) as unit:
        audit.record("release", task, task.project)
        for job, is_blocked in _with_blocked(unit, task.jobs.filter(state=JobState.HELD)):
            unit.move_job(job, *first_state(job, is_blocked))


def retry(task: Task, actor: str, only: Sequence[Job] | Sweep | None = None) -> None:
    """Run again what did not succeed, with fresh budgets. `only` takes along the jobs that it had made skipped."""
    require_repeatable(task)
    asked, subjects = task.jobs.all(), [task] if only is None else [only] if isinstance(only, Sweep) else only
    if only is not None:
        asked = asked.filter(sweep=only) if isinstance(only, Sweep) else asked.filter(pk__in=[job.pk for job in only])
    with transition([task.pk], actor) as unit:
        for subject in subjects:
            audit.record("retry", subject, task.project)
        if task.jobs.filter(state=JobState.HELD).exists():
            raise Conflict(f"The task {task.name!r} is held. Release it first.", code="nothing_to_retry")
        if stopping := asked.filter(state=JobState.STOPPING, reason=Reason.CANCELLED).first():
            raise Conflict(f"The job {stopping.name!r} is still stopping. Retry once it has.", code="still_stopping")
        rows = asked.filter(state__in=UNSUCCESSFUL)
        if not isinstance(only, Sequence):  # An excused job runs again only if it is named.
            rows = rows.filter(is_excused=False)
        if not rows.exists():
            if isinstance(only, Sequence) and (job := asked.first()):
                detail = f"The job {job.name!r} has not failed or been cancelled: its state is {job.state}."
                raise Conflict(detail, code="nothing_to_retry")
            detail = f"No job of {str(subjects[0])!r} has failed or been cancelled."
            if asked.filter(is_trial=True, state__in=UNSUCCESSFUL).exists():
                detail = f"Only trials of {str(subjects[0])!r} did not succeed. To run one again, retry that job."
            raise Conflict(detail, code="nothing_to_retry")
        if only is not None:
            rows = _with_skipped(unit, task, rows)
        packages.keep_until_commit(references.needed_by(rows))
        # This comes first, so that a job which is retried with an excused trial waits for it.
        task.sweeps.filter(pk__in=rows.values("sweep")).update(is_complete=False, due_at=None, lease_token=None)
        jobs = _with_blocked(unit, rows)
        for job, is_blocked in jobs:
            unit.move_job(job, *first_state(job, is_blocked), by_retry=True, retries_used=0, faults_used=0)
        # A sweep whose outputs could not be gathered gets another try too.
        unit.review_sweeps(task.sweeps.values_list("pk", flat=True))
        endings.learn_from_attempts(unit, [job for job, _ in jobs if job.attempt_count])


def _with_skipped(unit: UnitOfWork, task: Task, asked: QuerySet[Job]) -> QuerySet[Job]:
    names = dict(asked.order_by("pk").values_list("pk", "name"))
    revived, blocked = revived_by(task.pk, names)
    for pk in (pk for pk in names if pk in blocked):
        detail = f"The job {names[pk]!r} needs {blocked[pk]!r}, which did not succeed. Retry that first."
        raise Conflict(detail, code="dependency_failed")
    # A job that stays skipped may have named one that now runs again.
    for job in unit.jobs(task.jobs.filter(pk__in=blocked, state=JobState.SKIPPED)):
        if job.message != (message := skip_for(blocked[job.pk]).message):
            unit.note(job, message=message)
    return task.jobs.filter(pk__in=revived)


def require_repeatable(task: Task) -> None:
    if task.owner:
        raise Conflict(f"The task {task.name!r} belongs to {task.owner}, which starts its own.", code="owned")
    _require_its_data(task)


def set_priority(task: Task, actor: str, priority: Priority) -> None:
    """The new priority applies to the jobs that have yet to be placed, and to retries."""
    if task.owner:
        raise Conflict(f"The task {task.name!r} belongs to {task.owner}. Change the priority there.", code="owned")
    with transition([task.pk], actor) as unit:
        audit.record("set_priority", task, task.project, priority={"from": task.priority, "to": priority})
        unit.set_priority(task.pk, priority)


def _require_its_data(task: Task) -> None:
    if task.hold_until:
        detail = f"The task {task.name!r} was made by a portal, and can start only by that portal's runTask."
        raise Conflict(detail, code="awaits_portal")


def _with_blocked(unit: UnitOfWork, rows: QuerySet[Job]) -> list[tuple[Job, bool]]:
    blocked = set(rows.filter(may_have_to_wait()).values_list("pk", flat=True))
    return [(job, job.pk in blocked) for job in unit.jobs(rows)]
