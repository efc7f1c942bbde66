"""Retention: removes what has been kept for long enough, and what killed processes left half-made."""

import re
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db.models import Exists, OuterRef, Q

from accounts.models import RetiredSecret
from accounts.secrets import COMMIT_DELAY
from clusters import health
from clusters.drivers.base import Driver
from clusters.errors import ClusterError
from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from events import retention
from jcs_common import database
from jcs_common.packing import Background
from jobs import nudges
from jobs.models import Attempt, AttemptLog, Installation, Job
from jobs.states import NEEDS_CLUSTER, JobState
from jobs.steps import batches
from storage import cache
from storage.models import Store
from storage.nudges import COLLECT_GARBAGE
from storage.stores.base import StoreUnavailable

_BATCH = 1000


def tidy() -> None:
    for cluster in health.contactable():
        nudges.nudge(nudges.TIDY_CLUSTER, cluster)
    COLLECT_GARBAGE.nudge()
    if settings.JCS_KEEP_EVENTS_SECONDS is not None:
        retention.expire_events(_ago(settings.JCS_KEEP_EVENTS_SECONDS))
    if settings.JCS_KEEP_AUDIT_SECONDS is not None:
        retention.expire_audit(_ago(settings.JCS_KEEP_AUDIT_SECONDS))
    _forget_retired_secrets()
    if settings.JCS_KEEP_LOGS_SECONDS is not None:
        for store in Store.objects.all():
            try:
                _expire_logs(store, _ago(settings.JCS_KEEP_LOGS_SECONDS))
            except StoreUnavailable as error:
                batches.log_failure("Leaving old logs for later", error)


def _ago(seconds: int) -> datetime:
    return database.now() - timedelta(seconds=seconds)


def _forget_retired_secrets() -> None:
    may_print = Attempt.objects.filter(
        phase__in=NEEDS_CLUSTER,
        job__task__project=OuterRef("project"),
        placed_at__lte=OuterRef("retired_at") + COMMIT_DELAY,
    )
    RetiredSecret.objects.filter(~Exists(may_print), retired_at__lt=database.now() - COMMIT_DELAY).delete()


def _expire_logs(store: Store, cutoff: datetime) -> None:
    objects = store.connect()
    while logs := dict(store.logs.filter(created_at__lt=cutoff).values_list("pk", "name")[:_BATCH]):
        with Background() as background:
            for name in logs.values():
                background.start(partial(objects.delete, name))
        AttemptLog.objects.filter(pk__in=logs).update(store=None)


def tidy_cluster(cluster: Cluster) -> None:
    if not cluster.abilities.data:
        return
    try:
        driver = cluster.connect()
        driver.shell.run(driver.workdir.tidy(), REMOVAL_TIMEOUT)
        _expire_checkpoints(driver)
        cache.tidy(cluster)
    except ClusterError as error:
        batches.log_failure(f"Could not tidy {cluster}", error)


def _expire_checkpoints(driver: Driver) -> None:
    """Those that jobs left on clusters that they moved on from, and those of jobs that nobody has retried."""
    installation = Installation.get().key
    found = set(driver.shell.run(driver.workdir.list_checkpoints()).decode(errors="replace").split())
    ids = [int(match[1]) for key in found if (match := re.fullmatch(rf"{installation}-([0-9]{{1,18}})-[0-9]+", key))]
    is_over = Q(state=JobState.SUCCEEDED) | Q(ended_at__lt=_ago(settings.JCS_KEEP_FAILED_SECONDS))
    is_idle = ~Exists(Attempt.objects.filter(job=OuterRef("pk"), phase__in=NEEDS_CLUSTER))
    jobs = Job.objects.filter(is_over, is_idle, pk__in=ids).only("created_at")
    if spent := found.intersection(job.checkpoint_key(installation) for job in jobs):
        driver.shell.run(driver.workdir.remove_checkpoints(spent), REMOVAL_TIMEOUT)
