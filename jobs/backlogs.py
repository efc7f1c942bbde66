"""Reads queued jobs for placement, only as far as it looks, so that a pass's cost does not follow the backlog."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from django.contrib.auth.models import User
from django.db.models.functions import Coalesce

from clusters.resources import Resources
from jcs_common.db import sql
from jcs_common.db.sql import Columns
from jobs import checkpoints
from jobs.models import Job, JobInput, Queue, Task
from jobs.placement.order import LOOK_AHEAD
from jobs.placement.snapshot import Backlog, Input, Requirements, Waiting
from storage import copies
from storage.environments import builds
from storage.models import Version

_FIRST_PAGE = 3
_ENVIRONMENT, CHECKPOINT = "(environment)", "(checkpoint)"  # No input can have these names.
Row = tuple[int, int, int | None]  # Id, priority and time limit.
OnUnreadable = Callable[[int, Exception], None]  # Takes the job's id.

_QUEUE, _TASK = Columns(Queue), Columns(Task, only=["user"], related={"user": Columns(User, only=["username"])})
_JOB = Columns(Job, only=["scheduling_key", "requirements", "queue", "priority"], related={"task": _TASK})
_WITH_USERS = """
JOIN jobs_task task ON task.id = job.task_id JOIN auth_user "user" ON "user".id = task.user_id
WHERE job.id = ANY(%(ids)s) ORDER BY job.id
"""
_HEADS = """
SELECT id, priority, (requirements ->> 'time_limit')::int AS time_limit FROM jobs_job
WHERE state = 'queued' AND scheduling_key = {key} AND due_at <= statement_timestamp() {after}
ORDER BY priority DESC, id LIMIT %(size)s
"""
_NEXT_PAGE = _HEADS.format(key="%(key)s", after="AND (-priority, id) > (-(%(priority)s), %(last)s)")
# Skips through the index from one scheduling key to the next.
_HEADS_OF_ALL = f"""
WITH RECURSIVE keys(key) AS (
    SELECT min(scheduling_key) FROM jobs_job WHERE state = 'queued'
    UNION ALL
    SELECT (SELECT min(scheduling_key) FROM jobs_job WHERE state = 'queued' AND scheduling_key > keys.key)
    FROM keys WHERE key IS NOT NULL
)
SELECT keys.key, head.* FROM keys, LATERAL ({_HEADS.format(key="keys.key", after="")}) head
"""


def queued_backlogs(on_unreadable: OnUnreadable | None = None) -> list[Backlog]:
    heads: defaultdict[str, list[Row]] = defaultdict(list)
    for key, *row in sql.rows(_HEADS_OF_ALL, size=_FIRST_PAGE):
        heads[key].append(tuple(row))
    if not heads:
        return []
    backlogs = _backlogs([rows[0][0] for rows in heads.values()], on_unreadable)
    inputs = _data_of({row[0]: b.requirements for _, b in backlogs for row in heads[b.scheduling_key]})
    built = environments_as_inputs([backlog.requirements for _, backlog in backlogs])
    return [
        replace(backlog, jobs=_jobs(backlog, heads[backlog.scheduling_key], inputs, environments))
        for (_, backlog), environments in zip(backlogs, built, strict=True)
    ]


def as_waiting(job_ids: Collection[int]) -> dict[int, tuple[Backlog, Waiting]]:
    """The given jobs as placement sees them, by id. A job with unreadable requirements is left out."""
    backlogs = _backlogs(job_ids)
    inputs = _data_of({job.pk: backlog.requirements for job, backlog in backlogs})
    built = environments_as_inputs([backlog.requirements for _, backlog in backlogs])
    return {
        job.pk: (backlog, Waiting(job.pk, job.priority, backlog.requirements.time_limit, inputs[job.pk] + environments))
        for (job, backlog), environments in zip(backlogs, built, strict=True)
    }


def environments_as_inputs(wanted: Sequence[Requirements]) -> list[list[Input]]:
    """For each: its environments that some cluster has, or is building. Placement counts those as data."""
    digests = {digest for each in wanted for digest in each.environments.values()}
    if not digests:
        return [[] for _ in wanted]
    rows = builds.current().filter(environment__digest__in=digests)
    fields = "environment__project__name", "environment__digest", "key", "cluster_name", "copy__size"
    found: dict[tuple[str, str], Input] = {}
    for project, digest, key, cluster, size in rows.values_list(*fields):
        known = found.get((project, digest)) or Input(_ENVIRONMENT, f"environment {key}", 1, is_built=True)
        found[project, digest] = replace(known, size=max(known.size, size), present=known.present | {cluster})
    return [
        [replace(found[each.project, d], cluster=c) for c, d in each.environments.items() if (each.project, d) in found]
        for each in wanted
    ]


def as_inputs(versions: Collection[Version]) -> dict[int, Input]:
    """Versions as placement sees them, by id. A deleted version is left out."""
    if not versions:
        return {}
    present: defaultdict[int | None, frozenset[str]] = defaultdict(frozenset)
    rows = copies.current().filter(copies.is_present(), tree__in={version.tree_id for version in versions})
    for tree_id, cluster in rows.values_list("tree", "cluster__name"):
        present[tree_id] |= {cluster}
    inputs = {}
    for version in versions:
        if tree := version.tree:
            home = tree.cluster.name if tree.cluster else ""
            where = present[tree.pk] | ({home} if home else set())
            inputs[version.pk] = Input("", str(version), tree.size, where, "", tree.pk, home, tree.no_copy)
    return inputs


def _backlogs(job_ids: Collection[int], on_unreadable: OnUnreadable | None = None) -> list[tuple[Job, Backlog]]:
    found = _JOB.select(_WITH_USERS, ids=job_ids)  # Before the queues, so that none of theirs is missing.
    queues = {queue.pk: queue.view() for queue in _QUEUE.select()}
    backlogs: list[tuple[Job, Backlog]] = []
    for job in found:
        try:
            requirements = job.get_requirements()
            for resources in (requirements.resources, *requirements.per_cluster.values()):
                Resources.parse(resources)
            user = job.task.user.username
            backlogs.append((job, Backlog(job.scheduling_key, queues[job.queue_id], requirements, (), user)))
        except Exception as error:  # Another version of JCS stored it, say. It must not fail the pass.
            if on_unreadable:
                on_unreadable(job.pk, error)
    return backlogs


def _jobs(
    backlog: Backlog, page: Sequence[Row], inputs: defaultdict[int, list[Input]], environments: list[Input]
) -> Iterator[Waiting]:
    size, seen = _FIRST_PAGE, set[int]()
    while True:
        # A job whose priority was lowered between two pages would come twice.
        yield from (Waiting(*row, inputs[row[0]] + environments) for row in page if row[0] not in seen)
        if len(page) < size:
            return
        seen.update(row[0] for row in page)
        (last, priority, _), size = page[-1], LOOK_AHEAD
        page = sql.rows(_NEXT_PAGE, key=backlog.scheduling_key, priority=priority, last=last, size=size)
        inputs = _data_of({row[0]: backlog.requirements for row in page})


def _data_of(jobs: Mapping[int, Requirements]) -> defaultdict[int, list[Input]]:
    """By job id: its inputs and its checkpoint."""
    inputs = _inputs([job_id for job_id, each in jobs.items() if each.moves_data])
    if resuming := [job_id for job_id, each in jobs.items() if each.prefer]:
        rows = list(Job.objects.filter(pk__in=resuming).only("requirements", "resumes_from"))
        for job_id, found in checkpoints.whereabouts(rows).items():
            if found.holder or found.stored:
                # A site's own driver may raise anything. Placing this job will too, which postpones it alone.
                with suppress(Exception):
                    inputs[job_id].append(checkpoint_as_input(found))
    return inputs


def checkpoint_as_input(found: checkpoints.Whereabouts) -> Input:
    """A checkpoint lies outside the cache, so no room is kept for it there."""
    name, present = f"the checkpoint of job {found.job.pk}", frozenset(filter(None, [found.home]))
    home = found.holder.cluster_name if found.holder and found.is_stuck else ""
    return Input(CHECKPOINT, name, found.size, present, home=home, no_copy=bool(home), is_built=True)


def _inputs(job_ids: Collection[int]) -> defaultdict[int, list[Input]]:
    inputs: defaultdict[int, list[Input]] = defaultdict(list)
    if not job_ids:
        return inputs
    resolved = Coalesce("version", "source__output", "source_sweep__output")
    wanted = JobInput.objects.filter(job__in=job_ids).exclude(is_best=True, source=None)
    rows = list(wanted.values_list("job", "name", "cluster", resolved))
    versions = Version.objects.filter(pk__in={row[-1] for row in rows}).select_related("package", "tree__cluster")
    unnamed = as_inputs(list(versions.defer("lineage", "tree__cluster__inventory")))
    for job_id, name, cluster, version_id in rows:
        if found := unnamed.get(version_id):
            inputs[job_id].append(replace(found, name=name, cluster=cluster))
    return inputs
