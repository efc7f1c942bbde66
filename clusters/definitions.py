import os
import posixpath
import re
from typing import Any

from django.conf import settings

from accounts.models import Project
from clusters import connections, credentials, health
from clusters.drivers.base import Driver
from clusters.drivers.registry import drivers
from clusters.models import Cluster, Health
from clusters.occupancy import occupancy_of
from clusters.spec import ClusterSpec
from jcs_common.db.database import after_commit
from jcs_common.db.definitions import Definition, all_by_name
from jcs_common.errors import Conflict, Invalid, unknown
from jcs_common.formats.quantities import format_duration, format_size, parse_duration, parse_size
from jcs_common.formats.schema import given

# The local driver's default workdir is set here, because drivers know neither the home nor the cluster's name.
_LOCAL = "local"
_AS_WRITTEN = (
    "driver",
    "allow_options",
    "accelerator_names",
    "max_pending",
    "direct_transfers",
    "direct_instances",
    "shell",
    "setup",
    "region",
    "storage_type",
    "external_id",
)
_OPTIONAL_TEXT = ("build_on", "index_url", "conda_channel")
# JCS would lose track of a cluster's running jobs if one of these fields changed.
_PLACE = frozenset({"driver", "machine", "workdir"})
_OBSERVED = frozenset({"health", "message", "warnings", "probed_at", "nodes", "total", "used", "jobs", "orphans"})
_AFFECT_INVENTORY = _PLACE | {"ssh", "options", "capacity", "node_groups", "accelerator_names"}


class ClusterDefinition(Definition[Cluster, ClusterSpec]):
    model = Cluster
    spec = ClusterSpec
    observed = Definition.observed | _OBSERVED

    def write(self, row: Cluster, spec: ClusterSpec) -> None:
        before = self.describe(row) if row.pk else {}
        driver = drivers()[spec.driver]
        old_place = driver.place(row.options)
        _copy_fields(row, spec, driver)
        _settle_place(row, spec, driver, was=before.get("driver"))
        _check(row, driver)

        after = self.describe(row)
        changed = {name for name, value in after.items() if before.get(name) != value}
        if spec.ssh and "ssh" in changed:  # Only on a change, so that a stored contradiction blocks no other edit.
            spec.ssh.refuse_contradictions(has_pool=bool(row.options.get("hosts")))
        place = driver.place(row.options)
        moved = [*(changed & _PLACE), *(name for name in place if place[name] != old_place[name])]
        if row.pk and moved:
            self.check_unused(row, f"change its {min(moved)}")
            row.unreachable_since, row.orphans = None, []
        if changed & _AFFECT_INVENTORY:
            row.health, row.message, row.inventory = Health.UNKNOWN, "", None
            row.probe_warnings = None
        if changed & (_AFFECT_INVENTORY | {"default_resources", "max_time_limit"}):
            row.review_warnings = None
        if "poll_every" in changed:
            row.poll_due_at = None
        if changed:
            row.revision, row.retry_at = row.revision + 1, None
            row.save()
            after_commit(connections.close_stale)
        if row.health != Health.HEALTHY or row.review_warnings is None:
            after_commit(health.check_if_possible, row)

    def describe(self, row: Cluster) -> dict[str, Any]:
        return {
            "name": row.name,
            "driver": row.driver,
            "status": str(row.status),
            "projects": row.projects,
            "machine": row.machine or None,
            "workdir": row.workdir or None,
            "ssh": row.ssh or None,
            "options": row.options,
            "capacity": row.capacity,
            "node_groups": row.node_groups,
            "default_resources": row.default_resources,
            "max_time_limit": format_duration(row.max_time_limit) if row.max_time_limit else None,
            "move_after": format_duration(row.move_after),
            "poll_every": format_duration(row.poll_every) if row.poll_every else None,
            "cache_size": None if row.cache_size is None else format_size(row.cache_size),
            "bootstrap": {"script": row.bootstrap} if row.bootstrap else "direct",
            **{name: getattr(row, name) for name in _AS_WRITTEN},
            **{name: str(getattr(row, name)) or None for name in _OPTIONAL_TEXT},
        }

    def check_unused(self, row: Cluster, action: str = "be deleted") -> None:
        if count := occupancy_of(row.pk).unfinished:
            detail = f"The cluster {row.name!r} cannot {action}: it has {count} unfinished job(s). Drain it first."
            raise Conflict(detail, code="in_use")

    def delete(self, row: Cluster) -> None:
        super().delete(row)
        after_commit(connections.close_stale)


