import hashlib
import json
import uuid
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from unfold.widgets import UnfoldAdminTextareaWidget, UnfoldBooleanWidget

from accounts.access import Caller
from accounts.authentication import admin_caller
from console import columns, graph, searching, sweep_page
from console.access import of_project
from console.base import Context, ReadOnlyAdmin, is_refresh
from console.definitions import project_names
from console.links import page_of
from console.members import tallies_of, with_params
from console.operations import Operation
from console.spec_forms import YamlForm
from console.templatetags.console import progress
from console.widgets import as_yaml, choice_field
from inference.operations import cancel_task
from jcs_common.errors import UserError
from jobs.models import Job, Sweep, Task
from jobs.services import explain, rerun, submit
from jobs.services.changes import RerunSpec
from jobs.services.waits import Waits
from jobs.states import FINAL, FINAL_TASK_STATES, UNSUCCESSFUL, Priority, TaskState
from jobs.transitions import requests

CANCEL_WARNING = "What is running gets SIGTERM, and is killed after its grace. What has not started never will."
_EXAMPLE = 'name: hello\ncommand: echo "Hello from $JCS_CLUSTER" | tee "$JCS_OUTPUT/greeting"\nresources: {cpu: 1}\n'
_JOBS_SHOWN = 50
_NAME = columns.name("name")


class PriorityForm(forms.Form):
    priority = choice_field(
        Priority, help_text="It orders the jobs that are not yet placed. Nothing is stopped for it."
    )


