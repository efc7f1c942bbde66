from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from accounts.authentication import admin_caller
from events import delivering
from events.definitions import WebhookDefinition
from events.models import AuditEntry, Delivery, Event, Webhook
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = ["id", "timestamp", "type", "subject", "project", "actor"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["subject__exact", "type__exact"]


@admin.register(Webhook)
class WebhookAdmin(DefinitionAdmin):
    kind = WebhookDefinition()
    example = 'name: portal\nproject: default\nurl: https://portal.example.org/hooks/jcs\nevents: ["task.*"]\n'
    list_display = ["name", "project", "url", "status", "failing_since", "message"]
    list_filter = ["status", "project"]
    list_select_related = ["project"]
    readonly_fields = ["is_approved", "failing_since", "message"]

    def kind_for(self, request: HttpRequest) -> WebhookDefinition:
        return WebhookDefinition(admin_caller(request))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Without their deliveries, which may be millions."""
        return [str(webhook) for webhook in objs], {}, set(), []


@admin.register(Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ["id", "webhook", "event", "state", "failures", "due_at"]
    list_filter = ["state", "webhook"]
    list_select_related = ["webhook", "event"]
    actions = ["redeliver"]

    @admin.action(description="Send again", permissions=["operate"])
    def redeliver(self, request: HttpRequest, rows: QuerySet[Delivery]) -> None:
        webhooks = Webhook.objects.filter(pk__in=rows.values("webhook"))
        count = sum(delivering.redeliver(webhook, rows.filter(webhook=webhook)) for webhook in webhooks)
        self.message_user(request, f"To be sent again: {count}.")


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = ["timestamp", "user", "action", "name", "project_name", "channel", "portal"]
    list_filter = ["channel", "shown_in"]
    search_fields = ["user__exact", "action__exact", "name__exact"]
    exclude = ["shown_in"]
