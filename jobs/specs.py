"""Stored jobs' fields, as they were submitted."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from jobs.models import Job, Task
from jobs.spec.submitted import fields_of, jobs_in

_DOCUMENTS_AT_ONCE = 20


def submitted_fields(jobs: Iterable[Job]) -> dict[int, dict[str, Any]]:
    """By job id. Each task's document is read once."""
    by_task: defaultdict[int, list[Job]] = defaultdict(list)
    found: dict[int, dict[str, Any]] = {}
    for job in jobs:
        by_task[job.task_id].append(job)
    documents = Task.objects.filter(pk__in=by_task).values_list("pk", "document")
    for task_id, document in documents.iterator(_DOCUMENTS_AT_ONCE) if len(by_task) > 1 else documents:
        written = jobs_in(json.loads(document))
        found |= {
            job.pk: fields_of(written, job.name, job.params if job.sweep_id else None) for job in by_task[task_id]
        }
    return found


def with_versions(fields: dict[str, Any], job: Job) -> dict[str, Any]:
    """Each input as name:version. One whose job has yet to succeed stays as it was written."""
    versions: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for row in (row for row in job.inputs.all() if row.resolved):
        versions[row.cluster][row.name] = str(row.resolved)

    def resolve(holder: dict[str, Any], cluster: str) -> dict[str, Any]:
        return holder | {"inputs": (holder.get("inputs") or {}) | versions[cluster]} if cluster in versions else holder

    own = {name: resolve(holder, name) for name, holder in fields.get("per_cluster", {}).items()}
    return resolve(fields, "") | ({"per_cluster": own} if own else {})
