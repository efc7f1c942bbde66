"""Stops the victims that placement has chosen. Each is queued again once its end is confirmed."""

from collections.abc import Mapping

from jobs.models import Attempt, Job
from jobs.states import LIVE, JobState, Phase, Reason, StopIntent
from jobs.transitions import endings
from jobs.transitions.unit_of_work import attempts_transition

_STOPPABLE = LIVE - {Phase.STOPPING} | {Phase.STAGING}


def stop_victims(victims: Mapping[int, int]) -> None:
    """`victims` gives, by the id of each job to stop, the id of the job that it makes room for."""
    rows = Job.objects.filter(pk__in=victims.values(), state=JobState.QUEUED).select_related("task", "queue")
    askers = {job.pk: job for job in rows.only("name", "project", "priority", "task__name", "queue__name")}
    held = Attempt.objects.filter(job__in=[job for job, asker in victims.items() if asker in askers], is_current=True)
    with attempts_transition(list(held.values_list("pk", flat=True)), _STOPPABLE) as (unit, attempts):
        for attempt in attempts:
            asker = askers[victims[attempt.job_id]]
            if attempt.phase == Phase.STAGING:
                endings.withdraw(unit, attempt, Reason.PREEMPTED, _message(attempt.job, asker))
            else:
                endings.stop(unit, attempt, StopIntent.PREEMPT, _message(attempt.job, asker))
            unit.note(attempt, preempted_by=asker.pk)


def _message(victim: Job, asker: Job) -> str:
    name = f" ({asker})" if asker.project_id == victim.project_id else ""  # Names stay within their project.
    if asker.queue_id != victim.queue_id:
        why = f"since the queue {asker.queue} takes back what this job's queue had borrowed"
    else:
        why = "which has a higher priority" if asker.priority > victim.priority else "which is an instance of a service"
    return f"Preempted for job {asker.pk}{name}, {why}."
