"""Gets a job's checkpoint for a user: first into the store, then into a package."""

from dataclasses import dataclass

from django.conf import settings
from django.contrib.auth.models import User

from jcs_common.db import audit
from jcs_common.errors import Conflict
from jcs_common.formats.names import with_suffix
from jobs import checkpoints
from jobs.models import Checkpoint, FolderState, Job
from jobs.transitions import checkpointing
from jobs.transitions.unit_of_work import transition
from storage import packages
from storage.models import Version


@dataclass(frozen=True)
class Saving:
    saving: bool
    message: str  # Why the store may lack the newest checkpoint.


def request_save(job: Job, actor: str) -> None:
    with transition([job.task_id], actor) as unit:
        audit.record("save_checkpoint", job, job.task.project)
        if (found := checkpoints.whereabouts_of(job)).holder and not found.obstacle:
            checkpointing.want_saved(unit, [found.holder])


def saving_of(job: Job) -> Saving:
    found = checkpoints.whereabouts_of(job)
    if found.obstacle and found.state != FolderState.SAVED:
        return Saving(False, f"Its folder cannot be read, since {found.obstacle}.")
    return Saving(found.folder.is_wanted, found.folder.message) if found.folder else Saving(False, "")


def as_package(job: Job, user: User, *, previous: bool = False) -> tuple[Version, bool]:
    """The stored checkpoint as a version, and whether that is new."""
    with transition([job.task_id]):  # So that no later save removes it meanwhile.
        stored = list(Checkpoint.objects.filter(job=job).defer("stats").order_by("-pk"))
        if not stored[previous:]:
            which = "only one checkpoint" if stored else "no checkpoint"
            raise Conflict(f"The store has {which} of {job}. {saving_of(job).message}".strip(), code="no_checkpoint")
        name = with_suffix(job.output_name, "-checkpoint", settings.JCS_LIMITS.name_length)
        return packages.add_version_if_changed(job.task.project, name, stored[previous].tree, user)
