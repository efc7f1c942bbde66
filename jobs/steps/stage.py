from contextlib import suppress

from django.conf import settings
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from clusters import health
from clusters.errors import ClusterError, is_lost_contact
from clusters.models import Cluster
from jcs_common.db.database import DATABASE_DOWN
from jcs_common.db.leases import Lease, lease_due
from jobs import celery_tasks
from jobs.models import Attempt
from jobs.states import Phase, Reason
from jobs.steps import batches
from jobs.steps.build import release_attempts
from jobs.transitions import endings
from jobs.transitions.unit_of_work import UnitOfWork
from storage import cache, copies, references
from storage.celery_tasks import STAGE_BY_SIZE
from storage.environments import builds
from storage.environments.builder import Builder
from storage.models import Build, Copy, CopyState
from storage.sizes import Outgrown, SizeClass, class_of_copy
from storage.stores.base import StoreUnavailable
from storage.transfers import staging
from storage.transfers.meter import Meter, Stopped, metered
from storage.transfers.remote import Remote

TRIES = 3


def stage(cluster: Cluster, size: SizeClass = SizeClass.SMALL) -> None:
    """Make one copy of this size class that is waited for. Other threads take the next."""
    classes = dict(_wanted(cluster).filter(due_at__lte=Now()).values_list("pk", class_of_copy()))
    ids = [pk for pk, each in classes.items() if each == size]
    with lease_due(Copy, "id = ANY(%(ids)s) AND state IN ('wanted', 'failed')", 1, ids=ids) as lease:
        for waiting in {each for pk, each in classes.items() if pk not in lease.ids}:
            celery_tasks.enqueue(STAGE_BY_SIZE[waiting], cluster)
        copy = lease.held().select_related("tree__store", "tree__layout", "build").first()
        if copy is None:
            return
        if copy.build:
            _verify_environment(cluster, copy.build, lease)
            return

        def report(meter: Meter) -> bool:
            return bool(lease.held().filter(references.is_awaited()).update(**_progress(copy, meter), used_at=Now()))

        meter = Meter(cluster.name, "in")
        try:
            remote = Remote(cluster.connect())
            with metered(meter, remote.shell, report):
                staging.stage(cluster, remote, copy, meter, size)
        except DATABASE_DOWN:
            raise
        except Outgrown:
            lease.held().update(checked_at=None, bytes_done=0, lease_token=None, due_at=Now())
        except Stopped:
            _stopped(lease)
        except Exception as error:
            if meter.done > copy.bytes_done + staging.BATCH_SIZE:  # The copy made progress, so its failures start anew.
                copy.failures = 0
            _failed(cluster, copy, lease, error)
        else:
            copies.mark_ready(lease, **({"is_direct": meter.is_direct} if meter.done else {}))
            celery_tasks.enqueue(celery_tasks.LAUNCH, cluster)


def _verify_environment(cluster: Cluster, build: Build, lease: Lease[Copy]) -> None:
    """An environment is not mended in place, since jobs may be running in it. Another build replaces it."""
    try:
        is_usable = Builder(build, cluster).is_usable()
    except ClusterError as error:
        health.record_failure(cluster, error)
        copies.postpone(lease, 0, health.explain(error))
        return
    if is_usable:
        copies.mark_ready(lease)
        celery_tasks.enqueue(celery_tasks.LAUNCH, cluster)
    else:
        builds.retire([build.pk])
        release_attempts()


def _wanted(cluster: Cluster) -> QuerySet[Copy]:
    wanted = cache.on(cluster).filter(state__in=[CopyState.WANTED, CopyState.FAILED])
    # A folder on another machine's own cluster is left to that machine's worker, if that can reach this cluster.
    is_readable = Q(tree__cluster=None) | Q(tree__cluster__machine__in=["", settings.JCS_MACHINE])
    return wanted.filter(references.is_awaited(), Q() if cluster.machine else is_readable)


def _progress(copy: Copy, meter: Meter) -> dict[str, object]:
    return {"bytes_done": min(meter.done, copy.size), "is_direct": meter.is_direct}


def _stopped(lease: Lease[Copy]) -> None:
    """Nobody waits for the copy any more. It is evicted, unless it had arrived and was only being verified."""
    cache.evict_unused(lease.held().filter(checked_at=None))
    lease.held().update(lease_token=None, due_at=Now())


def _failed(cluster: Cluster, copy: Copy, lease: Lease[Copy], error: Exception) -> None:
    name = copy.tree.versions.last() if copy.tree else None
    message = f"Could not copy {name or 'a package'} to {cluster}: {health.explain(error)}"
    batches.log_failure(f"Could not stage {copy}", error)
    lost_contact = is_lost_contact(error)
    if lost_contact:
        health.record_failure(cluster, error)
    # An outage is waited out. Anything else, such as a full disk, may go better on another cluster.
    failures = copy.failures + (not lost_contact and not isinstance(error, StoreUnavailable))

    def tell(unit: UnitOfWork, attempt: Attempt) -> None:
        if failures < TRIES:
            unit.note(attempt.job, reason=batches.reason_for(error), message=message)
        else:
            unit.move_attempt(attempt, Phase.CLOSED)
            endings.fail(unit, attempt, Reason.STAGING_FAILED, message)

    if failures >= TRIES and lease.held().exists():
        with suppress(ClusterError):
            Remote(cluster.connect()).discard_drafts(copy.key)
    if copies.postpone(lease, failures, message) if failures < TRIES else copies.mark_failed(lease, message):
        waiting = copy.attempts.filter(phase=Phase.STAGING).select_related("job")
        batches.record(list(waiting), [Phase.STAGING], None, tell)
