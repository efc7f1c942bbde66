"""The state that a job begins in, or begins again in."""

from jobs.models import Job
from jobs.states import JobState, Reason

HELD_MESSAGE = "Held until the task is released."
WAITING_MESSAGE = "Waiting for the jobs that it needs."


def first_state(job: Job, is_blocked: bool, is_held: bool = False) -> tuple[JobState, str, str]:
    if is_held:
        return JobState.HELD, Reason.HELD, HELD_MESSAGE
    if is_blocked:
        return JobState.WAITING, Reason.DEPENDENCY, WAITING_MESSAGE
    return (JobState.WAITING, Reason.ADMISSION, gate_message(job)) if job.is_gated else (JobState.QUEUED, "", "")


def gate_message(job: Job) -> str:
    if job.is_trial:
        return "Waiting until its search has room for another trial."
    if job.sweep_id or job.sweep:
        return "Waiting for its turn in its sweep."
    return "Looking for a result to reuse." if job.may_reuse else "Looking for the best trial."
