"""Makes a new task from a stored one: the same spec and input versions, but for what the user changes."""

import json
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from django.conf import settings
from django.db import transaction

from accounts.access import Caller
from jcs_common.db import audit
from jcs_common.errors import Conflict, Invalid
from jcs_common.formats import documents
from jobs.checkpoints import Whereabouts
from jobs.models import JobInput, Task
from jobs.services import resuming, submit
from jobs.services.changes import ChangedDocument, RerunSpec
from jobs.services.rows import CheckedTask
from jobs.spec.graph import NamedJob, jobs_of
from jobs.spec.schema import PerCluster, TaskSpec
from jobs.states import TaskState
from jobs.transitions import requests
from storage.models import Version

Holder = TypeVar("Holder", bound=PerCluster)


@dataclass(frozen=True)
class CheckedRerun:
    task: CheckedTask
    document: dict[str, Any]
    checkpoints: dict[str, Whereabouts]


def rerun(caller: Caller, original: Task, asked: RerunSpec, idempotency_key: str = "", named: str = "") -> Task:
    """`named` is how the request named the original. NAME@latest is another task when the request is repeated."""
    caller.require_member(original.project)

    @transaction.atomic
    def make(**request: Any) -> Task:
        # The lock keeps a retry, and the deletion of old tasks, wholly before or after this.
        if not (locked := Task.objects.filter(pk=original.pk).select_for_update(no_key=True).first()):
            raise Conflict(f"The task {original.name!r} has just been deleted.")
        checked = check(caller, locked, asked)
        task = submit.store(checked.task, caller, checked.document, rerun_of=original.pk, **request)
        if checked.checkpoints:
            resuming.hand_over(task, checked.checkpoints)
        audit.record("rerun", original, original.project, task=task.pk, set=list(asked.set), resume=asked.resume)
        return task

    request = {"rerun": named or str(original.pk), **asked.model_dump()}
    return submit.once(caller, idempotency_key, request, make, lambda: original.project)


def check(caller: Caller, original: Task, asked: RerunSpec) -> CheckedRerun:
    caller.require_member(original.project)
    requests.require_repeatable(original)
    document = json.loads(original.document)
    document["name"] = document.get("name") or original.asked_name or original.name
    if original.state != TaskState.HELD:  # The hold was for the first run, and has been dealt with.
        document.pop("hold", None)
    document.pop("no_cache", None)
    document |= {"no_cache": "true"} if asked.no_cache else {}
    changed = ChangedDocument(document, asked.set, settings.JCS_LIMITS)
    if (size := len(json.dumps(changed.data, ensure_ascii=False))) > len(original.document) and asked.set:
        documents.check_size(size, settings.JCS_LIMITS, " with these changes")
    if changed.sets_anywhere("inputs", "code"):  # Both describe the code that was uploaded.
        changed.data.pop("source", None)
        changed.data.pop("warnings", None)
    checked = submit.check(caller, changed.data, original.project.name, _Versions(original, changed).pin)
    checked.rerun_warnings += changed.warnings
    return CheckedRerun(checked, changed.data, resuming.resume(checked, original) if asked.resume else {})


def _references_in(task: Task) -> set[tuple[str, str]] | None:
    """Each job's name with its inputs, params filled in. None if today's rules refuse the task as it was submitted."""
    try:
        jobs = jobs_of(TaskSpec.parse(json.loads(task.document), settings.JCS_LIMITS), settings.JCS_LIMITS)
    except Invalid:
        return None
    return {(job.name, source.package) for job in jobs for source in job.inputs()}


class _Versions:
    """The versions that a task's inputs had."""

    def __init__(self, original: Task, changed: ChangedDocument) -> None:
        self._changed, self._written = changed, _references_in(original)
        rows = JobInput.objects.filter(job__task=original, version__isnull=False)
        places = list(
            rows.values_list("job__sweep__name", "job__name", "cluster", "name", "version").order_by("version")
        )
        versions = Version.objects.select_related("package").in_bulk({place[-1] for place in places})
        self._used = {
            (sweep or job, cluster, name, versions[pk].package.name): versions[pk]
            for sweep, job, cluster, name, pk in places
        }

    def pin(self, job: NamedJob) -> NamedJob:
        own = {cluster: self._pin(each, job, cluster) for cluster, each in job.fields.per_cluster.items()}
        return replace(job, fields=self._pin(job.fields, job, "").model_copy(update={"per_cluster": own}))

    def _pin(self, holder: Holder, job: NamedJob, cluster: str) -> Holder:
        inputs = dict(holder.inputs)
        for name, reference in holder.inputs.items():
            path = ("per_cluster", cluster, "inputs", name) if cluster else ("inputs", name)
            if not isinstance(reference, str) or self._changed.sets(job.name, *path):
                continue
            if self._written is not None and (job.name, reference) not in self._written:
                continue  # A changed param has made it another reference.
            package, _, number = reference.partition(":")
            version = self._used.get((job.name, cluster, name, package))
            if version and number.lower() in ("", "latest", str(version.number)):
                if version.deleted_at:
                    key = ".".join([*(["jobs", job.name] if job.prefix else []), *path])
                    detail = f"Its input {version} has been deleted. To read another version, set {key}."
                    raise Conflict(detail, code="input_deleted")
                inputs[name] = str(version)
        return holder.model_copy(update={"inputs": inputs})
