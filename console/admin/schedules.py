from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from console import columns
from console.access import of_project
from console.base import Context, ReadOnlyAdmin
from console.definitions import DefinitionAdmin, deleting
from console.links import page_of
from console.operations import Operation
from console.spec_forms import Layout
from console.templatetags.console import badge
from experiments.api.schedules import preloaded
from experiments.models import Notice, RunOutcome, Schedule, ScheduleStatus
from experiments.notices import mail
from experiments.schedules import runs, tasks
from experiments.schedules.definitions import ScheduleDefinition
from jcs_common.db.indexes import POSITION
from jobs.models import Task
from jobs.models.task import labelled

_TASKS_SHOWN = 10


@admin.register(Schedule)
class ScheduleAdmin(DefinitionAdmin):
    access = of_project()
    kind_for = ScheduleDefinition
    example = 'name: nightly\nproject: default\ncron: "0 2 * * *"\ntimezone: UTC\ntask:\n  command: echo hello\n'
    layout = Layout(
        examples={"cron": "0 2 * * *", "task": "command: python eval.py\ninputs:\n  model: PACKAGE"},
    )
    list_display = [
        "name",
        "project",
        "cron",
        "timezone",
        "user",
        columns.badge("status"),
        columns.ago("due_at", "next run"),
        columns.ago("last_run_at", "last run"),
        "result",
        columns.brief("message"),
    ]
    list_filter = ["status", "project"]
    page_template = "console/schedule.html"
    operations = [
        Operation("run", "Run now", "play_circle", runs.run_now, "Submitted", makes=True),
        Operation(
            "resume",
            "Resume",
            "play_arrow",
            lambda row, caller: ScheduleDefinition(caller).set_status(row, ScheduleStatus.ACTIVE),
            "Now active, and yours",
            applies=lambda row: row.status == ScheduleStatus.PAUSED or runs.why_owner_cannot(row),
        ),
        Operation(
            "pause",
            "Pause",
            "pause",
            lambda row, caller: ScheduleDefinition(caller).set_status(row, ScheduleStatus.PAUSED),
            "Now paused",
            applies=lambda row: row.status == ScheduleStatus.ACTIVE,
        ),
        deleting(ScheduleDefinition, "Its definition is lost. The tasks that it has submitted stay."),
    ]

    def rows(self) -> QuerySet[Schedule]:
        return preloaded()

    def result(self, schedule: Schedule) -> str:
        task = schedule.last_task
        return badge(task.state if task and schedule.last_outcome == RunOutcome.SUBMITTED else schedule.last_outcome)

    def stored(self, request: HttpRequest, row: Schedule) -> dict[str, Any]:
        return {name: value for name, value in super().stored(request, row).items() if name != "user"}

    def page_context(self, request: HttpRequest, row: Schedule) -> Context:
        own = labelled(row.project.tasks.defer("document"), tasks.LABEL, row.name)
        query = urlencode({"q": f"{tasks.LABEL}={row.name}", "project__id__exact": row.project_id})
        return super().page_context(request, row) | {
            "tasks": own.select_related("user").order_by(f"-{POSITION}")[:_TASKS_SHOWN],
            "all_tasks": f"{page_of(Task, 'changelist')}?{query}",
        }


@admin.register(Notice)
class NoticeAdmin(ReadOnlyAdmin):
    list_display = [
        "id",
        "user",
        "event",
        columns.badge("state"),
        columns.ago("due_at", "due"),
        columns.brief("message"),
    ]
    list_filter = ["state"]
    list_select_related = ["user", "event"]
    operations = [
        Operation("redeliver", "Send again", "send", lambda notice, _: mail.send_again(notice), "To be sent again")
    ]
