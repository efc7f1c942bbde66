"""Makes a search's trials one by one.

Until its last trial, a search has one job without params. That job keeps the task unfinished, and is held, cancelled,
skipped and retried like any other. It gets its params in the same transaction that makes its successor.
"""

import copy
import json
from collections import Counter
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Count, QuerySet

from experiments.metrics import store
from experiments.search import sampling
from experiments.search.results import spec_of
from jcs_common.formats.names import with_suffix
from jobs.models import Dependency, Job, JobInput, Sweep, Task
from jobs.spec.run_spec import RunSpec
from jobs.spec.sameness import spec_digest
from jobs.spec.schema import JobFields
from jobs.spec.search import SearchSpec
from jobs.spec.submitted import fields_of, jobs_in
from jobs.states import FINAL, JobState, Reason
from jobs.transitions.unit_of_work import UnitOfWork

FIRST_TRIALS = 5  # If these all fail, the fault is the program's and not the params'.


@dataclass(frozen=True)
class Proposal:
    job_id: int
    params: dict[str, str] | None  # None gives the search up.


def propose(sweep: Sweep, gated: QuerySet[Job]) -> Proposal | None:
    """What to do with the search's next trial, if anything is due. Trials that are run again go first."""
    waiting = gated.order_by("pk").only("name", "params").first()
    if waiting is None or waiting.params:
        return None
    spec, made = spec_of(sweep), sweep.jobs.exclude(pk=waiting.pk)
    counts = Counter(dict(made.values_list("state").annotate(Count("pk"))))
    unfinished = counts.total() - sum(counts[state] for state in FINAL)
    if not counts[JobState.SUCCEEDED]:
        if _first_all_failed(made):
            return None if unfinished else Proposal(waiting.pk, None)
        # Trials can only be stopped early once one has shown how far they go.
        if spec.early_stop and unfinished >= max(spec.trials / 2, 1):
            return None
    # A few trials in the queue let a search fill a large cluster quickly. More would be chosen on stale results.
    if counts[JobState.QUEUED] > unfinished // 4:
        return None
    seed = f"{sweep.task_id}.{sweep.pk}" if spec.seed is None else str(spec.seed)
    return Proposal(waiting.pk, sampling.ask(spec, _history(spec, made), f"{seed}.{_number(waiting)}"))


def _first_all_failed(made: QuerySet[Job]) -> bool:
    judged = made.exclude(reason=Reason.CANCELLED).order_by("pk").values_list("state", flat=True)
    return list(judged[:FIRST_TRIALS]) == [JobState.FAILED] * FIRST_TRIALS


def _history(spec: SearchSpec, made: QuerySet[Job]) -> list[sampling.Trial]:
    rows = list(made.order_by("pk").values_list("pk", "params", "state"))
    last = store.last_values([pk for pk, _, state in rows if state in FINAL])
    return [sampling.Trial(params, JobState(state), last.get(pk, {}).get(spec.metric)) for pk, params, state in rows]


def _number(trial: Job) -> int:
    return int(trial.name.rpartition(".")[2])


def carry_out(unit: UnitOfWork, sweep: Sweep, trial: Job, proposal: Proposal) -> list[Job]:
    """Returns the trial if it is to run."""
    if proposal.params is None:
        message = f"The first {FIRST_TRIALS} trials all failed, so no more are made."
        unit.move_job(trial, JobState.SKIPPED, Reason.SEARCH_FAILED, message)
        return []
    if (number := _number(trial)) + 1 < sweep.size:
        _add_successor(unit, trial, f".{number + 1}")
    document = json.loads(Task.objects.values_list("document", flat=True).get(pk=sweep.task_id))
    fields = JobFields.model_validate(
        fields_of(jobs_in(document), trial.name, proposal.params), context=settings.JCS_LIMITS
    )
    run_spec = RunSpec.of(fields).to_json()
    digest = spec_digest(run_spec, trial.requirements, fields.params, trial.store_id, f".{number}")
    unit.note(trial, params=proposal.params, run_spec=run_spec, spec_digest=digest)
    return [trial]


def _add_successor(unit: UnitOfWork, trial: Job, ending: str) -> None:
    successor = copy.copy(trial)
    successor.pk, successor.name = None, trial.name.rpartition(".")[0] + ending
    successor.output_name = with_suffix(trial.output_name.rpartition(".")[0], ending, settings.JCS_LIMITS.name_length)
    unit.add_member(successor)
    for model in (Dependency, JobInput):
        rows = list(model.objects.filter(job=trial).values())
        model.objects.bulk_create(model(**row | {"id": None, "job_id": successor.pk}) for row in rows)  # type: ignore[misc]
