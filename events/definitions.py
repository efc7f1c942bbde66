import base64
import secrets
from datetime import timedelta
from typing import Annotated, Any, Self

from django.conf import settings
from pydantic import AfterValidator, Field, model_validator
from yarl import URL

from accounts.definitions import DefinitionInProject
from events import celery_tasks, hosts, types
from events.models import Webhook, WebhookFormat, WebhookStatus
from jcs_common import credentials
from jcs_common.db import audit, database
from jcs_common.db.definitions import Definition, DefinitionSpec
from jcs_common.errors import Invalid
from jcs_common.formats.schema import FieldError, Reference, Several, keyword

_PREFIX = "whsec_"
_OLD_SECRET_SIGNS_FOR = timedelta(days=1)
_DEFAULT_EVENTS = {
    WebhookFormat.JSON: ["*"],
    WebhookFormat.SLACK: ["task.succeeded", "task.failed", "task.cancelled", "schedule.refused"],
}


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def _secret(text: str) -> str:
    if credentials.is_placeholder(text := text.strip()):
        return text
    try:
        key = base64.b64decode(text.removeprefix(_PREFIX), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ValueError(f"A secret is {_PREFIX} and 24 to 64 bytes in base64. Leave it out to have one made.")
    return _PREFIX + text.removeprefix(_PREFIX)


def _pattern(text: str) -> str:
    types.matching(pattern := text.strip().lower())
    return pattern


def _is_hidden(url: str) -> bool:
    return credentials.is_placeholder(url.rpartition("/")[2])


def _url(text: str) -> str:
    return text.strip() if _is_hidden(text.strip()) else hosts.check_url(text)


class WebhookSpec(DefinitionSpec):
    project: Reference | None = Field(None, description="The one that it belongs to. Default: the token's.")
    url: Annotated[
        str,
        Field(max_length=2000, description="It gets a signed POST for each event."),
        AfterValidator(_url),
    ]
    format: Annotated[WebhookFormat, keyword(WebhookFormat)] = Field(
        WebhookFormat.JSON, description="The event's object, or a message for one of Slack's incoming webhooks."
    )
    events: Annotated[Several[Annotated[str, AfterValidator(_pattern)]], Field(min_length=1, max_length=100)] | None = (
        Field(
            None, description="Types or patterns, like `task.*` and `job.failed`. Default: all; for Slack, tasks' ends."
        )
    )
    status: Annotated[WebhookStatus, keyword(WebhookStatus)] = Field(
        WebhookStatus.ACTIVE, description="A paused one collects its events, and sends them once it is active."
    )
    secret: Annotated[str, AfterValidator(_secret)] | None = Field(
        None, description="Default: the one that it has, else a new one, which is shown once."
    )

    @model_validator(mode="after")
    def _check_events(self) -> Self:
        self.events = self.events or list(_DEFAULT_EVENTS[self.format])
        for index, pattern in enumerate(self.events):
            if not any(map(self.format.takes, types.matching(pattern))):
                detail = "Slack gets one message for a task, and none for each job. Use a type like task.failed."
                raise FieldError(detail, "events", index)
        return self


class WebhookDefinition(DefinitionInProject[Webhook, WebhookSpec]):
    """A project's admins may write one. Without a caller, it can only parse and describe."""

    model = Webhook
    spec = WebhookSpec
    observed = Definition.observed | {"pending", "message", "failing_since"}

    def identity(self, spec: WebhookSpec) -> dict[str, Any]:
        project = self.caller.project_to_change(spec.project, self._project, "webhook")
        self.caller.require_admin(project)
        return {"project": project, "name": spec.name}

    def write(self, row: Webhook, spec: WebhookSpec) -> None:
        if not row.pk and row.project.webhooks.count() >= (limit := settings.JCS_LIMITS.webhooks):
            raise Invalid(f"A project is limited to {limit} webhooks.", code="limit_exceeded")
        is_operator = self.caller.user.is_superuser
        url, url_credentials = _hide_url(row, spec)
        # An operator's unrelated edit, such as a pause, must not exempt a team's webhook from the allowed hosts.
        if url != row.url or (is_operator and hosts.objection(row.url, row.is_approved)):
            if objection := hosts.objection(url, is_operator):
                raise Invalid(objection, code="host_not_allowed", attr="url")
            row.is_approved = is_operator
        row.url, row.url_credentials, row.format = url, url_credentials, spec.format
        row.events, row.status = spec.events, spec.status
        if not (spec.secret or row.secret):
            row.new_secret = new_secret()
        if secret := spec.secret or row.new_secret:
            _set_secret(row, secret)
        if row.lease_token is None:  # The edit may have fixed the failure, so reset the back-off.
            row.due_at, row.failures = database.now(), 0
        row.save()
        celery_tasks.DELIVER.enqueue(row.pk)

    def set_secret(self, row: Webhook, secret: str) -> None:
        """Change only the webhook's secret. The caller holds `lock_definitions`."""
        _set_secret(row, secret)
        row.save(update_fields=["secret", "credentials", "old_credentials", "old_secret_until"])
        audit.record("rotate", row, row.project)

    def describe(self, row: Webhook) -> dict[str, Any]:
        fields = {"url": row.url, "events": row.events, "status": str(row.status), "secret": row.secret}
        return {"name": row.name, "project": row.project.name, "format": str(row.format), **fields}

    def shown_once(self, row: Webhook) -> dict[str, str]:
        return {"secret": row.new_secret} if row.new_secret and row.format != WebhookFormat.SLACK else {}


def _hide_url(row: Webhook, spec: WebhookSpec) -> tuple[str, str]:
    """The URL to show, and the credentials to store beside it. Whoever has a Slack URL can post to its channel."""
    if _is_hidden(spec.url):
        if spec.url != row.url:
            raise Invalid("This stands for a URL that is not stored here. Give the whole URL again.", attr="url")
        return row.url, row.url_credentials
    if spec.format != WebhookFormat.SLACK:
        return spec.url, ""
    holder = {"url": spec.url}
    stored = credentials.hide([(holder, "url", "url")], row.url_credentials)
    return f"{URL(spec.url).origin()}/{holder['url']}", stored


def _set_secret(row: Webhook, secret: str) -> None:
    holder = {"secret": secret}
    stored = credentials.hide([(holder, "secret", "secret")], row.credentials)
    if row.secret not in ("", holder["secret"]):
        row.old_credentials, row.old_secret_until = row.credentials, database.now() + _OLD_SECRET_SIGNS_FOR
    row.secret, row.credentials = holder["secret"], stored
