"""The warnings that an attempt's run gives."""

from collections.abc import Sequence

from clusters.drivers.base import Note, NoteKind
from jcs_common.db.database import storable
from jcs_common.errors import shown
from jobs import celery_tasks
from jobs.models import Attempt
from jobs.specs import submitted_fields
from jobs.transitions.unit_of_work import UnitOfWork
from jobs.warnings import WarningCode
from storage.models import Version

_MOST_NAMED = 3


def at_start(unit: UnitOfWork, attempts: list[Attempt]) -> None:
    if not (afresh := [each for each in attempts if each.checkpoint_suffix == each.own_suffix]):
        return
    rows = Attempt.objects.filter(job__in=[each.job_id for each in afresh], started_at__isnull=False)
    started = list(
        rows.only("job", "number", "cluster_name", "left_checkpoint", "exit_code", "notes").order_by("number")
    )
    for attempt in afresh:
        earlier = [each for each in started if each.job_id == attempt.job_id and each.number < attempt.number]
        if why := next(filter(None, (_why_without(unit, attempt, each) for each in reversed(earlier))), ""):
            message = f"Attempt {attempt.number} started without the checkpoint of {why}"
            unit.warn(attempt.job, WarningCode.CHECKPOINT_UNAVAILABLE, message)


def _why_without(unit: UnitOfWork, attempt: Attempt, earlier: Attempt) -> str:
    """Empty unless the earlier attempt left a checkpoint, or was lost while it was meant to be saving them."""
    whose, cluster = f"attempt {earlier.number}", earlier.cluster_name
    if _noted(earlier, NoteKind.CHECKPOINT_DROPPED):
        return f"{whose}, since {cluster} has no workdir to keep it in. List other clusters in `clusters`."
    unit.load_spec(attempt.job)
    if attempt.job.get_run_spec().checkpoint_every and (earlier.left_checkpoint or earlier.exit_code is None):
        return f"{whose}, since none had been saved from {cluster} yet."
    advice = "To keep a copy in the store, write `checkpoint: {every: 10m}`."
    return f"{whose}, since that could not be had from {cluster}. {advice}" if earlier.left_checkpoint else ""


def at_end(unit: UnitOfWork, attempt: Attempt, notes: Sequence[Note]) -> None:
    unit.load_spec(attempt.job)
    mask = attempt.mask()
    unit.note(attempt, notes=[[kind, storable(mask.text(value))] for kind, value in notes])
    if _noted(attempt, NoteKind.CHECKPOINT_MISSING):
        message = (
            f"Attempt {attempt.number} started without the checkpoint that an earlier one left on"
            f" {attempt.cluster_name}, since that was gone. If the site purges the workdir, choose another for it."
        )
        unit.warn(attempt.job, WarningCode.CHECKPOINT_UNAVAILABLE, message)
    if _noted(attempt, NoteKind.LOG_GAP):
        message = (
            f"Part of the log of attempt {attempt.number} is missing, because the workdir's disk on"
            f" {attempt.cluster_name} was full. Files that the job wrote then may be cut short too."
        )
        unit.warn(attempt.job, WarningCode.LOG_INCOMPLETE, message)
        unit.enqueue(celery_tasks.SYNC, attempt)


def at_success(unit: UnitOfWork, attempt: Attempt, output: Version | None) -> None:
    if failures := _failures(attempt):
        advice = "Add `strict: true` to end the job at a failure, or write `|| true` where one is expected."
        unit.warn(attempt.job, WarningCode.IGNORED_FAILURE, " ".join([*failures[:_MOST_NAMED], advice]))
    if (names := _noted(attempt, NoteKind.NEW_FILE)) and not (output and output.tree and output.tree.file_count):
        listed = ", ".join(shown(name, 200) for name in names[:_MOST_NAMED])
        message = (
            f"It returned nothing, and the files that it left in its working folder are deleted: {listed}"
            f"{' and more' if names[_MOST_NAMED:] else ''}. Write them to $JCS_OUTPUT, or list them in output_paths."
        )
        unit.warn(attempt.job, WarningCode.UNSAVED_FILES, message)


def _failures(attempt: Attempt) -> list[str]:
    subjects = {NoteKind.FAILED_LINE: "Line", NoteKind.FAILED_STAGE: "An earlier stage of the pipeline in line"}
    found = [(subjects[kind], *value.partition(":")[::2]) for kind, value in attempt.notes if kind in subjects]
    if not found:
        return []
    fields = submitted_fields([attempt.job])[attempt.job_id]
    command = fields.get("per_cluster", {}).get(attempt.cluster_name, {}).get("command") or fields.get("command")
    lines = {str(number): line.strip() for number, line in enumerate(str(command).split("\n"), 1)}
    return [
        f"{subject} {number} of the command, {shown(lines.get(number, ''), 200)}, exited with code {status}."
        for subject, number, status in found
    ]


def _noted(attempt: Attempt, kind: NoteKind) -> list[str]:
    return [value for each, value in attempt.notes if each == kind]
