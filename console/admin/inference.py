from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from console import columns
from console.access import of_project
from console.base import Context, ReadOnlyAdmin
from console.charts import Chart, chart
from console.definitions import DefinitionAdmin, deleting
from console.operations import Operation
from console.spec_forms import Layout, Style
from console.templatetags.console import number, tone
from inference import operations, revisions
from inference.api.serializers import describe_wait, errors_of, service_url
from inference.definitions import ServiceDefinition, warnings_of
from inference.metrics import CODES, REQUESTS
from inference.models import Instance, Service
from inference.observing import with_attempts
from inference.spec import Scaling
from inference.states import ACTIVE, GONE, InstanceState, Intent
from inference.traffic import Traffic
from jcs_common.db import database
from jcs_common.errors import Invalid
from jcs_common.runtime import metrics
from jcs_common.runtime.broker import BROKER_DOWN
from jobs.services.waits import Waits

_ENDED_SHOWN, _PRESENT_SHOWN = 5, 100


class ScaleForm(forms.Form):
    min = forms.IntegerField(label="Instances", widget=UnfoldAdminIntegerFieldWidget, help_text="The fewest that run.")
    max = forms.IntegerField(
        label="Up to",
        required=False,
        widget=UnfoldAdminIntegerFieldWidget,
        help_text="With more here, their number follows the load. Leave it empty for a fixed number.",
    )

    def clean(self) -> dict[str, Any] | None:
        if self.errors:
            return None
        least, most = self.cleaned_data["min"], self.cleaned_data["max"]
        try:
            return {
                "scaling": Scaling.parse({"min": least, "max": least if most is None else most}, settings.JCS_LIMITS)
            }
        except Invalid as refusal:
            self.add_error(refusal.problems[0].attr, refusal.problems[0].detail)
            return None


def _bounds(service: Service) -> dict[str, Any]:
    asked = service.policy["instances"]
    return {"min": asked["min"], "max": None if asked["max"] == asked["min"] else asked["max"]}


def _may_run(service: Service) -> bool:
    return not service.is_stopped and service.policy["instances"]["max"] > 0


class RollBackForm(forms.Form):
    expected = forms.IntegerField(widget=forms.HiddenInput, required=False)


def _describe_roll_back(service: Service) -> list[str]:
    if not (last := revisions.to_roll_back_to(service)):
        return []
    inputs = ", ".join(last.template.get("inputs", {}).values())
    reads = f", which reads {inputs}" if inputs else ""
    made = f"revision {last.number} of {last.created_at:%Y-%m-%d %H:%M} UTC"
    return [f"{service} goes from revision {service.target.number} back to {made}{reads}."]


@admin.register(Service)
class ServiceAdmin(DefinitionAdmin):
    access = of_project()
    kind_for = ServiceDefinition
    example = (
        'name: files\nproject: default\ncommand: python3 -m http.server --bind "$JCS_HOST" "$PORT"\ninstances: 1\n'
    )
    layout = Layout(
        sections={
            "": [
                "name",
                "project",
                "command",
                "instances",
                "resources",
                "inputs",
                "image",
                "clusters",
                "health",
                "model",
            ]
        },
        styles=dict.fromkeys(["command", "setup"], Style.TEXT),
        examples={
            "command": 'python3 -m http.server --bind "$JCS_HOST" "$PORT"',
            "instances": "1",
            "resources": "cpu: 4\ngpu: 1",
            "inputs": "model: PACKAGE",
            "clusters": "all",
            "health": "/health",
        },
    )
    list_display = ["name", "project", columns.badge("state"), "wanted", columns.brief("message")]
    list_filter = ["state", "project"]
    page_template = "console/service.html"
    operations = [
        Operation("scale", "Scale", "open_in_full", operations.scale, "Scaled", form=ScaleForm, initial=_bounds),
        Operation("start", "Start", "play_arrow", operations.start, "Started", applies=lambda row: row.is_stopped),
        Operation(
            "restart",
            "Restart",
            "restart_alt",
            operations.restart,
            "Restarting",
            applies=_may_run,
        ),
        Operation(
            "roll_back",
            "Roll back",
            "undo",
            operations.roll_back,
            "Rolling back",
            "Its instances are replaced one by one, as in an update.",
            form=RollBackForm,
            about_one_row=True,
            initial=lambda row: {"expected": (last := revisions.to_roll_back_to(row)) and last.number},
            applies=revisions.to_roll_back_to,
            consequences=_describe_roll_back,
        ),
        Operation(
            "stop",
            "Stop",
            "stop",
            operations.stop,
            "Stopped",
            "Its instances finish their requests and end. New requests get 503 until it is started.",
            applies=_may_run,
        ),
        deleting(ServiceDefinition, "Its instances finish their requests and end. Its definition is lost."),
    ]

    def rows(self) -> QuerySet[Service]:
        return Service.objects.filter(deleted_at=None).select_related("project", "revision")

    def page_context(self, request: HttpRequest, row: Service) -> Context:
        traffic, waits = Traffic.read(database.now()), Waits()
        present = list(with_attempts(row.instances.exclude(state__in=GONE)))
        ended = with_attempts(row.instances.filter(state__in=GONE)).order_by("-pk")[:_ENDED_SHOWN]
        shown = [*present[:_PRESENT_SHOWN], *ended]
        return super().page_context(request, row) | {
            "may_run": _may_run(row),
            "url": service_url(request, row),
            "ready": sum(each.state == InstanceState.READY for each in present),
            "load": traffic.load_of(row.pk).in_flight,
            "instances": [
                (each, traffic.in_flight(each), describe_wait(each, waits), each.state in ACTIVE) for each in shown
            ],
            "errors": list(errors_of(row, present, waits)),
            "warnings": warnings_of(row),
            "requests": _requests_chart(row),
        }


def _requests_chart(service: Service) -> Chart | None:
    with suppress(*BROKER_DOWN):
        counts = metrics.recent(REQUESTS, [(service.project.name, service.name, code) for code in CODES])
        by_minute = {datetime.fromtimestamp(second, UTC): row for second, row in counts.items()}
        return chart({code: tone(code) for code in CODES}, by_minute, number)
    return None


def _asking(name: str, label: str, icon: str, intent: Intent, done: str, warning: str = "") -> Operation:
    act = partial(operations.change_instance, intent=intent)
    return Operation(name, label, icon, act, done, warning, applies=lambda instance: instance.state not in GONE)


@admin.register(Instance)
class InstanceAdmin(ReadOnlyAdmin):
    access = of_project("service__project")
    list_display = ["__str__", columns.badge("state"), "job__cluster", "revision", "job", columns.brief("message")]
    list_filter = ["state"]
    list_select_related = ["service", "revision__service", "job__task"]
    search_fields = ["service__name"]
    operations = [
        _asking("start", "Start", "play_arrow", Intent.RUN, "Starting"),
        _asking(
            "restart",
            "Restart",
            "restart_alt",
            Intent.RESTART,
            "Restarting",
            "It drains, and a new one takes its place.",
        ),
        _asking("stop", "Stop", "stop", Intent.STOP, "Stopping", "It drains, and is not replaced until it is started."),
        _asking(
            "end", "Delete", "delete", Intent.END, "Draining", "It drains. If the service needs it, a new one starts."
        ),
    ]
