"""A sweep's members, counted and read in a few queries however many they are."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Count, F, QuerySet
from django.db.models.functions import Coalesce, Length, Now

from experiments.metrics import store
from jobs.models import Attempt, Job, Sweep, Task
from jobs.spec.submitted import jobs_in
from jobs.states import UNPLACED, JobState, Reason, task_state

_LONGEST_READ = 256 << 10


class Member(NamedTuple):
    pk: int
    name: str
    status: str
    params: dict[str, str]  # With those that the task file gives to all.
    metrics: dict[str, float | None]


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)  # By status.
    counted: set[str] = field(default_factory=set)  # The states of the members that are not excused.

    @property
    def state(self) -> str:
        return JobState.SKIPPED if set(self.counts) == {JobState.SKIPPED} else task_state(self.counted)


def status_of(state: str, reason: str) -> str:
    """A job's state, except that a pruned trial is told apart from a job that somebody cancelled."""
    return reason if (state, reason) == (JobState.CANCELLED, Reason.PRUNED) else state


def tallies_of(sweeps: Iterable[Sweep]) -> dict[Sweep, Tally]:
    tallies = {sweep: Tally() for sweep in sweeps}
    by_id = {sweep.pk: tally for sweep, tally in tallies.items()}
    groups = Job.objects.filter(sweep__in=by_id).values_list("sweep", "state", "reason", "is_excused")
    for sweep_id, state, reason, is_excused, count in groups.annotate(Count("pk")):
        by_id[sweep_id].counts[status_of(state, reason)] += count
        if not is_excused:
            by_id[sweep_id].counted.add(state)
    return tallies


def members_of(sweep: Sweep) -> list[Member]:
    """Oldest first. A search's next trial has no params until they are drawn."""
    written = _as_written(jobs_in(json.loads(sweep.task.document)), sweep.name)
    rows = list(sweep.jobs.order_by("pk").values_list("pk", "name", "state", "reason", "params", "cluster"))
    last = store.last_values([row[0] for row in rows])
    return [
        Member(
            pk,
            name,
            status_of(state, reason),
            _params(written, own, cluster) if own or not sweep.search else {},
            last.get(pk, {}),
        )
        for pk, name, state, reason, own, cluster in rows
    ]


def with_params(jobs: list[Any]) -> list[Any]:
    """Gives each job `all_params`. Of a very long task file, it is too slow to add those that it gives to all."""
    tasks = Task.objects.filter(pk__in={job.task_id for job in jobs}).alias(size=Length("document"))
    documents = tasks.filter(size__lte=_LONGEST_READ).values_list("pk", "document")
    written = {pk: jobs_in(json.loads(document)) for pk, document in documents}
    for job in jobs:
        name = job.name.rpartition(".")[0] if job.sweep_id else job.name
        job.all_params = _params(_as_written(written.get(job.task_id, {}), name), job.params, job.cluster)
    return jobs


def _as_written(jobs: Mapping[Any, Any], name: str) -> Any:
    return jobs.get(None) or jobs.get(name, {})


def _params(written: Any, own: dict[str, str], cluster: str) -> dict[str, str]:
    of_cluster = (written.get("per_cluster") or {}).get(cluster) or {}
    return {**(written.get("params") or {}), **own, **(of_cluster.get("params") or {})}


def seconds_run(jobs: QuerySet[Job]) -> dict[int, float]:
    """How long each job's latest attempt ran, or has run so far."""
    latest = Attempt.objects.filter(job__in=jobs, number=F("job__attempt_count"), started_at__isnull=False)
    spans = latest.exclude(job__state__in=UNPLACED).values_list(
        "job", Coalesce("finished_at", "job__ended_at", Now()) - F("started_at")
    )
    return {job_id: max(span.total_seconds(), 0) for job_id, span in spans}
