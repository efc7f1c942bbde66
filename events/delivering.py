"""Sends what is due to each webhook, at least once.

Each webhook gets a thread of its own, which holds no database connection while it calls. So receivers that hang,
however many, take nothing that jobs or other webhooks need.
"""

import json
import logging
import random
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from events import celery_tasks, hosts, sending
from events.models import Delivery, DeliveryState, Event, Webhook, WebhookFormat, WebhookStatus
from events.sending import Message, Result
from events.serializers import EventSerializer
from jcs_common import credentials
from jcs_common.db import audit, database
from jcs_common.db.leases import update_unlocked
from jcs_common.encryption import CannotDecrypt
from jcs_common.runtime.backoff import backoff
from jcs_common.runtime.limiter import Limiter

logger = logging.getLogger(__name__)

_BATCH, _SLACK_BATCH = 200, 5  # Each message for Slack may read a log, and Slack takes about one a second.
_ATTEMPTS_KEPT = 20
_CLAIMED_FOR = timedelta(seconds=sending.LONGEST_BATCH + sending.TIMEOUT + 5)
_LONGEST_REST, _LONGEST_RETRY = 60, 600  # Longest back-off in seconds: for a webhook, and for one delivery.
_JITTER = 0.2
_connections = threading.Semaphore(4)
_rendering = threading.Semaphore(2)  # Apart from `_connections`, because the store that has a log may hang.
_limiter = Limiter()

Render = Callable[[Event], str | None]  # Gives an event's body, or None if the event is worth no message.


class NotReady(Exception):
    """A `Render` asks to be called again in a moment."""


@dataclass(frozen=True)
class _Batch:
    webhook: Webhook
    deliveries: list[Delivery]
    claimed_at: datetime
    bodies: dict[int, str] = field(default_factory=dict)  # By event id, in place of the event's object.


def enqueue_due() -> None:
    for webhook_id in _due().values_list("pk", flat=True):
        celery_tasks.DELIVER.enqueue(webhook_id)


def start(webhook_id: int, for_slack: Render) -> None:
    if _due().filter(pk=webhook_id).exists():
        work = partial(_limiter.run, webhook_id, 1, partial(_deliver_or_log, webhook_id, for_slack))
        threading.Thread(target=work, name="webhook", daemon=True).start()


def _deliver_or_log(webhook_id: int, for_slack: Render) -> None:
    try:
        deliver(webhook_id, for_slack)
    except database.DATABASE_DOWN as error:
        logger.warning("Webhook %s waits for the database: %s", webhook_id, str(error).partition("\n")[0])
    except Exception:
        logger.exception("Could not deliver to webhook %s", webhook_id)


def deliver(webhook_id: int, for_slack: Render) -> None:
    """`for_slack` comes from above, because a readable message needs more than this app knows."""
    with _briefly_connected():
        batch = _claim(webhook_id)
    while batch:
        if batch.webhook.format == WebhookFormat.SLACK:
            with _briefly_connected(_rendering):
                batch = _render(batch, for_slack)
        results = _send(batch)
        with _briefly_connected():
            _record(batch, results)
            batch = _claim(webhook_id)


@transaction.atomic
def redeliver(webhook: Webhook, only: Delivery | None = None) -> int:
    """One delivery, whatever its state, or else all that have not succeeded."""
    log = webhook.deliveries
    deliveries = log.filter(pk=only.pk) if only else log.exclude(state=DeliveryState.DELIVERED)
    resting = Webhook.objects.filter(pk=webhook.pk, lease_token=None)
    resting.update(due_at=Now(), failures=0, failing_since=None)
    count = deliveries.update(state=DeliveryState.PENDING, due_at=Now(), failures=0, failing_since=None)
    audit.record("redeliver", webhook, webhook.project, deliveries=count)
    celery_tasks.DELIVER.enqueue(webhook.pk)
    return count


@contextmanager
def _briefly_connected(limit: threading.Semaphore = _connections) -> Iterator[None]:
    with limit:
        try:
            yield
        finally:
            connection.close()


def _due() -> QuerySet[Webhook]:
    has_any = Exists(Delivery.objects.filter(webhook=OuterRef("pk"), due_at__lte=Now()))
    return Webhook.objects.filter(has_any, status=WebhookStatus.ACTIVE, due_at__lte=Now())


def _claim(webhook_id: int) -> _Batch | None:
    token = uuid.uuid4()
    update_unlocked(_due().filter(pk=webhook_id), lease_token=token, due_at=Now() + _CLAIMED_FOR)
    if not (webhook := Webhook.objects.filter(pk=webhook_id, lease_token=token).first()):
        return None
    due = webhook.deliveries.filter(due_at__lte=Now()).select_related("event__project").order_by("due_at", "pk")
    size = _SLACK_BATCH if webhook.format == WebhookFormat.SLACK else _BATCH
    return _Batch(webhook, list(due[:size]), database.now())


