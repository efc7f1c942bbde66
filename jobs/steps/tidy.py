"""Retention: removes what has been kept for long enough, and what killed processes left half-made."""

import re
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef

from accounts.models import RetiredSecret
from accounts.secrets import COMMIT_DELAY
from clusters import health
from clusters.drivers.base import Driver
from clusters.errors import ClusterError
from clusters.models import Cluster
from clusters.workdir import REMOVAL_TIMEOUT
from events import retention
from jcs_common.db import database
from jobs import celery_tasks, checkpoints
from jobs.models import Attempt, AttemptLog, Installation, Job
from jobs.states import NEEDS_CLUSTER
from jobs.steps import batches
from jobs.steps.retention import expire_checkpoints, expire_logs, expire_tasks
from storage import cache
from storage.celery_tasks import COLLECT_GARBAGE


def tidy() -> None:
    for cluster in health.contactable():
        celery_tasks.enqueue(celery_tasks.TIDY_CLUSTER, cluster)
    expire_checkpoints()
    COLLECT_GARBAGE.enqueue()
    if settings.JCS_KEEP_EVENTS_SECONDS is not None:
        retention.expire_events(_ago(settings.JCS_KEEP_EVENTS_SECONDS))
    if settings.JCS_KEEP_AUDIT_SECONDS is not None:
        retention.expire_audit(_ago(settings.JCS_KEEP_AUDIT_SECONDS))
    _forget_retired_secrets()
    if settings.JCS_KEEP_LOGS_SECONDS is not None:
        expire_logs(AttemptLog.objects.filter(created_at__lt=_ago(settings.JCS_KEEP_LOGS_SECONDS)))
    if settings.JCS_KEEP_TASKS_SECONDS is not None:
        expire_tasks(_ago(settings.JCS_KEEP_TASKS_SECONDS))


def _ago(seconds: int) -> datetime:
    return database.now() - timedelta(seconds=seconds)


def _forget_retired_secrets() -> None:
    may_print = Attempt.objects.filter(
        phase__in=NEEDS_CLUSTER,
        job__task__project=OuterRef("project"),
        placed_at__lte=OuterRef("retired_at") + COMMIT_DELAY,
    )
    RetiredSecret.objects.filter(~Exists(may_print), retired_at__lt=database.now() - COMMIT_DELAY).delete()


def tidy_cluster(cluster: Cluster) -> None:
    if not cluster.abilities.data:
        return
    try:
        driver = cluster.connect()
        driver.shell.run(driver.workdir.tidy(), REMOVAL_TIMEOUT)
        _remove_checkpoints(driver)
        cache.tidy(cluster)
    except ClusterError as error:
        batches.log_failure(f"Could not tidy {cluster}", error)


def _remove_checkpoints(driver: Driver) -> None:
    """Remove the folders that jobs have left, and those of jobs that were not retried or resumed in time."""
    installation = Installation.get().key
    names = driver.shell.run(driver.workdir.list_checkpoints()).decode(errors="replace").split()
    pattern = re.compile(rf"(?P<key>{installation}-(?P<job>[0-9]{{1,18}})-[0-9]+)(?P<suffix>(-[0-9]+)*)")
    folders = list(filter(None, map(pattern.fullmatch, names)))
    # While a job has an unfinished attempt, which folder is whose may change at any moment.
    is_idle = ~Exists(Attempt.objects.filter(job=OuterRef("pk"), phase__in=NEEDS_CLUSTER))
    jobs = Job.objects.filter(is_idle, pk__in={int(each["job"]) for each in folders}).defer("run_spec", "requirements")
    by_key = {job.checkpoint_key(installation): job for job in jobs}
    expired = set(checkpoints.expired().filter(pk__in=jobs).values_list("pk", flat=True))
    used = checkpoints.folders_in_use(by_key.values())
    spent = [
        each[0]
        for each in folders
        if (job := by_key.get(each["key"])) and (job.pk in expired or each["suffix"] not in used[job.pk])
    ]
    if spent:
        driver.shell.run(driver.workdir.remove_checkpoints(spent), REMOVAL_TIMEOUT)
