from enum import StrEnum
from typing import Annotated, Any, Self

from django.forms import model_to_dict
from pydantic import AfterValidator, Field, model_validator

from accounts.models import Project
from clusters.models import Cluster
from clusters.resources import DEVICE_VARIABLES, ResourcesSpec
from jcs_common.db.definitions import Definition, DefinitionSpec, all_by_name
from jcs_common.formats.quantities import format_duration, parse_duration
from jcs_common.formats.schema import Duration, FieldError, PositiveDuration, Reference, Schema, Several, keyword
from jobs import budgets, celery_tasks
from jobs.models import Queue, QueueStatus
from jobs.placement.snapshot import DEFAULT_MIN_RUN


def _untyped(quota: ResourcesSpec) -> ResourcesSpec:
    for kind, text in quota.as_text().items():
        if kind in DEVICE_VARIABLES and not text.isdecimal():
            raise FieldError("A quota counts accelerators of all types together. Write a whole number.", kind)
    return quota


Quota = Annotated[ResourcesSpec, AfterValidator(_untyped)]


Hours = Annotated[float, Field(ge=0, le=1e12, allow_inf_nan=False)]


class Period(StrEnum):
    WEEK = "week"
    MONTH = "month"


class BudgetSpec(Schema):
    """Hours as the usage report counts them."""

    gpu_hours: Hours | None = None
    accelerator_hours: Hours | None = Field(None, description="Of all kinds together.")
    cpu_hours: Hours | None = None
    per: Annotated[Period, keyword(Period)] = Period.MONTH

    @model_validator(mode="after")
    def _names_hours(self) -> Self:
        if len(self.model_dump(exclude_none=True)) == 1:
            raise FieldError("A budget names its hours, like {gpu_hours: 2000, per: month}.")
        return self


class QueueSpec(DefinitionSpec):
    status: Annotated[QueueStatus, keyword(QueueStatus)] = Field(
        QueueStatus.OPEN, description="A paused one accepts tasks but starts nothing; a closed one refuses new tasks."
    )
    clusters: Several[Reference] | None = Field(None, description="Those that its jobs may go to. Default: all.")
    projects: Several[Reference] | None = Field(None, description="Those that may submit to it. Default: all.")
    quota: Quota = Field(ResourcesSpec(), description="In use at once, summed over clusters.")
    user_quota: Quota = Field(ResourcesSpec(), description="The same, for each user.")
    weight: float = Field(
        1, gt=0, le=1e6, allow_inf_nan=False, description="Its share of contested clusters, relative to other queues."
    )
    borrow: Quota = Field(ResourcesSpec(), description="How far above its quota its preemptible jobs may go.")
    min_run: Duration = Field(format_duration(DEFAULT_MIN_RUN), description="An attempt is not preempted sooner.")
    budget: BudgetSpec | None = Field(None, description="Once it is spent, nothing more starts.")
    idle_gpu_timeout: PositiveDuration | None = Field(
        None, description="Like 30m. A job is stopped once its GPUs have been unused that long."
    )

    @model_validator(mode="after")
    def _borrows_above_a_quota(self) -> Self:
        for name in self.borrow.as_text():
            if name not in self.quota.as_text():
                detail = f"The queue has no quota of {name} to go above. Give it one; 0 makes all of its use borrowed."
                raise FieldError(detail, "borrow", name)
        return self


def _unless_all(names: list[str] | None, model: type[Cluster | Project]) -> list[str] | None:
    """`all` means no limit, unless something has that name."""
    return None if names == ["all"] and not model.objects.filter(name="all").exists() else names


class QueueDefinition(Definition[Queue, QueueSpec]):
    model = Queue
    spec = QueueSpec
    observed = Definition.observed | {"used", "borrowed", "spent", "queued"}

    def write(self, row: Queue, spec: QueueSpec) -> None:
        spec.clusters, spec.projects = _unless_all(spec.clusters, Cluster), _unless_all(spec.projects, Project)
        # A name that it already lists may have been deleted since, which must not block other edits.
        if spec.clusters != row.clusters:
            all_by_name(Cluster.objects.all(), spec.clusters or [], "clusters")
        if spec.projects != row.projects:
            all_by_name(Project.objects.all(), spec.projects or [], "projects")
        row.status, row.clusters, row.projects = spec.status, spec.clusters, spec.projects
        row.quota, row.user_quota, row.weight = spec.quota.as_text(), spec.user_quota.as_text(), spec.weight
        row.borrow, row.min_run = spec.borrow.as_text(), parse_duration(spec.min_run)
        row.budget = spec.budget and spec.budget.model_dump(mode="json", exclude_none=True)
        row.idle_gpu_timeout = parse_duration(spec.idle_gpu_timeout) if spec.idle_gpu_timeout else None
        row.save()
        budgets.count(row)
        celery_tasks.PLACE.enqueue()

    def describe(self, row: Queue) -> dict[str, Any]:
        idle = format_duration(row.idle_gpu_timeout) if row.idle_gpu_timeout else None
        written = {"status": str(row.status), "min_run": format_duration(row.min_run), "idle_gpu_timeout": idle}
        return model_to_dict(row, list(QueueSpec.model_fields)) | written
