"""Turns a plan into attempts."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from clusters.models import Cluster
from jobs import celery_tasks
from jobs.models import Attempt, Installation, Job, JobInput
from jobs.placement.snapshot import Allocation
from jobs.states import Phase, StopIntent
from jobs.transitions import checkpointing, endings
from jobs.transitions.unit_of_work import attempts_transition, queued_jobs_transition
from storage import copies
from storage.environments import builds
from storage.models import BuildState, Copy, CopyState, Environment, Version


def place(allocations: Mapping[int, Allocation], clusters: Mapping[str, Cluster]) -> None:
    """Start an attempt for each job, by id, that is still queued."""
    with queued_jobs_transition(allocations.keys()) as (unit, jobs):
        prefix = Installation.get().key
        inputs = inputs_of({job.pk: allocations[job.pk].cluster for job in jobs if job.get_requirements().moves_data})
        attempts = [_attempt(job, allocations[job.pk], clusters, prefix, inputs[job.pk]) for job in jobs]
        needed: dict[int, set[Copy]] = {}
        for name in sorted({attempt.cluster_name for attempt in attempts}):
            there = [each for each in attempts if each.cluster_name == name]
            needed |= _find_inputs(clusters[name], there, inputs)
            for attempt, copy in _find_environments(clusters[name], there, prefix):
                needed[attempt.job_id].add(copy)
        checkpointing.assign_folders(unit, attempts)
        unit.add_attempts(attempts)
        links = []
        for attempt in attempts:
            links += [Attempt.copies.through(attempt=attempt, copy=copy) for copy in needed[attempt.job_id]]
            if attempt.build_id or any(copy.state != CopyState.READY for copy in needed[attempt.job_id]):
                unit.enqueue(celery_tasks.STAGE, attempt)
            # Launch is enqueued even if a copy is not ready, since it may be by the time this commits.
            unit.enqueue(celery_tasks.LAUNCH, attempt)
        Attempt.copies.through.objects.bulk_create(links)


def _find_inputs(
    cluster: Cluster, attempts: Sequence[Attempt], inputs: Mapping[int, Mapping[str, Version]]
) -> dict[int, set[Copy]]:
    """Tell each attempt where its inputs will be. Returns the copies that it needs, by job."""
    trees = {version.content for attempt in attempts for version in inputs[attempt.job_id].values()}
    copy_of = copies.want(cluster, [tree for tree in trees if tree.cluster_id != cluster.pk])
    needed = {}
    for attempt in attempts:
        own = {name: version.content for name, version in inputs[attempt.job_id].items()}
        attempt.inputs = {name: copy_of[t.pk].key if t.pk in copy_of else t.source for name, t in own.items()}
        needed[attempt.job_id] = {copy_of[tree.pk] for tree in own.values() if tree.pk in copy_of}
    return needed


def _find_environments(cluster: Cluster, attempts: Sequence[Attempt], prefix: str) -> Iterator[tuple[Attempt, Copy]]:
    """Give each attempt that needs one its build. Yields the copy that stands for it, unless it has failed."""
    asked = ((each, each.job.get_requirements().environment_on(cluster.name)) for each in attempts)
    if not (digests := [(attempt, digest) for attempt, digest in asked if digest]):
        return
    rows = Environment.objects.filter(
        project__in={each.job.project_id for each, _ in digests}, digest__in={digest for _, digest in digests}
    )
    environments = {(each.project_id, each.digest): each for each in rows.defer("recipe")}
    jobs = Job.objects.filter(pk__in=[each.job_id for each, _ in digests])
    options = dict(jobs.values_list("pk", "run_spec__options")) if cluster.allow_options else {}
    requests = [
        builds.Request(
            environments[each.job.project_id, digest],
            each.image,
            (options.get(each.job_id) or {}).get(cluster.name, {}),
            each.cpu,
            each.memory,
            each.job.queued_at or each.job.created_at,
        )
        for each, digest in digests
    ]
    for (attempt, _), build in zip(digests, builds.want(cluster, prefix, requests), strict=True):
        attempt.build = build
        if build.state != BuildState.FAILED:
            yield attempt, build.copy


def inputs_of(cluster_of: Mapping[int, str]) -> defaultdict[int, dict[str, Version]]:
    """The inputs of each job, by its id, as they are on the cluster given for it."""
    inputs: defaultdict[int, dict[str, Version]] = defaultdict(dict)
    if not cluster_of:
        return inputs
    rows = JobInput.objects.filter(job__in=cluster_of).select_related(*JobInput.TO_PACKAGE, *JobInput.TO_TREE)
    # Inputs for all clusters sort first, so that a cluster's own inputs replace them.
    for row in rows.defer("source__run_spec", "source__requirements").order_by("cluster"):
        if row.cluster in ("", cluster_of[row.job_id]) and row.resolved:
            inputs[row.job_id][row.name] = row.resolved
    return inputs


def _attempt(
    job: Job, allocation: Allocation, clusters: Mapping[str, Cluster], prefix: str, inputs: Mapping[str, Version]
) -> Attempt:
    number, is_pinned = job.attempt_count + 1, not clusters[allocation.cluster].abilities.picks_nodes
    return Attempt(
        job=job,
        number=number,
        # Ids repeat after a restore from backup; the random part does not.
        key=f"{prefix}-{job.pk}-{number}-{secrets.token_hex(4)}",
        cluster=clusters[allocation.cluster],
        cluster_name=allocation.cluster,
        cpu=allocation.cpu,
        memory=allocation.memory,
        shares=[asdict(share) for share in allocation.shares],
        gpu_share=allocation.gpu_share,
        is_borrowed=allocation.is_borrowed,
        is_pinned=is_pinned,
        site_types=allocation.site_types,
        image=allocation.image,
        time_limit=job.get_requirements().time_limit or clusters[allocation.cluster].max_time_limit,
        ran_on=",".join(share.node for share in allocation.shares) if is_pinned else "",
        input_versions={name: str(version) for name, version in inputs.items()},
    )


def start_moves(targets: Mapping[int, str]) -> None:
    """Take these jobs, by id, out of their clusters' own queues. Each is queued again once that is confirmed."""
    pending = Attempt.objects.filter(job__in=targets, is_current=True, phase=Phase.PENDING)
    with attempts_transition(list(pending.values_list("pk", flat=True)), [Phase.PENDING]) as (unit, attempts):
        for attempt in attempts:
            message = f"It waited too long on {attempt.cluster_name}, and {targets[attempt.job_id]} has room."
            endings.stop(unit, attempt, StopIntent.MOVE, message)
