from django.utils import timezone

from jobs.models import Job, LineWait
from jobs.states import JobState


def is_due(job: Job) -> bool:
    return job.state == JobState.QUEUED and not (job.due_at and job.due_at > timezone.now())


class Waits:
    """A job's reason and message. For one that is queued and due, they are its line's."""

    def __init__(self) -> None:
        self._by_shape: dict[str, tuple[str, str] | None] = {}

    def of(self, job: Job) -> tuple[str, str]:
        if not is_due(job):
            return job.reason, job.message
        if job.shape not in self._by_shape:
            self._by_shape[job.shape] = LineWait.objects.filter(pk=job.shape).values_list("reason", "message").first()
        return self._by_shape[job.shape] or (job.reason, job.message)
