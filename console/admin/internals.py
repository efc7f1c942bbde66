"""Rows that an operator seldom needs. They are here so that nothing is hidden."""

from django.contrib import admin
from django.db.models import Model

from accounts.models import LoginRequest, Membership, RetiredSecret, SiteLink
from console.base import ReadOnlyAdmin
from experiments.models import JobMetrics, NoticeCursor, Series
from inference.models import Checkup, Gateway, Revision
from jobs.models import (
    AttemptLog,
    BacklogWait,
    Checkpoint,
    CheckpointFolder,
    Dependency,
    Installation,
    JobInput,
    Label,
    Meter,
    PastUsage,
    Sample,
)
from portal.models import Handover
from storage.models import Blob, Environment, ProjectStore, Tree, Upload


def _list(model: type[Model], columns: str, related: str = "", hidden: str = "") -> None:
    options = {"list_display": columns.split(), "list_select_related": related.split(), "exclude": hidden.split()}
    admin.site.register(model, ReadOnlyAdmin, **options)


_list(Membership, "user project role group", "user project")
_list(LoginRequest, "name address confirmed_by expires_at", "confirmed_by", hidden="code digest")
_list(RetiredSecret, "name project retired_at", "project")
_list(SiteLink, "site user project expires_at", "user project")
_list(Revision, "__str__ model created_at ready_at", "service")
_list(Checkup, "attempt passed_at failures message checked_at", "attempt__job__task")
_list(Gateway, "name reported_at missed")
_list(AttemptLog, "attempt rank size store", "attempt__job__task store")
_list(Dependency, "job needs needs_sweep", "job__task needs__task needs_sweep__task")
_list(JobInput, "job name cluster version source", "job__task version__package source__task")
_list(Checkpoint, "job attempt size saved_at", "job__task")
_list(CheckpointFolder, "attempt state failures message", "attempt__job__task")
_list(Label, "task digest", "task")
_list(BacklogWait, "scheduling_key reason message")
_list(PastUsage, "project user queue cluster_name started_at finished_at", "project")
_list(Meter, "attempt asked_at cpu_seconds peak_memory idle_seconds", "attempt__job__task")
_list(Sample, "attempt at cpus memory gpu_utilisation", "attempt__job__task")
_list(JobMetrics, "job skipped_lines is_thinned due_at", "job__task")
_list(Series, "job name width", "job__task", hidden="points")
_list(Installation, "key set_up_at job_loop_at")
_list(NoticeCursor, "__str__")
_list(Handover, "task cluster", "task")
_list(ProjectStore, "project store", "project store")
_list(Tree, "__str__ project store size file_count", "project store cluster", hidden="blobs")
_list(Environment, "source project digest", "project")
_list(Blob, "__str__ store size is_garbage", "store")
_list(Upload, "id project store used_at", "project store", hidden="blobs")
