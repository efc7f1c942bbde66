from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from console import columns
from console.base import Context, ReadOnlyAdmin
from console.definitions import DefinitionAdmin, deleting, project_names, setting_status
from console.operations import Operation
from console.spec_forms import Layout, Style
from console.templatetags.console import brief
from events import delivering
from events.definitions import WebhookDefinition
from events.models import AuditEntry, Delivery, Event, Webhook, WebhookStatus

_DELIVERIES_SHOWN = 20


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = ["id", columns.ago("timestamp", "when"), "type", "subject", "about", "project", "actor"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["subject"]
    search_help_text = "Like job.failed, or job:12"

    def about(self, event: Event) -> str:
        name = event.data.get("name") or event.data.get("service") or event.data.get("cluster")
        return brief(": ".join(filter(None, [name, event.data.get("message")])))

    def search(self, rows: QuerySet[Event], term: str) -> QuerySet[Event]:
        return rows.filter(subject=term) if ":" in term else rows.filter(type=term)


@admin.register(Webhook)
class WebhookAdmin(DefinitionAdmin):
    kind_for = WebhookDefinition
    example = 'name: portal\nproject: default\nurl: https://portal.example.org/hooks/jcs\nevents: ["task.*"]\n'
    layout = Layout(
        styles={"secret": Style.PASSWORD},
        choices={"project": project_names},
        examples={"url": "https://portal.example.org/hooks/jcs", "events": "*"},
    )
    list_display = [
        "name",
        "project",
        "url",
        columns.badge("status"),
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

    def page_context(self, request: HttpRequest, row: Webhook) -> Context:
        latest = row.deliveries.select_related("event").order_by("-pk")[:_DELIVERIES_SHOWN]
        return super().page_context(request, row) | {"deliveries": latest}


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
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


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = [
        columns.moment("timestamp", "time, UTC"),
        "user",
        "action",
        "name",
        "project_name",
        "channel",
        "portal",
    ]
    list_filter = ["shown_in"]
    search_fields = ["name"]
    search_help_text = "Name, user=NAME or action=task.cancel"
    exclude = ["shown_in"]

    def search(self, rows: QuerySet[AuditEntry], term: str) -> QuerySet[AuditEntry]:
        field, _, value = term.partition("=")
        return rows.filter(**{field: value}) if field in ("user", "action") else rows.filter(name=term)
