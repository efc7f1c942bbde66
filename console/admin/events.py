from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest

from console import columns
from console.access import for_admins, of_project, visible
from console.base import Context, ReadOnlyAdmin
from console.definitions import DefinitionAdmin, deleting, setting_status
from console.operations import Operation
from console.spec_forms import Layout, Style
from console.templatetags.console import badge, brief
from events import delivering
from events.definitions import WebhookDefinition
from events.models import AuditEntry, Delivery, DeliveryState, Event, Webhook, WebhookStatus

_DELIVERIES_SHOWN = 20
_AUDIT_READ = 50_000  # No index covers every part of an entry, so only the newest are read.
_AUDIT_TEXT = ("user", "portal", "action", "subject", "name", "project_name", "address", "details")


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    access = of_project()
    list_display = ["id", columns.ago("timestamp", "when"), "type", "subject", "about", "project", "actor"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["subject"]
    search_help_text = "Like job.failed, or job:12"

    def about(self, event: Event) -> str:
        name = event.data.get("name") or event.data.get("service") or event.data.get("cluster")
        return brief(": ".join(filter(None, [name, event.data.get("message")])))

    def search(self, request: HttpRequest, rows: QuerySet[Event], term: str) -> QuerySet[Event]:
        return rows.filter(subject=term) if ":" in term else rows.filter(type=term)


@admin.register(Webhook)
class WebhookAdmin(DefinitionAdmin):
    access = for_admins()
    kind_for = WebhookDefinition
    example = 'name: portal\nproject: default\nurl: https://portal.example.org/hooks/jcs\nevents: ["task.*"]\n'
    layout = Layout(
        styles={"secret": Style.PASSWORD},
        secrets=["secret", "url"],  # Slack's address is one.
        examples={"url": "https://portal.example.org/hooks/jcs", "events": "*"},
    )
    list_display = [
        "name",
        "project",
        "url",
        "format",
        columns.badge("status"),
        "undelivered",
        columns.ago("failing_since", "failing since"),
        columns.brief("message"),
    ]
    list_filter = ["status", "project"]
    list_select_related = ["project"]
    page_template = "console/webhook.html"
    operations = [
        Operation("redeliver", "Send what failed", "send", lambda webhook, _: delivering.redeliver(webhook), "Sending"),
        setting_status(WebhookDefinition, WebhookStatus.ACTIVE, "resume", "Resume", "play_arrow"),
        setting_status(WebhookDefinition, WebhookStatus.PAUSED, "pause", "Pause", "pause"),
        deleting(WebhookDefinition, "What it has not yet received is never sent, and its delivery log is lost."),
    ]

    def rows(self) -> Any:
        own = Delivery.objects.filter(webhook=OuterRef("pk"))
        return Webhook.objects.annotate(
            has_failed=Exists(own.filter(state=DeliveryState.FAILED)),
            is_retrying=Exists(own.filter(due_at__isnull=False, failures__gt=0)),
        )

    @admin.display(description="deliveries")
    def undelivered(self, webhook: Any) -> str:
        return badge("failed" if webhook.has_failed else "retrying" if webhook.is_retrying else "")

    def page_context(self, request: HttpRequest, row: Webhook) -> Context:
        latest = row.deliveries.select_related("event").order_by("-pk")[:_DELIVERIES_SHOWN]
        return super().page_context(request, row) | {"deliveries": latest}


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    access = for_admins("webhook__project")
    list_display = ["id", "webhook", "event", columns.badge("state"), "failures", columns.ago("due_at", "due")]
    list_filter = ["state", "webhook"]
    list_select_related = ["webhook", "event"]
    operations = [
        Operation(
            "redeliver",
            "Send again",
            "send",
            lambda delivery, _: delivering.redeliver(delivery.webhook, delivery),
            "To be sent again",
        )
    ]

    def list_parts(self, request: HttpRequest) -> list[Q]:
        webhooks = visible(request, Webhook.objects.values_list("pk", flat=True))
        return [Q(webhook=each) for each in webhooks] or [Q(pk__in=[])]


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    access = for_admins("shown_in")
    list_display = [
        columns.moment("timestamp", "time, UTC"),
        "user",
        "action",
        "name",
        "project_name",
        "channel",
        "portal",
    ]
    list_filter = ["shown_in", "channel", "timestamp"]
    search_fields = ["name"]
    search_help_text = f"user=NAME, action=task.cancel, or words in the last {_AUDIT_READ:,}"
    exclude = ["shown_in"]

    def search(self, request: HttpRequest, rows: QuerySet[AuditEntry], term: str) -> QuerySet[AuditEntry]:
        newest = AuditEntry.objects.order_by("pk").values_list("pk", flat=True).last() or 0
        for word in term.split():
            field, _, value = word.partition("=")
            anywhere = Q(*(Q(**{f"{each}__icontains": word}) for each in _AUDIT_TEXT), _connector=Q.OR)
            found = Q(name=term) | Q(anywhere, pk__gt=newest - _AUDIT_READ)
            rows = rows.filter(**{field: value}) if field in ("user", "action") and value else rows.filter(found)
        return rows
