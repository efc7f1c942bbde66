"""How far a job's data has come."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from jcs_common.db.leases import Leasable
from jobs.models import Attempt, Job
from jobs.states import JobState, Phase
from storage.models import UNFINISHED_BUILDS, Copy, CopyState

_TAKEN_WITHIN = timedelta(seconds=2)


@dataclass(frozen=True)
class Transfer:
    package: str
    direction: str
    bytes_done: int
    bytes_total: int
    direct: bool
    waiting: bool


class Transfers:
    """Reads one task's transfers at first. If a second task is asked about, it reads all at once."""

    def __init__(self) -> None:
        self._by_job: dict[int, list[Transfer]] = {}
        self._first_task: int | None = None
        self._has_all = False

    def why_waiting(self, job: Job) -> str:
        """Empty unless the job waits for its environment, or all that it waits for is its turn."""
        if job.state == JobState.STAGING and (progress := self._builds.get(job.pk)) is not None:
            return f"Building its environment. {progress}".strip()
        if not ((transfers := self.of(job)) and all(each.waiting for each in transfers)):
            return ""
        return f"{transfers[0].package} waits for its turn, behind other transfers of a similar size."

    @cached_property
    def _builds(self) -> dict[int, str]:
        """How far each unfinished build is, by the id of a job that waits for it."""
        waiting = Attempt.objects.filter(phase=Phase.STAGING, build__state__in=UNFINISHED_BUILDS)
        return dict(waiting.values_list("job", "build__message"))

    def of(self, job: Job) -> list[Transfer]:
        if job.state not in (JobState.STAGING, JobState.RETURNING):
            return []
        if self._first_task is None:
            self._first_task, self._by_job = job.task_id, _read(Attempt.objects.filter(job__task=job.task_id))
        elif job.task_id != self._first_task and not self._has_all:
            self._has_all, self._by_job = True, _read(Attempt.objects.all())
        return self._by_job.get(job.pk, [])


def _read(attempts: QuerySet[Attempt]) -> defaultdict[int, list[Transfer]]:
    found = defaultdict(list)
    moving = attempts.filter(is_current=True, phase__in=[Phase.STAGING, Phase.RETURNING])
    coming = Prefetch("copies", Copy.objects.filter(tree__isnull=False).exclude(state=CopyState.READY).order_by("pk"))
    for attempt in moving.select_related("job").defer("job__run_spec", "job__requirements").prefetch_related(coming):
        if attempt.phase == Phase.STAGING:
            names = {where: attempt.input_versions[name] for name, where in attempt.inputs.items()}
            for copy in attempt.copies.all():
                amounts = copy.bytes_done, copy.size, copy.is_direct
                found[attempt.job_id].append(Transfer(names[copy.key], "in", *amounts, _is_overdue(copy)))
            if attempt.awaits_checkpoint and attempt.bytes_total:
                amounts = attempt.bytes_done, attempt.bytes_total, attempt.is_direct
                found[attempt.job_id].append(Transfer("checkpoint", "in", *amounts, _is_overdue(attempt)))
        elif attempt.bytes_total or attempt.size_class:
            amounts = attempt.bytes_done, attempt.bytes_total, attempt.is_direct
            found[attempt.job_id].append(Transfer(attempt.job.output_name, "out", *amounts, _is_overdue(attempt)))
    return found


def _is_overdue(row: Leasable) -> bool:
    """Whether a transfer has been due for so long that all threads must be busy."""
    return bool(row.due_at and row.due_at < timezone.now() - _TAKEN_WITHIN)