def _render(batch: _Batch, render: Render) -> _Batch:
    """The batch, without the deliveries that have no body now."""
    bodies = {}
    for delivery in batch.deliveries:
        row = Delivery.objects.filter(pk=delivery.pk, state=DeliveryState.PENDING)
        try:
            if body := render(delivery.event):
                bodies[delivery.event_id] = body
            else:
                row.delete()
        except NotReady:
            row.update(due_at=Now() + timedelta(seconds=1))
        except database.DATABASE_DOWN:
            raise
        except Exception:
            logger.exception("Could not write a message about event %s", delivery.event_id)
            row.update(due_at=Now() + timedelta(seconds=_LONGEST_RETRY))
    # A slow store can outlast the claim, and Slack would show the messages of both workers.
    claimed = Webhook.objects.filter(pk=batch.webhook.pk, lease_token=batch.webhook.lease_token)
    if not claimed.update(due_at=Now() + _CLAIMED_FOR):
        bodies = {}
    return replace(batch, deliveries=[each for each in batch.deliveries if each.event_id in bodies], bodies=bodies)


def _send(batch: _Batch) -> list[Result]:
    webhook = batch.webhook
    if objection := hosts.objection(webhook.url, webhook.is_approved):
        return [Result(error=objection)]
    try:
        secrets = list(credentials.load(webhook.credentials).values())
        url = next(iter(credentials.load(webhook.url_credentials).values()), webhook.url)
    except CannotDecrypt as error:
        return [Result(error=str(error))]
    if webhook.old_secret_until and webhook.old_secret_until > batch.claimed_at:
        with suppress(CannotDecrypt):
            secrets += credentials.load(webhook.old_credentials).values()
    messages = [_message(each.event, batch.bodies.get(each.event_id)) for each in batch.deliveries]
    return [replace(each, error=each.error.replace(url, webhook.url)) for each in sending.send(url, secrets, messages)]


def _message(event: Event, body: str | None) -> Message:
    # Ids repeat after a restore from backup, and a receiver would then drop new events as repeats.
    return Message(f"evt_{event.pk}_{event.timestamp:%Y%m%d%H%M%S%f}", body or json.dumps(EventSerializer(event).data))


@transaction.atomic
def _record(batch: _Batch, results: Sequence[Result]) -> None:
    held = Webhook.objects.filter(pk=batch.webhook.pk, lease_token=batch.webhook.lease_token)
    if not (webhook := held.select_for_update(no_key=True).first()):
        return
    now = database.now()
    given_up_before = now - timedelta(seconds=settings.JCS_WEBHOOK_PATIENCE_SECONDS)
    result_of = {delivery.pk: result for delivery, result in zip(batch.deliveries, results, strict=False)}
    # Read again, since a redelivery may have reset one meanwhile.
    tried = list(Delivery.objects.filter(pk__in=result_of).order_by("pk").select_for_update(no_key=True))
    for delivery in tried:
        _settle(delivery, result_of[delivery.pk], now, given_up_before)
    database.update_rows(tried, ["state", "due_at", "failures", "failing_since", "attempts"])

    if any(not result.is_outage for result in results):
        webhook.failures, webhook.failing_since = 0, None
    last, rest = results[-1] if results else Result(200), timedelta()
    if last.is_outage:
        webhook.failures, webhook.failing_since = webhook.failures + 1, webhook.failing_since or now
        rest = _wait(webhook.failures, _LONGEST_REST, last)
    if last.status == sending.GONE and webhook.url == batch.webhook.url:
        webhook.status = WebhookStatus.PAUSED
    if webhook.failing_since and webhook.failing_since < given_up_before:
        stale = webhook.deliveries.filter(due_at__isnull=False, event__timestamp__lt=given_up_before)
        stale.update(state=DeliveryState.FAILED, due_at=None)
    message = database.storable(last.error) if results else webhook.message
    webhook.due_at, webhook.lease_token, webhook.message = now + rest, None, message
    webhook.save(update_fields=["status", "due_at", "lease_token", "message", "failures", "failing_since"])


def _settle(delivery: Delivery, result: Result, now: datetime, given_up_before: datetime) -> None:
    attempt = {
        "timestamp": now.isoformat().replace("+00:00", "Z"),
        "status": result.status,
        "error": database.storable(result.error) or None,
        "seconds": round(result.seconds, 3),
    }
    delivery.attempts = [*delivery.attempts, attempt][-_ATTEMPTS_KEPT:]
    if not result.error:
        delivery.state, delivery.due_at = DeliveryState.DELIVERED, None
        delivery.failures, delivery.failing_since = 0, None
        return
    delivery.failures, delivery.failing_since = delivery.failures + 1, delivery.failing_since or now
    if delivery.failing_since < given_up_before:
        delivery.state, delivery.due_at = DeliveryState.FAILED, None
    else:
        delivery.state = DeliveryState.PENDING
        delivery.due_at = now + _wait(delivery.failures, _LONGEST_RETRY, result)


def _wait(failures: int, longest: float, result: Result) -> timedelta:
    """The back-off delay, with jitter so that deliveries that failed together are not retried together."""
    own = backoff(failures, longest=longest) * random.uniform(1 - _JITTER, 1)
    return max(own, timedelta(seconds=min(result.retry_after, _LONGEST_RETRY)))
