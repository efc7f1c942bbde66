import os
import posixpath
import shlex
from functools import partial
from typing import Annotated, Any

from django.conf import settings
from django.db import transaction
from pydantic import Field, field_validator

from clusters import health
from clusters.drivers.registry import RESERVED, drivers
from clusters.models import Cluster, ClusterStatus, Health
from clusters.occupancy import occupancy_of
from clusters.resources import DEVICE_VARIABLES, Accelerators, ResourcesSpec
from jcs_common.definitions import Definition, DefinitionSpec
from jcs_common.errors import Conflict, Invalid, unknown
from jcs_common.quantities import format_duration, parse_duration
from jcs_common.schema import FieldError, Name, PositiveDuration, given, keyword


class ClusterSpec(DefinitionSpec):
    reserved = frozenset(
        {
            "ssh",
            "allow_options",
            "node_groups",
            "accelerator_names",
            "region",
            "storage_type",
            "external_id",
            "bootstrap",
        }
    )

    driver: str
    status: Annotated[ClusterStatus, keyword(ClusterStatus)] = ClusterStatus.ONLINE
    machine: Name | None = Field(None, description="For a local cluster. Default: the one that takes this request.")
    workdir: str | None = Field(None, description="Default for a local cluster: a folder in the home.")
    options: dict[str, Any] = {}
    capacity: ResourcesSpec = Field(ResourcesSpec(), description="Of each node; what is left out is discovered.")
    default_resources: ResourcesSpec = ResourcesSpec()
    max_time_limit: PositiveDuration | None = Field(None, description="Also the default time limit there.")
    shell: str = Field("", description="Runs setup and command. Default: bash, or sh where there is none.")
    setup: str = Field("", description="Lines run before each job.")

    @field_validator("driver")
    @classmethod
    def _installed(cls, name: str) -> str:
        name = name.strip().lower()
        if name in drivers():
            return name
        if name in RESERVED:
            raise FieldError(f"The driver {name!r} is not supported by this version of JCS.", code="not_supported")
        raise FieldError(unknown("driver", name, drivers()))

    @field_validator("capacity")
    @classmethod
    def _one_type_each(cls, capacity: ResourcesSpec) -> ResourcesSpec:
        for kind, text in capacity.as_text().items():
            if kind in DEVICE_VARIABLES and len(Accelerators.parse(text).types) > 1:
                raise FieldError("A capacity names one type, like A100:4.", kind)
        return capacity

    @field_validator("shell")
    @classmethod
    def _splits(cls, shell: str) -> str:
        return shlex.join(shlex.split(shell))


class ClusterDefinition(Definition[Cluster, ClusterSpec]):
    model = Cluster
    spec = ClusterSpec
    observed = Definition.observed | {
        "health",
        "message",
        "probed_at",
        "nodes",
        "total",
        "used",
        "jobs",
        "orphans",
    }

    def write(self, row: Cluster, spec: ClusterSpec) -> None:
        before = self.describe(row) if row.pk else {}
        driver = drivers()[spec.driver]
        if spec.machine and not driver.bound_to_machine:
            raise Invalid(f"A {spec.driver} cluster does not belong to a machine.", attr="machine")
        row.driver, row.status, row.shell, row.setup = spec.driver, spec.status, spec.shell, spec.setup
        row.machine = (spec.machine or row.machine or settings.JCS_MACHINE) if driver.bound_to_machine else ""
        row.workdir = _workdir(row, spec.workdir)
        row.options = given(driver.options_schema.parse(spec.options, settings.JCS_LIMITS, at="options"))
        row.capacity = spec.capacity.as_text()
        row.default_resources = spec.default_resources.as_text()
        row.max_time_limit = parse_duration(spec.max_time_limit) if spec.max_time_limit else None
        driver.check_config(row.config())

        changed = {name for name, value in self.describe(row).items() if before.get(name) != value}
        if row.pk and (moved := changed & {"driver", "machine", "workdir"}):
            self.check_unused(row, f"change its {min(moved)}")
            row.unreachable_since, row.orphans = None, []
        if changed & {"driver", "machine", "workdir", "options", "capacity"}:
            row.health, row.message, row.inventory = Health.UNKNOWN, "", None
        if changed:
            row.revision, row.retry_at = row.revision + 1, None
            row.save()
        if row.health != Health.HEALTHY:
            transaction.on_commit(partial(health.probe_if_possible, row), robust=True)

    def describe(self, row: Cluster) -> dict[str, Any]:
        return {
            "name": row.name,
            "driver": row.driver,
            "status": str(row.status),
            "machine": row.machine or None,
            "workdir": row.workdir,
            "options": row.options,
            "capacity": row.capacity,
            "default_resources": row.default_resources,
            "max_time_limit": format_duration(row.max_time_limit) if row.max_time_limit else None,
            "shell": row.shell,
            "setup": row.setup,
        }

    def check_unused(self, row: Cluster, action: str = "be deleted") -> None:
        if count := occupancy_of(row.pk).unfinished:
            detail = f"The cluster {row.name!r} cannot {action}: it has {count} unfinished job(s). Drain it first."
            raise Conflict(detail, code="in_use")


def _workdir(row: Cluster, wanted: str | None) -> str:
    on_this_machine = row.machine == settings.JCS_MACHINE
    if wanted is None:
        if not (row.workdir or on_this_machine):
            raise Invalid("This field is required.", code="required", attr="workdir")
        # 60 characters fit in a file name in any script.
        wanted = row.workdir or str(settings.JCS_HOME / "workdirs" / row.name[:60])
    path = posixpath.normpath(os.path.expanduser(wanted) if on_this_machine else wanted)
    if not path.startswith("/") or not path.strip("/") or not path.isprintable():
        raise Invalid("A workdir must be the absolute path of a folder, such as /scratch/jcs.", attr="workdir")
    sharing = Cluster.objects.exclude(pk=row.pk).filter(machine=row.machine, workdir=path).first()
    if row.machine and sharing:
        raise Invalid(f"The cluster {sharing.name!r} already uses this workdir.", attr="workdir")
    return path
