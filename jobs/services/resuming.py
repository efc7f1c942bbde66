"""Finds the checkpoint that each job of a rerun starts from."""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

from django.conf import settings

from jcs_common.db import database
from jcs_common.errors import Conflict
from jcs_common.formats.quantities import format_duration
from jobs import checkpoints, snapshots
from jobs.checkpoints import Whereabouts
from jobs.models import Job, Task
from jobs.placement.strategies import why_never
from jobs.services.rows import CheckedTask
from jobs.spec.graph import Member, NamedJob
from jobs.states import FINAL_TASK_STATES, JobState
from jobs.transitions import checkpointing
from jobs.transitions.unit_of_work import transition
from jobs.warnings import JobWarning, WarningCode

# A checkpoint this close to its removal counts as gone, so that it is not removed while it is being copied.
_MARGIN = timedelta(minutes=1)
_MOST_NAMED = 5


def resume(checked: CheckedTask, original: Task) -> dict[str, Whereabouts]:
    """Returns the checkpoints by the name of the new job. Refuses if there are none."""
    if original.state not in FINAL_TASK_STATES:
        detail = f"{original} is still {original.state}, so its checkpoint may change. Resume it once it has ended"
        raise Conflict(f"{detail}: `jcs cancel` stops it, and `jcs wait` waits for that.", code="not_ended")
    originals = _Originals(original)
    sources, lacking = {}, {}
    for job, member in checked.members():
        found = originals.checkpoint_for(job, member)
        if isinstance(found, Whereabouts):
            sources[job.name + member.ending] = found
        else:
            lacking[job.name + member.ending] = found
    if not sources:
        detail = f"There is no checkpoint to resume from. {' '.join(list(lacking.values())[:_MOST_NAMED])}"
        raise Conflict(detail, code="no_checkpoint", attr="resume")
    messages = [f"{name} starts without a checkpoint. {why}" for name, why in list(lacking.items())[:_MOST_NAMED]]
    if (more := len(lacking) - _MOST_NAMED) > 0:
        messages.append(f"{more:,} more jobs start without a checkpoint.")
    checked.rerun_warnings += [JobWarning(code=WarningCode.CHECKPOINT_UNAVAILABLE, message=each) for each in messages]
    checked.jobs = [variant for job in checked.jobs for variant in _by_cluster(job, sources, checked)]
    return sources


def hand_over(task: Task, sources: dict[str, Whereabouts]) -> None:
    with transition([task.pk]) as unit:
        jobs = unit.jobs(task.jobs.filter(name__in=sources).defer("run_spec", "requirements"))
        checkpointing.inherit(unit, {job: sources[job.name] for job in jobs})


class _Originals:
    def __init__(self, task: Task) -> None:
        self._task, self._now = task, database.now()
        jobs = task.jobs.only(
            "task", "name", "sweep", "params", "state", "ended_at", "cluster", "resumes_from"
        ).order_by("pk")
        self._by_name = {job.name: job for job in jobs}
        self._by_values: dict[tuple[str, frozenset[tuple[str, str]]], Job] = {}
        self._swept: defaultdict[str, dict[str, None]] = defaultdict(dict)  # The names that any member has.
        for job in self._by_name.values():
            stem = job.name.rpartition(".")[0] if job.sweep_id else job.name
            self._swept[stem] |= dict.fromkeys(job.params)
            self._by_values.setdefault((stem, frozenset(job.params.items())), job)
        self._found = checkpoints.whereabouts(self._by_name.values())

    def checkpoint_for(self, job: NamedJob, member: Member) -> Whereabouts | str:
        """The checkpoint, or a sentence on why there is none."""
        if job.fields.search:
            return f"{job.name} is a search, whose trials are chosen anew."
        # Members are matched by their values, because a change to the sweep renumbers them.
        params = job.fields.params | member.params
        values = {name: params.get(name, "") for name in self._swept[job.name]}
        namesake = self._by_name.get(job.name + member.ending)
        if namesake and namesake.params in (values, member.params):  # A sweep may repeat a value.
            return self._checkpoint_of(namesake)
        for setting in (member.params, values):
            if match := self._by_values.get((job.name, frozenset(setting.items()))):
                return self._checkpoint_of(match)
        settings_text = " ".join(f"{name}={value[:60]}" for name, value in list(values.items())[:_MOST_NAMED])
        return f"No member of {self._task}/{job.name} had {settings_text}."

    def _checkpoint_of(self, job: Job) -> Whereabouts | str:
        found, name = self._found[job.pk], f"{self._task}/{job.name}"
        # An attempt that was lost with its node could not say whether it had saved.
        may_have_left = found.holder and (found.holder.left_checkpoint or found.holder.exit_code is None)
        if not (found.stored or may_have_left):
            return f"{name} left nothing in $JCS_CHECKPOINT."
        has_succeeded = job.state == JobState.SUCCEEDED
        kept = settings.JCS_KEEP_CHECKPOINTS_SECONDS if has_succeeded else settings.JCS_KEEP_FAILED_SECONDS
        if job.ended_at and job.ended_at + timedelta(seconds=kept) < self._now + _MARGIN:
            setting = "JCS_KEEP_CHECKPOINTS" if has_succeeded else "JCS_KEEP_FAILED_OUTPUT"
            return f"The checkpoint of {name} was kept for only {format_duration(kept)} ({setting})."
        if found.holder and not (found.stored or found.holder.cluster):
            return f"The checkpoint of {name} was only on {found.holder.cluster_name}, which has been deleted."
        return found


def _by_cluster(job: NamedJob, sources: dict[str, Whereabouts], checked: CheckedTask) -> list[NamedJob]:
    """Splits a job by where its members' originals ran. Their data is probably still there."""
    groups = defaultdict(list)
    for member in job.members:
        source = sources.get(job.name + member.ending)
        groups[source.job.cluster or source.job.get_requirements().prefer if source else ""].append(member)
    variants, snapshot = [], snapshots.empty_snapshot(checked.clusters.values())
    for cluster, members in groups.items():
        variants.append(variant := replace(job, members=members))
        checked.requirements[variant] = requirements = replace(checked.requirements[job], prefer=cluster)
        if cluster and (problem := why_never(requirements, checked.queue.view(), snapshot, checked.inputs_of(job))):
            raise Conflict(problem, code="cannot_fit", attr="resume")
    return variants
