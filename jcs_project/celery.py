"""The Celery app. The job loop enqueues lost messages again, so nothing here tries hard to deliver one."""

import logging
import os
import time
import warnings
from typing import Any

from celery import Celery
from celery.signals import setup_logging, task_postrun, worker_init, worker_ready
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from django.conf import settings
from django.db import close_old_connections
from kombu import Queue

from jcs_common.runtime.broker import BROKER_TIMEOUT, explain
from jcs_common.runtime.memory import share_freed_memory, spare_loaded_code
from jcs_common.runtime.queues import WorkerQueue
from monitoring import heartbeats

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "jcs_project.settings")
logger = logging.getLogger(__name__)


class PromptConsumer(Consumer):
    connection_errors: tuple[type[Exception], ...]
    _quiet_until = 0.0

    def start(self) -> None:
        # Celery reconnects only after the errors that it knows, and a broker's death can surface as any.
        self.connection_errors += (Exception,)
        try:
            super().start()
        except Exception:
            # Celery would wait hours for its threads, and take no messages. Leases make it safe to exit.
            logger.critical("A worker can no longer take messages, and exits to be restarted.", exc_info=True)
            os._exit(1)

    def ensure_connected(self, conn: Any) -> Any:
        # Celery backs off to 30 s between tries, which would outlast most outages.
        pace = {"interval_start": 0.5, "interval_step": 0, "interval_max": 0.5}
        return conn.ensure_connection(self._report, callback=maybe_shutdown, **pace)

    def _report(self, error: Exception, _interval: float) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + 60
            logger.warning("A worker waits for the broker: %s", explain(error))


# Messages carry only ids, as JSON, so a worker is no more dangerous as root than the rest of JCS.
warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")

app = Celery("jcs")
app.set_default()
app.conf.update(
    broker_url=settings.CELERY_BROKER_URL,
    broker_use_ssl=settings.CELERY_BROKER_USE_SSL,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_connection_timeout=BROKER_TIMEOUT,
    broker_transport_options={
        "socket_timeout": BROKER_TIMEOUT,
        "socket_connect_timeout": BROKER_TIMEOUT,
        "max_retries": 0,
        "priority_steps": [0],
        "ack_emulation": False,  # Emulated acks would store each message again, to redeliver it after a crash.
        **settings.CELERY_BROKER_TRANSPORT_OPTIONS,
    },
    task_publish_retry=False,
    task_ignore_result=True,
    result_expires=None,
    imports=["jobs.worker", "inference.worker", "experiments.worker"],
    task_default_queue=WorkerQueue.STEPS.full_name(),
    task_queues=[
        Queue(name, routing_key=name)
        for worker_queue in WorkerQueue
        for name in (worker_queue.full_name(), worker_queue.full_name(settings.JCS_MACHINE))
    ],
    # Steps wait on clusters and the database, so threads do as well as processes, in far less memory.
    worker_pool="threads",
    worker_concurrency=32,  # storage/celery_tasks.py sets limits on these threads.
    worker_consumer=f"{__name__}:PromptConsumer",
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_prefetch_count_reduction=False,
    beat_scheduler="jcs_project.schedule:Scheduler",
    beat_max_loop_interval=1,
    # Or Celery would close the database connection after every message.
    CELERY_DB_REUSE_MAX=10**9,
)


@setup_logging.connect
def _keep_django_logging(**_: Any) -> None:
    """Having a receiver stops Celery from replacing the LOGGING setting."""


@task_postrun.connect
def _after_step(**_: Any) -> None:
    close_old_connections()  # Behind a pooler, this returns the thread's connection to the pool.


@worker_init.connect
def _before_threads_start(**_: Any) -> None:
    share_freed_memory()


@worker_ready.connect
def _once_loaded(sender: Any, **_: Any) -> None:
    spare_loaded_code()
    heartbeats.keep_sending(sender.app.amqp.queues.consume_from)
