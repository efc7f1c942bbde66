"""The one writer of task, job and attempt state.

A unit of work is a transaction that holds the row locks of some tasks, taken in order of id. Whatever changes a job
or an attempt holds its task's lock first, so writers cannot deadlock and dependants cannot be missed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.db import models, transaction

from clusters.models import Cluster
from events import outbox
from events.models import Event, subject_of
from jcs_common.db import database, sql
from jcs_common.db.sql import Columns
from jcs_common.runtime.steps import Step
from jobs import celery_tasks, states
from jobs.models import Attempt, Job, Sweep, Task
from jobs.states import FINAL, HOLDS_CAPACITY, UNSUCCESSFUL, JobState, Phase, Priority, Reason, TaskState, task_state
from jobs.transitions import dependants, reporting, starting
from jobs.warnings import MAX_MESSAGE, MAX_OF_A_TASK, JobWarning, WarningCode, of_job
from storage.models import Version

Item = TypeVar("Item")
_BATCH = 1000
_SPEC = frozenset({"run_spec", "requirements"})
_TASK = Columns(Task, without=["document"])
_QUEUED_JOB = Columns(Job, without=["run_spec", "params"])
_ATTEMPT = Columns(Attempt, without=["shares", "site_types"], related={"job": Columns(Job, without=[*_SPEC, "params"])})
_CLUSTER = Columns(Cluster, only=["name", "machine", "status", "health", "workdir"])
# The clock is read once the locks are held, so that times never go backwards from one writer to the next.
_LOCK_TASKS = f"""
SELECT *, clock_timestamp() FROM (
    SELECT {_TASK} FROM jobs_task task WHERE id = ANY({{ids}}) ORDER BY id FOR NO KEY UPDATE
) locked
"""
_TASKS_OF_JOBS = "ARRAY(SELECT DISTINCT task_id FROM jobs_job WHERE id = ANY(%(ids)s))"
_TASKS_OF_ATTEMPTS = """ARRAY(
    SELECT DISTINCT task_id FROM jobs_job WHERE id = ANY(ARRAY(SELECT job_id FROM jobs_attempt WHERE id = ANY(%(ids)s)))
)"""
# Attempts are locked too, so that a lease cannot be taken over between the check and the write.
_LOCK_ATTEMPTS = """
JOIN jobs_job job ON job.id = attempt.job_id
WHERE attempt.id = ANY(%(ids)s) AND phase = ANY(%(phases)s) AND coalesce(lease_token = %(token)s, %(token)s IS NULL)
ORDER BY attempt.id FOR NO KEY UPDATE OF attempt
"""
# Steps that a move into a phase starts at once. Cleaning is left to the tick, which batches it.
_NEXT_STEP = {**dict.fromkeys(states.POLLED, celery_tasks.POLL), Phase.RETURNING: celery_tasks.RETURN}


class IllegalMove(Exception):
    pass


def transition(task_ids: Iterable[int], actor: str = "") -> AbstractContextManager["UnitOfWork"]:
    return _transition("%(ids)s", list(task_ids), actor)


def lock_tasks_of_jobs(ids: Collection[int]) -> None:
    """For a transaction that will make several transitions."""
    sql.rows(_LOCK_TASKS.format(ids=_TASKS_OF_JOBS), ids=ids)


@contextmanager
def queued_jobs_transition(ids: Collection[int]) -> Iterator[tuple["UnitOfWork", list[Job]]]:
    """Yields those of the jobs that are still queued."""
    with _transition(_TASKS_OF_JOBS, ids, "") as unit:
        queued = _QUEUED_JOB.select("WHERE id = ANY(%(ids)s) AND state = 'queued' ORDER BY id", ids=ids)
        yield unit, [unit.own(job) for job in queued]


@contextmanager
def attempts_transition(
    ids: Collection[int], phases: Collection[Phase], token: UUID | None = None, actor: str = ""
) -> Iterator[tuple["UnitOfWork", list[Attempt]]]:
    """Yields those of the attempts that are still in one of `phases`, and still leased under `token` if it is given."""
    with _transition(_TASKS_OF_ATTEMPTS, ids, actor) as unit:
        yield unit, unit.own_attempts(_ATTEMPT.select(_LOCK_ATTEMPTS, ids=ids, phases=phases, token=token))


@contextmanager
def _transition(task_ids: str, ids: Collection[int], actor: str) -> Iterator["UnitOfWork"]:
    """`task_ids` is SQL that finds the tasks from `ids`."""
    with transaction.atomic():
        locked = sql.rows(_LOCK_TASKS.format(ids=task_ids), ids=ids) if ids else []
        now = locked[-1][-1] if locked else database.now()
        yield (unit := UnitOfWork([_TASK.read(iter(row)) for row in locked], now, actor))
        unit.write()


class UnitOfWork:
    def __init__(self, tasks: Iterable[Task], now: datetime, actor: str) -> None:
        self._tasks = {task.pk: task for task in tasks}
        self.now = now
        self.actor = actor
        self._jobs: dict[int, Job] = {}
        self._dirty: defaultdict[models.Model, set[str]] = defaultdict(set)
        self._moved: dict[int, Job] = {}
        self._shifts: defaultdict[int, Counter[str]] = defaultdict(Counter)  # Of each task's counts.
        self._excused: defaultdict[int, Counter[str]] = defaultdict(Counter)  # Likewise, of its excused jobs.
        self._unsettled: list[Job] = []  # Their moves may affect other jobs.
        self._ending_sweeps: set[int] = set()
        self._completed_sweeps: set[int] = set()
        self._reached: defaultdict[Attempt, set[str]] = defaultdict(set)
        self._events: list[Event] = []
        self._to_enqueue: dict[tuple[Step, int | None], str] = {}
        self._deferred: defaultdict[Callable[[UnitOfWork, list[Any]], None], list[Any]] = defaultdict(list)

    def jobs(self, rows: models.QuerySet[Job]) -> list[Job]:
        return [self.own(job) for job in rows.filter(task__in=self._tasks).order_by("pk")]

    def attempts(self, rows: models.QuerySet[Attempt]) -> list[Attempt]:
        ids = list(rows.filter(job__task__in=self._tasks).values_list("pk", flat=True))
        return self.own_attempts(_ATTEMPT.select(_LOCK_ATTEMPTS, ids=ids, phases=Phase, token=None)) if ids else []

    def load_spec(self, job: Job) -> None:
        """Read a job's run spec and requirements, which most moves do without. One query reads them for all jobs."""
        if _SPEC.isdisjoint(job.get_deferred_fields()):
            return
        for row in Job.objects.filter(pk__in=self._jobs).values("pk", *_SPEC):
            owned = self._jobs[row["pk"]]
            for name in _SPEC & owned.get_deferred_fields():
                setattr(owned, name, row[name])

    def add_task(self, task: Task, jobs: Sequence[Job], sweeps: Sequence[Sweep] = ()) -> None:
        """Store a new task, whose jobs are in their first state."""
        task.counts = dict(Counter(str(job.state) for job in jobs))
        task.state, task.created_at = task_state(task.counts), self.now
        task.save(force_insert=True)
        self._tasks[task.pk] = task
        self._event(task, task, {"task": task.pk, "previous": None})
        Sweep.objects.bulk_create(sweeps, _BATCH)
        for job in jobs:
            job.sweep = job.sweep  # Sets `sweep_id`, now that the sweep has one.
        self._insert(task, jobs)

    def add_member(self, job: Job) -> None:
        """Store one more member of a sweep, in its first state."""
        self._insert(self._tasks[job.task_id], [job])
        self._shifts[job.task_id].update([str(job.state)])

    def _insert(self, task: Task, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.task, job.created_at = task, self.now
            if job.state == JobState.QUEUED:
                job.queued_at = job.due_at = self.now
                self.enqueue(celery_tasks.PLACE)
            elif job.reason == Reason.ADMISSION:
                job.due_at = self.now
                self.enqueue(celery_tasks.ADMIT)
        database.insert_rows(jobs)
        for job in jobs:
            self._job_event(job, None)

    def add_attempts(self, attempts: Sequence[Attempt]) -> None:
        """Store new attempts, each of which becomes its queued job's current one."""
        for attempt in attempts:
            attempt.phase, attempt.placed_at, attempt.due_at = Phase.STAGING, self.now, self.now
            attempt.queued_at = attempt.job.queued_at
            self.move_job(attempt.job, JobState.STAGING, attempt_count=attempt.number, cluster=attempt.cluster_name)
        database.insert_rows(attempts)
        for attempt in attempts:
            self._reached[attempt].add("placed_at")

    def move_job(
        self, job: Job, state: JobState, reason: str = "", message: str = "", *, by_retry: bool = False, **fields: Any
    ) -> None:
        previous = JobState(job.state)
        if state not in (states.RETRY_MOVES if by_retry else states.JOB_MOVES).get(previous, ()):
            raise IllegalMove(f"Job {job.pk} cannot go from {previous} to {state}.")
        times = {"due_at": None, "ended_at": self.now if state in FINAL else None}
        if state == JobState.QUEUED:
            times |= {"due_at": self.now, "queued_at": self.now}
            self.enqueue(celery_tasks.PLACE)
        elif reason == Reason.ADMISSION:
            times["due_at"] = self.now
        # A member that ends or is placed may leave room for the next.
        if job.is_gated and (reason == Reason.ADMISSION or state in FINAL or previous == JobState.QUEUED):
            self.enqueue(celery_tasks.ADMIT)
        is_spared = job.is_excused and previous not in FINAL and state != JobState.SUCCEEDED
        self.excuse(job, False)
        self._set(job, state=state, reason=reason, message=database.storable(message), **(times | fields))
        self.excuse(job, is_spared or states.is_excused(state, reason, is_trial=job.is_trial))
        if (state in FINAL or state == JobState.WAITING) and (job.task.job_count > 1 or job.sweep_id):
            self._unsettled.append(job)
        self._moved[job.pk] = job
        self._shifts[job.task_id].update({previous.value: -1, state.value: 1})
        self._job_event(job, previous)

    def excuse(self, job: Job, is_excused: bool = True) -> None:
        """Leave a job's end out of its task's state. For an unfinished job, this holds for the end that is to come."""
        if job.is_excused != is_excused:
            self._set(job, is_excused=is_excused)
            if job.state in FINAL:
                self._excused[job.task_id].update({str(job.state): 1 if is_excused else -1})

    def move_attempt(self, attempt: Attempt, phase: Phase, **fields: Any) -> None:
        """A move also ends the lease and makes the attempt due, unless `fields` say otherwise."""
        previous = Phase(attempt.phase)
        if phase not in states.PHASE_MOVES.get(previous, ()):
            raise IllegalMove(f"Attempt {attempt.key} cannot go from {previous} to {phase}.")
        fresh = {"lease_token": None, "due_at": None if phase == Phase.CLOSED else self.now, "failures": 0}
        self._set(attempt, phase=phase, **(fresh | fields))
        if step := _NEXT_STEP.get(phase):
            self.enqueue(step, attempt)
        if previous in HOLDS_CAPACITY and phase not in HOLDS_CAPACITY:
            self.enqueue(celery_tasks.PLACE)

    def advance(self, attempt: Attempt, phase: Phase, reason: str = "", message: str = "", **fields: Any) -> None:
        """Move a current attempt and its job together."""
        self.move_attempt(attempt, phase, **fields)
        self.move_job(attempt.job, JobState(phase), reason, message)

    def note(self, row: Task | Job | Attempt, **fields: Any) -> None:
        """Change facts about a row, but not its state."""
        if fields.keys() & {"state", "phase"}:
            raise IllegalMove("State changes only by a move.")
        if "outcome" in fields:
            fields["ended_at"] = self.now
        if "message" in fields:
            fields["message"] = database.storable(fields["message"])
        self._set(row, **fields)

    def warn(self, job: Job, code: WarningCode, message: str) -> None:
        """A job keeps its latest warning of each code. Of a sweep's members, the task lists one."""
        task, warning = self._tasks[job.task_id], JobWarning(code=code, message=database.storable(message, MAX_MESSAGE))
        self._set(job, warnings=[*(each for each in job.warnings if each["code"] != code), warning])
        origin = {"code": code, "sweep": job.sweep_id} if job.sweep_id else {"code": code, "job": job.pk}
        others = [each for each in task.warnings if not origin.items() <= each.items()]
        if len(others) < MAX_OF_A_TASK and not (job.sweep_id and others != task.warnings):
            listed = of_job(job.name, warning) if task.job_count > 1 else warning
            self._set(task, warnings=[*others, {**listed, **origin}])

    def announce(self, job: Job, what: str, message: str) -> None:
        """Write the event `job.WHAT`, which is no change of state."""
        data = {"job": job.pk, "task": job.task_id, "previous": job.state, "attempt": job.attempt_count}
        self._event(job, job.task, data | _causes(job) | {"message": message}, what)

    def set_priority(self, task_id: int, priority: Priority) -> None:
        self._set(self._tasks[task_id], priority=priority)
        Job.objects.filter(task=task_id).update(priority=priority.rank)
        self.enqueue(celery_tasks.PLACE)

    def complete_sweep(self, sweep: Sweep, output: Version | None = None) -> None:
        """Release the jobs that need a sweep, once its members have ended and any outputs are gathered."""
        Sweep.objects.filter(pk=sweep.pk).update(is_complete=True, output=output, due_at=None, lease_token=None)
        self._completed_sweeps.add(sweep.pk)

    def review_sweeps(self, ids: Iterable[int]) -> None:
        """Complete those of these sweeps whose members have all ended."""
        self._ending_sweeps.update(ids)

    def enqueue(self, step: Step, attempt: Attempt | None = None) -> None:
        cluster = attempt.cluster if attempt else None
        self._to_enqueue[step, cluster.pk if cluster else None] = cluster.machine if cluster else ""

    def defer(self, action: Callable[["UnitOfWork", list[Item]], None], item: Item) -> None:
        """Run `action` once for all its items, after the moves are written. That saves a query for each item."""
        self._deferred[action].append(item)

    def write(self) -> None:
        self._write_rows()
        for action, items in self._deferred.items():
            action(self, items)
        self._settle_dependants()
        self._settle_tasks()
        outbox.write(self._events)
        for (step, cluster_id), machine in self._to_enqueue.items():
            step.enqueue(*([cluster_id] if cluster_id else []), machine=machine)
        database.after_commit(reporting.report, self._moved.values(), self._reached)

    def own(self, job: Job) -> Job:
        """The one instance of a job that this transaction changes."""
        job.task = self._tasks[job.task_id]
        return self._jobs.setdefault(job.pk, job)

    def own_attempts(self, attempts: list[Attempt]) -> list[Attempt]:
        ids = {each.cluster_id for each in attempts if each.cluster_id}
        clusters = {each.pk: each for each in _CLUSTER.select("WHERE id = ANY(%(ids)s)", ids=ids)} if ids else {}
        for attempt in attempts:
            attempt.job = self.own(attempt.job)
            attempt.cluster = clusters.get(attempt.cluster_id) if attempt.cluster_id else None
        return attempts

    def _set(self, row: models.Model, **fields: Any) -> None:
        for name, value in fields.items():
            if name in reporting.MILESTONES and isinstance(row, Attempt) and value and not getattr(row, name):
                self._reached[row].add(name)
            setattr(row, name, value)
        self._dirty[row].update(fields)

    def _write_rows(self) -> None:
        alike = defaultdict(list)
        for row, fields in self._dirty.items():
            alike[type(row), frozenset(fields)].append(row)
        for (_, names), rows in alike.items():
            database.update_rows(rows, names)
        self._dirty.clear()

    def _settle_dependants(self) -> None:
        """A skip is an end too, so this goes on until nothing more moves."""
        while self._unsettled or self._ending_sweeps or self._completed_sweeps:
            self._write_rows()
            moved, self._unsettled = self._unsettled, []
            ended = [job for job in moved if job.state in FINAL]
            self._end_sweeps(self._ending_sweeps | {job.sweep_id for job in ended if job.sweep_id})
            self._skip_dependants([job for job in ended if job.state in UNSUCCESSFUL])
            self._write_rows()
            affected = dependants.needing([job.pk for job in ended if not job.sweep_id], self._completed_sweeps)
            self._ending_sweeps, self._completed_sweeps = set(), set()
            for job, skip in dependants.decide({*affected, *(job.pk for job in moved if job.state not in FINAL)}):
                self._start_or_skip(self.own(job), skip)
        self._write_rows()

    def _end_sweeps(self, ids: Collection[int]) -> None:
        for sweep in dependants.finished_sweeps(ids):
            if sweep.search and not sweep.jobs.filter(state=JobState.SUCCEEDED).exists():
                # A search excuses its trials only if it has something to show.
                for job in self.jobs(sweep.jobs.filter(is_excused=True).exclude(reason=Reason.NOT_NEEDED)):
                    self.excuse(job, False)
                    self._unsettled.append(job)
            if dependants.has_outputs_to_gather(sweep):
                Sweep.objects.filter(pk=sweep.pk).update(due_at=self.now)
                self.enqueue(celery_tasks.GATHER)
            else:
                self.complete_sweep(sweep)

    def _skip_dependants(self, unsuccessful: Sequence[Job]) -> None:
        """What needs a job's success is skipped at once, whatever else it waits for."""
        origins = {
            Reason.DEPENDENCY_FAILED: [job.pk for job in unsuccessful if not job.is_excused],
            Reason.NOT_NEEDED: [job.pk for job in unsuccessful if job.reason == Reason.NOT_NEEDED],
        }
        for reason, ids in origins.items():
            if causes := dependants.doomed_by(ids):
                for job in self.jobs(Job.objects.filter(pk__in=causes).defer(*_SPEC)):
                    self.move_job(job, JobState.SKIPPED, *dependants.skip_for(causes[job.pk], reason))
                self._write_rows()

    def _start_or_skip(self, job: Job, skip: dependants.Skip | None) -> None:
        if skip:
            self.move_job(job, JobState.SKIPPED, *skip)
        elif job.is_gated:
            self._set(job, reason=Reason.ADMISSION, message=starting.gate_message(job), due_at=self.now)
            self.enqueue(celery_tasks.ADMIT)
        else:
            self.move_job(job, JobState.QUEUED)

    def _settle_tasks(self) -> None:
        changed = {}
        for task_id in sorted(self._shifts.keys() | self._excused.keys()):
            task = self._tasks[task_id]
            self._set(task, counts=dict(Counter(task.counts) + self._shifts[task_id]))
            if task_id in self._excused:
                self._set(task, excused=dict(Counter(task.excused) + self._excused[task_id]))
            if (previous := task.state) != (state := task_state(Counter(task.counts) - Counter(task.excused))):
                self._set(task, state=state, finished_at=self.now if state in states.FINAL_TASK_STATES else None)
                changed[task] = previous
        self._write_rows()
        causes = _first_causes([each.pk for each in changed if each.state in (TaskState.FAILED, TaskState.CANCELLED)])
        for task, previous in changed.items():
            self._event(task, task, {"task": task.pk, "previous": previous} | causes.get(task.pk, {}))

    def _job_event(self, job: Job, previous: str | None) -> None:
        data = {"job": job.pk, "task": job.task_id, "previous": previous, "attempt": job.attempt_count or None}
        self._event(job, job.task, data | _causes(job))

    def _event(self, row: Task | Job, task: Task, data: dict[str, Any], what: str = "") -> None:
        self._events.append(
            Event(
                type=f"{row._meta.model_name}.{what or row.state}",
                timestamp=self.now,
                project_id=task.project_id,
                subject=subject_of(row),
                actor=self.actor,
                data={"name": row.name, "state": row.state, **data},
            )
        )


def _first_causes(task_ids: Collection[int]) -> dict[int, dict[str, Any]]:
    """By task id: why the first job that ended in the task's own state did so."""
    if not task_ids:
        return {}
    jobs = Job.objects.filter(task__in=task_ids, state=models.F("task__state"), is_excused=False)
    first = jobs.defer("run_spec", "requirements").order_by("task", "ended_at", "pk").distinct("task")
    return {job.task_id: {"job": job.pk, **_causes(job)} for job in first}


def _causes(job: Job) -> dict[str, Any]:
    return {"cluster": job.cluster or None, "reason": job.reason or None, "message": job.message or None}
