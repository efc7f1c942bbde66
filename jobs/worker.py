"""What a Celery worker loads: the steps, and the listener for local jobs' ends."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from celery.signals import worker_ready
from django.conf import settings
from django.db import close_old_connections

from clusters import health
from clusters.models import Cluster, Health
from jcs_common.runtime.queues import WorkerQueue
from jobs import budgets, celery_tasks
from jobs.steps import build, clean, collect, gather, launch, place, poll, restore, save, stage, sync, tidy
from storage import cache, garbage
from storage.celery_tasks import COLLECT_GARBAGE, EVICT, STAGE_BY_SIZE
from storage.sizes import SizeClass

logger = logging.getLogger(__name__)

_WAKE_REST_SECONDS = 0.03  # So that ends which come close together share one poll and one return.


def by_cluster_id(step: Callable[[Cluster], None], *, is_transfer: bool = False) -> Callable[[int], None]:
    def run(cluster_id: int) -> None:
        for cluster in health.if_contactable(cluster_id):
            # Transfers wait for a probe to succeed, so that a dead cluster does not hold their threads.
            if cluster.reachable_from_here and not (is_transfer and cluster.health == Health.UNREACHABLE):
                step(cluster)

    return run


# JOB_LOOP and POLL are registered by `experiments`, which adds its own work to them.
celery_tasks.SYNC_CLUSTERS.runs(sync.sync_clusters)
celery_tasks.TIDY.runs(tidy.tidy)
COLLECT_GARBAGE.runs(garbage.collect_garbage)
celery_tasks.PLACE.runs(place.place_and_rest)
celery_tasks.COUNT_SPENDING.runs(budgets.count_due)
celery_tasks.GATHER.runs(gather.gather)
celery_tasks.LAUNCH.runs(by_cluster_id(launch.launch))
celery_tasks.CLEAN.runs(by_cluster_id(clean.clean, is_transfer=True))
celery_tasks.SYNC.runs(by_cluster_id(sync.sync))
celery_tasks.TIDY_CLUSTER.runs(by_cluster_id(tidy.tidy_cluster, is_transfer=True))
celery_tasks.BUILD.runs(by_cluster_id(build.build, is_transfer=True))
EVICT.runs(by_cluster_id(cache.remove_evicted, is_transfer=True))
for size in SizeClass:
    STAGE_BY_SIZE[size].runs(by_cluster_id(partial(stage.stage, size=size), is_transfer=True))
    celery_tasks.RETURN_BY_SIZE[size].runs(by_cluster_id(partial(collect.collect, size=size), is_transfer=True))
    celery_tasks.SAVE_BY_SIZE[size].runs(by_cluster_id(partial(save.save, size=size), is_transfer=True))
    celery_tasks.RESTORE_BY_SIZE[size].runs(by_cluster_id(partial(restore.restore, size=size), is_transfer=True))


@worker_ready.connect
def _start_listening(sender: Any, **_: Any) -> None:
    if WorkerQueue.STEPS.full_name(settings.JCS_MACHINE) in sender.app.amqp.queues.consume_from:
        threading.Thread(target=_listen, name="wake", daemon=True).start()
        celery_tasks.SYNC_CLUSTERS.enqueue()


def _listen() -> None:
    """Wrappers write their key to a FIFO when they end, so that the end is seen without waiting for a tick."""
    os.makedirs(os.path.dirname(settings.JCS_WAKE_FIFO), mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.mkfifo(settings.JCS_WAKE_FIFO, 0o600)
    # Open for writing too, so that reads wait rather than end when no wrapper has it open.
    fifo = os.open(settings.JCS_WAKE_FIFO, os.O_RDWR)
    while keys := os.read(fifo, 1 << 16):
        try:
            close_old_connections()
            poll.wake(keys.decode(errors="replace").split())
            time.sleep(_WAKE_REST_SECONDS)
        except Exception as error:
            logger.warning("Leaving some jobs' ends to the next poll: %s", error)