def _copy_fields(row: Cluster, spec: ClusterSpec, driver: type[Driver]) -> None:
    for name in _AS_WRITTEN:
        setattr(row, name, getattr(spec, name))
    for name in _OPTIONAL_TEXT:
        setattr(row, name, getattr(spec, name) or "")
    row.status = spec.status
    # Leaving the list out must never open a cluster.
    if "projects" in spec.model_fields_set and spec.projects != row.projects:
        all_by_name(Project.objects.all(), spec.projects or [], "projects")
        row.projects = spec.projects
    row.ssh = dict(given(spec.ssh)) if spec.ssh else {}
    row.options = dict(given(driver.options_schema.parse(spec.options, settings.JCS_LIMITS, at="options")))
    row.credentials = credentials.hide(row.ssh, row.options, driver.secret_options, row.credentials)
    row.capacity = spec.capacity.as_text()
    row.node_groups = [{"resources": g.resources.as_text(), "max_nodes": g.max_nodes} for g in spec.node_groups]
    row.default_resources = spec.default_resources.as_text()
    row.max_time_limit = parse_duration(spec.max_time_limit) if spec.max_time_limit else None
    row.poll_every = parse_duration(spec.poll_every) if spec.poll_every else None
    row.move_after = parse_duration(spec.move_after)
    row.cache_size = parse_size(spec.cache_size) if spec.cache_size else None
    row.bootstrap = spec.bootstrap.script if spec.bootstrap else ""


def _settle_place(row: Cluster, spec: ClusterSpec, driver: type[Driver], was: str | None) -> None:
    # A local cluster keeps its workdir when an edit leaves the field out.
    row.workdir = spec.workdir or (row.workdir if was == spec.driver == _LOCAL else "")
    is_bound = driver.abilities(row.config()).needs_this_machine
    if spec.machine and not is_bound:
        raise Invalid("This cluster is reached over the network, so it belongs to no machine.", attr="machine")
    row.machine = (spec.machine or row.machine or settings.JCS_MACHINE) if is_bound else ""
    on_this_machine = row.machine == settings.JCS_MACHINE
    if not row.workdir and spec.driver == _LOCAL and on_this_machine:
        # 60 characters fit in a file name's 255 bytes, in any alphabet.
        row.workdir = str(settings.JCS_HOME / "workdirs" / row.name[:60])
    row.workdir = row.workdir or driver.default_workdir(row.config())
    if not row.workdir:
        if driver.needs_workdir:
            raise Invalid("Give a folder that every node sees.", code="required", attr="workdir")
        return
    row.workdir = posixpath.normpath(os.path.expanduser(row.workdir) if on_this_machine else row.workdir)
    if not row.workdir.startswith("/") or not row.workdir.strip("/") or re.search(r"[\x00-\x1f\x7f]", row.workdir):
        raise Invalid("A workdir must be the absolute path of a folder, such as /scratch/jcs.", attr="workdir")
    sharing = Cluster.objects.exclude(pk=row.pk).filter(driver=_LOCAL, machine=row.machine, workdir=row.workdir)
    if spec.driver == _LOCAL and (other := sharing.first()):
        raise Invalid(f"The cluster {other.name!r} already uses this workdir.", attr="workdir")


def _check(row: Cluster, driver: type[Driver]) -> None:
    if row.ssh and not driver.takes_ssh:
        raise Invalid(f"A {row.driver} cluster is not reached over SSH.", attr="ssh")
    if row.node_groups and not driver.abilities(row.config()).picks_nodes:
        raise Invalid(f"Nothing adds nodes to a {row.driver} cluster.", attr="node_groups")
    for index, name in enumerate(row.allow_options):
        if name not in driver.job_options:
            raise Invalid(unknown("option for jobs", name, driver.job_options), attr=f"allow_options.{index}")
    if row.external_id and (twin := Cluster.objects.exclude(pk=row.pk).filter(external_id=row.external_id).first()):
        raise Invalid(f"The cluster {twin.name!r} already has this id.", attr="external_id")
    driver.check_config(row.config())
