"""Makes one package of a sweep's outputs, for the jobs that read them."""

from datetime import timedelta

from django.conf import settings
from django.db.models.functions import Now

from jcs_common.database import DATABASE_DOWN
from jcs_common.errors import Invalid, Refusal, TooLarge
from jcs_common.leases import Lease, lease_due
from jcs_common.names import with_suffix
from jobs import nudges
from jobs.models import Job, Sweep
from jobs.states import JobState, Reason
from jobs.steps import batches
from jobs.transitions.ledger import changing
from storage import packages
from storage.packages import Content

_RETRY_AFTER = timedelta(seconds=10)


def gather() -> None:
    with lease_due(Sweep.objects.all(), 1) as lease:
        sweep = lease.held().select_related("task").defer("task__document").first()
        if sweep is None:
            return
        nudges.GATHER.nudge()
        members = sweep.jobs.select_related("output__package", "output__store").only("name", "output")
        outputs = {job.name: job.output for job in members if job.output}
        try:
            gathered = packages.keep_together(outputs, next(iter(outputs.values())).store, sweep.task.project_id)
        except DATABASE_DOWN:
            raise
        except (Invalid, TooLarge) as refusal:
            _record(sweep, lease, refusal)
        except Exception as error:
            batches.log_failure(f"Could not gather the outputs of {sweep}", error)
            lease.held().update(lease_token=None, due_at=Now() + _RETRY_AFTER)
        else:
            _record(sweep, lease, gathered)


def _record(sweep: Sweep, lease: Lease[Sweep], result: Content | Refusal) -> None:
    task = sweep.task
    with changing([task.pk]) as ledger:
        if not lease.held().update(due_at=None, lease_token=None):
            return
        if isinstance(result, Content):
            name = with_suffix(f"{task.name}-{sweep.name}", "-outputs", settings.JCS_LIMITS.name_length)
            ledger.complete_sweep(sweep, packages.add_version(task.project_id, name, result, task.user_id))
            return
        message = f"The outputs of {sweep.name} do not make one package. {result}"
        for job in ledger.jobs(Job.objects.filter(dependencies__needs_sweep=sweep, state=JobState.WAITING)):
            ledger.move_job(job, JobState.SKIPPED, Reason.BAD_OUTPUT, message)
