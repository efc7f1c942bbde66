from typing import Annotated, Any

from pydantic import Field

from accounts.models import Project
from clusters.models import Cluster
from jcs_common.definitions import Definition, DefinitionSpec, all_by_name
from jcs_common.schema import Reference, Several, keyword
from jobs import nudges
from jobs.models import Queue, QueueStatus


class QueueSpec(DefinitionSpec):
    reserved = frozenset({"quota", "user_quota", "weight"})

    status: Annotated[QueueStatus, keyword(QueueStatus)] = QueueStatus.OPEN
    clusters: Several[Reference] | None = Field(None, description="Default: all.")
    projects: Several[Reference] | None = Field(None, description="Default: all.")


class QueueDefinition(Definition[Queue, QueueSpec]):
    model = Queue
    spec = QueueSpec

    def write(self, row: Queue, spec: QueueSpec) -> None:
        # A name that it already lists may have been deleted since, which must not block other edits.
        if spec.clusters != row.clusters:
            all_by_name(Cluster.objects.all(), spec.clusters or [], "clusters")
        if spec.projects != row.projects:
            all_by_name(Project.objects.all(), spec.projects or [], "projects")
        row.status, row.clusters, row.projects = spec.status, spec.clusters, spec.projects
        row.save()
        nudges.PLACE.nudge()

    def describe(self, row: Queue) -> dict[str, Any]:
        return {
            "name": row.name,
            "status": str(row.status),
            "clusters": row.clusters,
            "projects": row.projects,
        }
