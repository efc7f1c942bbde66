from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from accounts.access import Caller
from accounts.authentication import admin_caller
from inference import operations
from inference.definitions import ServiceDefinition
from inference.models import Checkup, Gateway, Instance, Revision, Service
from inference.states import Intent
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin, ReadOnlyInline


class InstanceInline(ReadOnlyInline):
    model = Instance
    fields = ["link", "state", "revision", "job", "message"]
    ordering = ["-pk"]


@admin.register(Service)
class ServiceAdmin(DefinitionAdmin):
    kind = ServiceDefinition()
    example = (
        'name: files\nproject: default\ncommand: python3 -m http.server --bind "$JCS_HOST" "$PORT"\ninstances: 1\n'
    )
    list_display = ["name", "project", "state", "wanted", "message"]
    list_filter = ["state", "project"]
    readonly_fields = ["state", "message", "wanted", "user", "revision", "stable"]
    inlines = [InstanceInline]
    actions = ["stop", "start", "restart", "roll_back"]

    def kind_for(self, request: HttpRequest) -> ServiceDefinition:
        return ServiceDefinition(admin_caller(request))

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).filter(deleted_at=None).select_related("project")

    def get_inlines(self, request: HttpRequest, obj: Any) -> Any:
        return self.inlines if obj else []

    def _each(
        self, request: HttpRequest, rows: QuerySet[Service], act: Callable[[Service, Caller], None], done: str
    ) -> None:
        self.act_on_each(request, rows, lambda service: act(service, admin_caller(request)), done)

    @admin.action(description="Stop", permissions=["operate"])
    def stop(self, request: HttpRequest, rows: QuerySet[Service]) -> None:
        self._each(request, rows, operations.stop, "Stopped")

    @admin.action(description="Start", permissions=["operate"])
    def start(self, request: HttpRequest, rows: QuerySet[Service]) -> None:
        self._each(request, rows, operations.start, "Started")

    @admin.action(description="Restart", permissions=["operate"])
    def restart(self, request: HttpRequest, rows: QuerySet[Service]) -> None:
        self._each(request, rows, operations.restart, "Restarting")

    @admin.action(description="Roll back", permissions=["operate"])
    def roll_back(self, request: HttpRequest, rows: QuerySet[Service]) -> None:
        self._each(request, rows, operations.roll_back, "Rolling back")


@admin.register(Instance)
class InstanceAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "state", "job__cluster", "revision", "job", "message"]
    list_filter = ["state"]
    list_select_related = ["service", "revision__service", "job__task"]
    search_fields = ["service__name"]
    actions = ["stop", "start", "restart", "end"]

    def _each(self, request: HttpRequest, rows: QuerySet[Instance], intent: Intent, done: str) -> None:
        self.act_on_each(
            request, rows, lambda each: operations.change_instance(each, admin_caller(request), intent), done
        )

    @admin.action(description="Stop", permissions=["operate"])
    def stop(self, request: HttpRequest, rows: QuerySet[Instance]) -> None:
        self._each(request, rows, Intent.STOP, "Stopping")

    @admin.action(description="Start", permissions=["operate"])
    def start(self, request: HttpRequest, rows: QuerySet[Instance]) -> None:
        self._each(request, rows, Intent.RUN, "Starting")

    @admin.action(description="Restart", permissions=["operate"])
    def restart(self, request: HttpRequest, rows: QuerySet[Instance]) -> None:
        self._each(request, rows, Intent.RESTART, "Restarting")

    @admin.action(description="Drain and delete", permissions=["operate"])
    def end(self, request: HttpRequest, rows: QuerySet[Instance]) -> None:
        self._each(request, rows, Intent.END, "Draining")


@admin.register(Revision)
class RevisionAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "model", "created_at", "ready_at"]
    list_select_related = ["service"]


@admin.register(Checkup)
class CheckupAdmin(ReadOnlyAdmin):
    list_display = ["attempt", "passed_at", "failures", "message", "checked_at"]
    list_select_related = ["attempt__job__task"]


@admin.register(Gateway)
class GatewayAdmin(ReadOnlyAdmin):
    list_display = ["name", "reported_at", "missed"]