class SubmitForm(YamlForm):
    key = forms.UUIDField(widget=forms.HiddenInput, required=False)  # A second click makes no second task.

    def __init__(self, projects: list[str], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["project"] = choice_field(projects, required=False, help_text="Unless the task names one.")
        self.fields[
            "definition"
        ].help_text = "A task file. Its inputs are packages: upload a folder first, with <code>jcs package push</code>."
        self.order_fields(["project"])


class RerunForm(forms.Form):
    changes = forms.CharField(
        widget=UnfoldAdminTextareaWidget({"rows": 4}),
        required=False,
        help_text="One on each line: KEY=VALUE, like params.lr=0.1. A key alone is removed.",
    )
    resume = forms.BooleanField(
        widget=UnfoldBooleanWidget, required=False, help_text="Each job starts from a copy of its checkpoint."
    )
    key = forms.UUIDField(widget=forms.HiddenInput, required=False)  # A second click makes no second task.


def _rerun(task: Task, caller: Caller, changes: str, resume: bool, key: uuid.UUID | None) -> Task:
    lines = (line.strip().partition("=") for line in changes.splitlines() if line.strip())
    values = {name.strip(): value if equals else None for name, equals, value in lines}
    asked = RerunSpec.parse({"set": values, "resume": resume}, settings.JCS_LIMITS)
    digest = hashlib.sha256(asked.model_dump_json().encode()).hexdigest()
    return rerun.rerun(caller, task, asked, f"{key or uuid.uuid4()} {task.pk} {digest}")


def _set_priority(task: Task, caller: Caller, priority: str) -> None:
    requests.set_priority(task, caller.user.username, Priority(priority))


def _has_jobs_to_retry(task: Task) -> bool:
    """Whether a retry would run anything. It leaves out excused jobs."""
    return any(task.counts.get(state, 0) > task.excused.get(state, 0) for state in UNSUCCESSFUL)


def _is_unfinished(task: Task) -> bool:
    return task.state not in FINAL_TASK_STATES


@admin.register(Task)
class TaskAdmin(ReadOnlyAdmin):
    access = of_project()
    list_display = [
        "id",
        _NAME,
        columns.badge("state"),
        "job_states",
        "project",
        "queue",
        "user",
        "priority",
        columns.ago("created_at", "submitted"),
    ]
    list_display_links = ["id", _NAME]
    list_filter = ["state", "project", "queue", "user"]
    list_select_related = ["project", "queue", "user"]
    search_fields = ["name"]
    search_help_text = "Id, name, NAME@latest, labels as KEY=VALUE"
    page_template = "console/task.html"
    operations = [
        Operation(
            "release",
            "Release",
            "play_arrow",
            lambda task, caller: requests.release(task, caller.user.username),
            "Released",
            applies=lambda task: task.state == TaskState.HELD and not task.hold_until,
        ),
        Operation(
            "retry",
            "Retry",
            "replay",
            lambda task, caller: requests.retry(task, caller.user.username),
            "Retried",
            applies=lambda task: _has_jobs_to_retry(task) and not (task.owner or task.hold_until),
        ),
        Operation(
            "rerun",
            "Rerun",
            "restart_alt",
            _rerun,
            "Submitted",
            form=RerunForm,
            initial=lambda task: {"key": uuid.uuid4()},
            applies=lambda task: not (task.owner or task.hold_until),
            makes=True,
        ),
        Operation(
            "priority",
            "Change priority",
            "swap_vert",
            _set_priority,
            "Priority changed",
            form=PriorityForm,
            initial=lambda task: {"priority": task.priority},
            applies=lambda task: _is_unfinished(task) and not task.owner,
        ),
        Operation("cancel", "Cancel", "cancel", cancel_task, "Asked to stop", CANCEL_WARNING, applies=_is_unfinished),
    ]

    @admin.display(description="jobs")
    def job_states(self, task: Task) -> str:
        return progress(task.counts) if task.job_count > 1 else "1"

    def rows(self) -> QuerySet[Task]:
        return Task.objects.defer("document")

    def search(self, request: HttpRequest, rows: QuerySet[Task], term: str) -> QuerySet[Task]:
        return searching.tasks(rows, term)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may_change(request)

    def page_context(self, request: HttpRequest, row: Task) -> Context:
        sweeps = tallies_of(row.sweeps.select_related("output__package").order_by("pk"))
        jobs = row.jobs.select_related("output__package").defer("run_spec", "requirements").order_by("pk")
        boxes = row.job_count - sum(sweep.size - 1 for sweep in sweeps)
        is_drawn = 1 < boxes <= graph.MOST_BOXES
        return {
            "rerun_of": row.rerun_of and self.get_queryset(request).filter(pk=row.rerun_of).first(),
            "graph": graph.graph_of(row, list(jobs.filter(sweep=None)), sweeps) if is_drawn else None,
            "sweeps": [(sweep, tally.counts, page_of(sweep)) for sweep, tally in sweeps.items()][:_JOBS_SHOWN],
            "jobs": list(_with_messages(with_params(list(jobs[:_JOBS_SHOWN])))),
            "document": "" if is_refresh(request) else as_yaml(json.loads(row.document)),
        }

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        initial: Context = {"definition": _EXAMPLE, "key": uuid.uuid4()}
        if "like" in request.GET:
            earlier = self.row_to_show(request, request.GET["like"])
            fields = json.loads(earlier.document)
            initial |= {"definition": as_yaml(fields), "project": earlier.project.name}
        form, plan = (
            SubmitForm(project_names(request), request.POST if request.method == "POST" else None, initial=initial),
            None,
        )
        warnings = []
        if form.is_valid():
            caller = admin_caller(request)
            try:
                with (document := form.document()).locating():
                    names_own = isinstance(document.data, dict) and document.data.get("project")
                    project = None if names_own else form.cleaned_data["project"]
                    if "check" not in request.POST:
                        key = f"{form.cleaned_data['key'] or uuid.uuid4()} {_digest(form)}"
                        return HttpResponseRedirect(page_of(submit.submit(caller, document.data, project, key)))
                    checked = submit.check(caller, document.data, project)
                    plan, warnings = list(islice(explain.dry_run(checked, caller), _JOBS_SHOWN)), checked.warnings
            except UserError as refusal:
                form.refuse(refusal)
        context = {"form": form, "plan": plan, "warnings": warnings, "back": page_of(Task, "changelist")}
        return self.render(request, "console/submit.html", "Submit a task", context)


def _digest(form: SubmitForm) -> str:
    """A hash of the submission. After the browser's Back button, the form's key is old but the task may be new."""
    return hashlib.sha256(f"{form.cleaned_data['project']}/{form.cleaned_data['definition']}".encode()).hexdigest()


def _with_messages(jobs: list[Job]) -> Iterator[tuple[Job, str]]:
    waits = Waits()
    return ((job, waits.of(job)[1]) for job in jobs)


@admin.register(Sweep)
class SweepAdmin(ReadOnlyAdmin):
    access = of_project("task__project")
    list_display = [columns.name("sweep"), "size", "is_complete", "output"]
    list_select_related = ["task", "output__package"]
    page_template = "console/sweep.html"
    operations = [
        Operation(
            "cancel",
            "Cancel",
            "cancel",
            lambda sweep, caller: requests.cancel(sweep.task, caller.user.username, only=sweep),
            "Asked to stop",
            CANCEL_WARNING,
            applies=lambda sweep: sweep.jobs.exclude(state__in=FINAL).exists(),
        )
    ]

    def page_context(self, request: HttpRequest, row: Sweep) -> Context:
        return sweep_page.context_of(row, request.GET)
