"""What a mail or a Slack message says about an event."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from django.conf import settings
from django.db.models import Count

from events.delivering import NotReady
from events.models import Event
from experiments.notices.excerpts import last_lines, shortened, without_terminal_codes
from experiments.search import results
from jcs_common.db import database
from jcs_common.errors import UserError
from jcs_common.formats.quantities import format_duration
from jobs.models import Attempt, Job, Sweep, Task
from jobs.services import logs
from jobs.states import FINAL_TASK_STATES, NEEDS_CLUSTER, JobState, Phase, Reason

TASK_ENDS = sorted(f"task.{state}" for state in FINAL_TASK_STATES)
_LOG_AWAITED_FOR = timedelta(minutes=1)
_LOG_READ = 64 << 10
_SWEEPS_SHOWN, _LONGEST_FACT = 5, 1000
_PAGES = {"task": "jobs/task", "schedule": "experiments/schedule", "service": "inference/service"}


@dataclass
class Summary:
    title: str
    link: str = ""
    facts: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)

    def add(self, *facts: str | None) -> None:
        self.facts += [shortened(without_terminal_codes(each), _LONGEST_FACT) for each in facts if each]


def summarise(event: Event) -> Summary:
    """Raises `NotReady` while a log that the summary needs is on its way back."""
    noun, _, what = event.type.partition(".")
    name = event.data.get("name") or event.data.get("service") or event.subject
    verb = f"run {what}" if noun == "schedule" else what.replace("_", " ")
    summary = Summary(f"{noun.capitalize()} {name}{':' if noun == 'schedule' else ''} {verb} in {event.project}")
    if settings.JCS_PUBLIC_URL and noun in _PAGES:
        summary.link = f"{settings.JCS_PUBLIC_URL}/admin/{_PAGES[noun]}/{event.subject.partition(':')[2]}/change/"
    tasks = Task.objects.select_related("user").defer("document")
    if event.type in TASK_ENDS and (task := tasks.filter(pk=event.data["task"]).first()):
        _add_end(summary, task, event)
    else:
        summary.add(event.data.get("message"))
    return summary


def _add_end(summary: Summary, task: Task, event: Event) -> None:
    # The cause is the event's, since a job's own state says nothing of this end once the task is retried.
    job = task.jobs.filter(pk=event.data["job"]).first() if "job" in event.data else None
    attempt = job and job.attempts.filter(placed_at__lte=event.timestamp).order_by("number").last()
    if attempt and _is_log_coming(attempt) and database.now() < event.timestamp + _LOG_AWAITED_FOR:
        raise NotReady
    took = format_duration(round((event.timestamp - task.created_at).total_seconds()))
    summary.add(f"It is task {task.pk}, of {task.user}. It ended {took} after it was submitted.")
    if job:
        cause = event.data
        place = f" on {cause['cluster']}" if cause["cluster"] else ""
        params = f" ({_pairs(job)})" if job.params else ""
        why = " ".join(filter(None, [cause["message"], cause["reason"] and f"({cause['reason']})"]))
        summary.add(f"Job {job.name}{params}{place}: {why}")
    if task.finished_at == event.timestamp:
        summary.add(*_counts(task))
    else:
        summary.add(f"It has been retried since, and its state is now {task.state}.")
    if attempt:
        _add_log(summary, attempt)


def _counts(task: Task) -> Iterator[str]:
    by_sweep: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    sweeps: Sequence[Sweep] = list(task.sweeps.order_by("pk"))
    # A search's job without params stands for the trials that were never made.
    made = task.jobs.exclude(sweep__in=[each for each in sweeps if each.search], params={})
    for sweep_id, state, reason, count in made.values_list("sweep", "state", "reason").annotate(Count("pk")):
        word = reason.replace("_", " ") if reason in (Reason.PRUNED, Reason.NOT_NEEDED) else state
        by_sweep[sweep_id][word] += count
    if by_sweep[None] and task.job_count > 1:
        yield f"{'Other jobs' if sweeps else 'Jobs'}: {_listed(by_sweep[None])}."
    for sweep in sweeps[:_SWEEPS_SHOWN]:
        yield f"{'Search' if sweep.search else 'Sweep'} {sweep.name}: {_listed(by_sweep[sweep.pk])}."
        if sweep.search:
            yield from _verdict(sweep, by_sweep[sweep.pk])
    if more := sweeps[_SWEEPS_SHOWN:]:
        yield f"{len(more):,} more sweep(s): {_listed(sum((by_sweep[each.pk] for each in more), Counter[str]()))}."


def _verdict(search: Sweep, counts: Counter[str]) -> Iterator[str]:
    metric = results.spec_of(search).metric
    if best := results.best_of(search):
        trial = search.jobs.get(pk=best[0])
        yield f"Its best trial is {trial.name}, with {metric} {best[1]:.6g}: {_pairs(trial)}"
    elif counts[JobState.SUCCEEDED]:
        yield f"It has no best trial: none succeeded with a number for {metric}."
    yield from search.jobs.filter(params={}, reason=Reason.SEARCH_FAILED).values_list("message", flat=True)


def _listed(counts: Counter[str]) -> str:
    words = sorted(counts, key=lambda word: (word != JobState.SUCCEEDED, word != JobState.FAILED, word))
    return ", ".join(f"{counts[word]:,} {word}" for word in words) or "none ran"


def _pairs(job: Job) -> str:
    return shortened(", ".join(f"{name}={value}" for name, value in job.params.items()), 300)


def _is_log_coming(attempt: Attempt) -> bool:
    return attempt.phase == Phase.RETURNING and not attempt.returned_at


def _add_log(summary: Summary, attempt: Attempt) -> None:
    """Only from the store, so that a cluster that hangs holds up no notice."""
    if attempt.phase in NEEDS_CLUSTER and not attempt.returned_at:
        summary.add(f"Its log has not come back from {attempt.cluster_name} yet.")
        return
    job, blamed = attempt.job, re.search(r"That was rank ([0-9]+)\.", attempt.message)
    rank = int(blamed[1]) if blamed else 0
    try:
        offset = max(logs.size_of(job, attempt.number, rank) - _LOG_READ, 0)
        page = logs.read_log(job, offset, attempt.number, rank)
        text = page.text
        while not page.complete and page.next_offset > offset:
            page = logs.read_log(job, offset := page.next_offset, attempt.number, rank)
            text += page.text
        # Masked again, because a secret that colour codes split is whole once they are removed.
        summary.log = last_lines(attempt.mask().text(without_terminal_codes(text)))
    except UserError:
        summary.add("Its log cannot be read just now.")
