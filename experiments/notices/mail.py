"""Sends the notices that are due, at least once."""

import logging
import shlex
import smtplib
from contextlib import suppress
from datetime import timedelta
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.db import transaction
from django.db.models.functions import Now

from accounts.access import Caller
from events.delivering import NotReady
from events.models import DeliveryState
from experiments.models import Notice
from experiments.notices import collecting
from experiments.notices.summaries import summarise
from jcs_common.db import audit, database
from jcs_common.db.leases import lease_due
from jcs_common.runtime.backoff import backoff

logger = logging.getLogger(__name__)

ANY_DUE = f"{collecting.ANY_UNREAD} OR EXISTS (SELECT FROM experiments_notice WHERE due_at <= now())"
_BATCH = 20
_LONGEST_RETRY = 300


def send_due() -> None:
    collecting.collect()
    while True:
        with lease_due(Notice, "true", _BATCH) as lease:
            if not lease.ids:
                return
            for pk in sorted(lease.ids):
                held = lease.held().filter(pk=pk)
                if notice := held.select_related("event__project", "user").first():
                    held.update(lease_token=None, **_try(notice))


@transaction.atomic
def send_again(notice: Notice) -> None:
    idle = Notice.objects.filter(pk=notice.pk, lease_token=None)
    idle.update(state=DeliveryState.PENDING, due_at=Now(), failures=0, failing_since=None)
    audit.record("redeliver", notice, notice.event.project)


def _try(notice: Notice) -> dict[str, Any]:
    """Returns the notice's new fields."""
    if why := _why_never(notice):
        return _failed(notice, why, is_final=True)
    try:
        _send(_message(notice))
    except NotReady:
        return {"due_at": Now() + timedelta(seconds=1)}
    except database.DATABASE_DOWN:
        raise
    except smtplib.SMTPRecipientsRefused as error:
        ((code, words),) = error.recipients.values()
        why = f"The mail server refused {notice.user.email}: {code} {words.decode(errors='replace')}"
        return _failed(notice, why, is_final=code >= 500)
    except OSError as error:  # Also the errors of smtplib and ssl.
        return _failed(notice, f"The mail server did not take it: {error}")
    except Exception:
        logger.exception("Could not write notice %s", notice.pk)
        return _failed(notice, "JCS met an error of its own. The server's log has it.")
    return {"state": DeliveryState.DELIVERED, "due_at": None, "failures": 0, "failing_since": None, "message": ""}


def _why_never(notice: Notice) -> str:
    user = notice.user
    if not settings.JCS_SENDS_MAIL:
        return "The server has no JCS_EMAIL_URL."
    if not user.email:
        return f"{user} has no mail address."
    if not (user.is_active and Caller(user).projects().filter(pk=notice.event.project_id or 0).exists()):
        return f"{user} may no longer see the project."
    return ""


def _failed(notice: Notice, why: str, is_final: bool = False) -> dict[str, Any]:
    now, failures = database.now(), notice.failures + 1
    since = notice.failing_since or now
    if not notice.failures:
        logger.warning("The mail to %s about %s was not sent. %s", notice.user, notice.event.subject, why)
    fields = {"failures": failures, "failing_since": since, "message": database.storable(why)}
    if is_final or (now - since).total_seconds() > settings.JCS_WEBHOOK_PATIENCE_SECONDS:
        return fields | {"state": DeliveryState.FAILED, "due_at": None}
    return fields | {"due_at": now + backoff(failures, longest=_LONGEST_RETRY)}


def _message(notice: Notice) -> EmailMessage:
    event, summary = notice.event, summarise(notice.event)
    log = ["The end of its log:", "", *(f"    {line}" for line in summary.log)] if summary.log else []
    of_schedule = ["schedule", "show", event.data["name"], "-p", str(event.project)]
    command = shlex.join(["jcs", *(["show", str(event.data["task"])] if "task" in event.data else of_schedule)])
    parts = [[f"{summary.title}."], summary.facts, log, [f"For more: {command}", summary.link]]
    domain = parseaddr(settings.DEFAULT_FROM_EMAIL)[1].rpartition("@")[2]
    headers = {
        # The same at each try, so that a mailbox can drop the repeat that a crash causes.
        "Message-ID": f"<jcs.{event.pk}.{event.timestamp:%Y%m%d%H%M%S%f}@{domain}>",
        "Auto-Submitted": "auto-generated",
    }
    body = "\n\n".join("\n".join(part).rstrip() for part in parts if part) + "\n"
    return EmailMessage(f"[JCS] {' '.join(summary.title.split())}", body, to=[notice.user.email], headers=headers)


def _send(message: EmailMessage) -> None:
    connection = get_connection()
    try:
        connection.open()
        connection.send_messages([message])
    finally:
        with suppress(OSError):  # A failure to say goodbye must not send the mail again.
            connection.close()
