"""The task that a schedule submits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from accounts.access import Caller
from experiments.models import Overlap, Schedule
from jcs_common.errors import Invalid, UserError
from jobs.models import Task
from jobs.models.task import labelled
from jobs.services import submit
from jobs.services.rows import CheckedTask
from jobs.states import FINAL_TASK_STATES, TaskState

LABEL = "schedule"


def check(schedule: Schedule, caller: Caller) -> CheckedTask:
    with _at_task():
        checked = submit.check(caller, _document(schedule), schedule.project.name)
        if checked.spec.labels[LABEL] != schedule.name:
            raise Invalid("JCS sets this label to the schedule's name. Choose another key.", attr=f"labels.{LABEL}")
        submit.refuse_uploads(checked)
    return checked


def store(schedule: Schedule, checked: CheckedTask, caller: Caller, **request: Any) -> Task:
    with _at_task():
        return submit.store(checked, caller, _document(schedule), **request)


def why_skipped(schedule: Schedule) -> str:
    """Empty if a run may start now."""
    if schedule.overlap == Overlap.ALLOW:
        return ""
    unfinished = Task.objects.filter(project=schedule.project_id, state__in=set(TaskState) - FINAL_TASK_STATES)
    for task in labelled(unfinished, LABEL, schedule.name).only("name", "state")[:1]:
        return f"The task {task.name!r} is still {task.state}, and the schedule has `overlap: skip`."
    return ""


def _document(schedule: Schedule) -> dict[str, Any]:
    task = schedule.task
    if isinstance(labels := task.get("labels") or {}, dict):  # The task's schema refuses anything else.
        task["labels"] = {LABEL: schedule.name} | labels
    return task | {"name": task.get("name") or schedule.name}


@contextmanager
def _at_task() -> Iterator[None]:
    try:
        yield
    except UserError as refusal:
        refusal.problems = [
            replace(each, attr=f"task.{each.attr}" if each.attr else "task") for each in refusal.problems
        ]
        raise
