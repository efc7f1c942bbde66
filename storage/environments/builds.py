"""Which environments are wanted, being built or present on which cluster."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from clusters.models import Cluster
from jcs_common.db import audit
from jcs_common.db.definitions import lock_definitions
from jcs_common.errors import Conflict
from storage import cache, celery_tasks, copies, references
from storage.models import Build, BuildState, Copy, Environment
from storage.models.copy import new_key

_KEPT = timedelta(days=7)
_MOST_CPU = 4000
_LEAST_MEMORY, _MOST_MEMORY = 2 << 30, 16 << 30


@dataclass(frozen=True)
class Request:
    """What an attempt needs built, and what it asks of the cluster itself."""

    environment: Environment
    image: str
    options: Mapping[str, Any]
    cpu: int
    memory: int
    since: datetime  # When its job was queued.


def current() -> QuerySet[Build]:
    """Builds that are under way or ready, in their cluster's current workdir."""
    return Build.objects.filter(copy__workdir=F("cluster__workdir"))


def want(cluster: Cluster, installation: str, requests: Collection[Request]) -> list[Build]:
    """The build for each request. The caller holds `lock_definitions` until it has pinned their copies."""
    keys = [_key(cluster, each) for each in requests]
    is_relevant = Q(copy__workdir=cluster.workdir)
    is_relevant |= Q(state=BuildState.FAILED, finished_at__gte=min(each.since for each in requests))
    rows = cluster.builds.filter(is_relevant, key__in=keys).select_related("copy").defer("log", "packages")
    latest = {(build.environment_id, build.key): build for build in rows.order_by("pk")}
    builds = []
    for request, key in zip(requests, keys, strict=True):
        build = latest.get((request.environment.pk, key))
        # A failure stands for the jobs that were already queued, so that a sweep does not repeat it for each member.
        if not build or (build.state == BuildState.FAILED and (build.finished_at or request.since) < request.since):
            build = latest[request.environment.pk, key] = _create(cluster, installation, request, key)
        builds.append(build)
    copies.mark_used(Copy.objects.filter(build__in=builds))
    if any(build.state != BuildState.READY for build in builds):
        celery_tasks.BUILD.enqueue(cluster.pk, machine=cluster.machine)
    return builds


def _key(cluster: Cluster, request: Request) -> str:
    """A job's options may choose nodes of another kind, which matters only if the build runs on one of them."""
    default = cluster.driver_class.default_image(cluster.options) if cluster.driver_class else ""
    options = request.options if cluster.builds_as_job(request.image) else {}
    facts = [request.environment.digest, request.image or default, options]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _create(cluster: Cluster, installation: str, request: Request, key: str) -> Build:
    is_job = cluster.builds_as_job(request.image)
    build = Build.objects.create(
        environment=request.environment,
        cluster=cluster,
        cluster_name=cluster.name,
        key=key,
        folder=f"environments/{installation}-{request.environment.project_id}/{new_key()}",
        image=request.image,
        is_job=is_job,
        options=request.options if is_job else {},
        cpu=min(request.cpu, _MOST_CPU),
        memory=request.memory and min(max(request.memory, _LEAST_MEMORY), _MOST_MEMORY),
        due_at=Now(),
    )
    Copy.objects.create(cluster=cluster, workdir=cluster.workdir, key=build.copy_key, build=build, size=0)
    return build


@transaction.atomic
def retire(build_ids: Collection[int]) -> None:
    """Give these to no more jobs. A folder stays until the jobs that run in it have ended."""
    lock_definitions()
    cache.evict(Copy.objects.filter(build__in=build_ids))


@transaction.atomic
def delete(build: Build) -> None:
    lock_definitions()
    if Copy.objects.filter(references.users().hold_copy(), build=build).exists():
        detail = f"A job on {build.cluster_name} uses this environment. Wait for it, or cancel it."
        raise Conflict(detail, code="in_use")
    audit.record("delete", build.environment, build.environment.project, key=build.key, cluster=build.cluster_name)
    retire([build.pk])


def forget_old() -> None:
    """Delete the builds that have left their cluster, and that no stored job ran in."""
    is_over = Q(due_at=None) | Q(cluster=None)
    Build.objects.filter(is_over, ~references.users().used_build(), copy=None, created_at__lt=Now() - _KEPT).delete()
