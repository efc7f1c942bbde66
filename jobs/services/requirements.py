"""What a job needs of a cluster, with every name in it checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from django.conf import settings

from accounts.models import Project
from clusters.models import Cluster, Flavour, Image
from clusters.resources import DEVICE_VARIABLES
from jcs_common.errors import Invalid, unknown
from jcs_common.formats.quantities import parse_duration
from jobs.placement.snapshot import QueueView, Requirements, Snapshot
from jobs.placement.strategies import why_never
from jobs.spec.graph import NamedJob
from jobs.spec.schema import ClusterOverrides, PerCluster, RunFields

# A flavour for one cluster replaces the job's resources there, rather than adding to them.
_NOTHING = {"memory": "0B", **dict.fromkeys(DEVICE_VARIABLES, "0")}


@dataclass
class Catalogue:
    """Each list is read once for a task, and only if a job names something in it."""

    project: Project
    clusters: Mapping[str, Cluster]

    @cached_property
    def flavours(self) -> dict[str, dict[str, str]]:
        return dict(Flavour.objects.values_list("name", "resources"))

    @cached_property
    def images(self) -> set[str]:
        return set(Image.objects.values_list("name", flat=True))

    @cached_property
    def secrets(self) -> set[str]:
        return set(self.project.secrets.values_list("name", flat=True))


def requirements_of(job: NamedJob, catalogue: Catalogue) -> Requirements:
    fields, prefix = job.fields, job.prefix
    for index, name in enumerate(fields.clusters or []):
        _require("cluster", name, catalogue.clusters, f"{prefix}clusters.{index}")
    for index, name in enumerate(fields.secrets):
        _require("secret", name, catalogue.secrets, f"{prefix}secrets.{index}")
    resources, images = _resources(fields, catalogue, prefix), {"": _image(fields, catalogue, prefix)}
    per_cluster, pools = {}, {}
    for name, overrides in fields.per_cluster.items():
        place = f"{prefix}per_cluster.{name}"
        _require("cluster", name, catalogue.clusters, place)
        if fields.clusters and name not in fields.clusters:
            raise Invalid(f"{name!r} is not among this job's clusters.", attr=place)
        cleared = _NOTHING if overrides.flavour or overrides.resources.flavour else {}
        per_cluster[name] = cleared | _resources(overrides, catalogue, f"{place}.")
        images[name] = _image(overrides, catalogue, f"{place}.")
        pools[name] = _pools(overrides, catalogue.clusters[name], f"{place}.options")
    limit = parse_duration(fields.time_limit) if fields.time_limit else 0
    returns_data = [""] if fields.output or fields.output_paths or fields.checkpoint or job.feeds_another else []
    with_paths = [name for name, each in fields.per_cluster.items() if each.paths]
    return Requirements(
        resources=resources,
        per_cluster={name: each for name, each in per_cluster.items() if each},
        clusters=fields.clusters and sorted(fields.clusters),
        time_limit=limit or None,
        too_long_for=sorted(c.name for c in catalogue.clusters.values() if limit > (c.max_time_limit or limit)),
        strategy=fields.strategy,
        nodes=fields.nodes,
        images={name: each for name, each in images.items() if each},
        moves_data=sorted({*returns_data, *with_paths, *(source.cluster for source in job.inputs())}),
        pools={name: each for name, each in pools.items() if each},
        references=references_of(fields),
        has_secrets=bool(fields.secrets),
        project=catalogue.project.name,
        preemptible=fields.preemptible,
    )


def references_of(fields: RunFields) -> dict[str, str]:
    return {name: each.image_reference for name, each in fields.per_cluster.items() if each.image_reference}


def _require(noun: str, name: str, valid: Collection[str], attr: str) -> None:
    if name not in valid:
        raise Invalid(unknown(noun, name, valid), code=f"unknown_{noun}", attr=attr)


def _resources(fields: PerCluster, catalogue: Catalogue, prefix: str) -> dict[str, str]:
    if fields.flavour and fields.resources.flavour:
        raise Invalid("The flavour is also given under resources.", attr=f"{prefix}flavour")
    if not (name := fields.flavour or fields.resources.flavour):
        return fields.resources.as_text()
    _require("flavour", name, catalogue.flavours, f"{prefix}{'' if fields.flavour else 'resources.'}flavour")
    return catalogue.flavours[name] | fields.resources.as_text()


def _image(fields: PerCluster, catalogue: Catalogue, prefix: str) -> str:
    if fields.image:
        _require("image", fields.image, catalogue.images, f"{prefix}image")
    return fields.image or ""


def _pools(overrides: ClusterOverrides, cluster: Cluster, attr: str) -> Sequence[str]:
    for name in overrides.options:
        if name not in cluster.allow_options:
            detail = f"{cluster} lets jobs set {', '.join(cluster.allow_options) or 'no options'}."
            raise Invalid(detail, code="option_not_allowed", attr=f"{attr}.{name[:200]}")
    if not overrides.options or not (driver := cluster.driver_class):
        return ()
    driver.options_schema.parse(overrides.options, settings.JCS_LIMITS, at=attr)
    return driver.pools(overrides.options)


def field_to_blame(job: NamedJob, requirements: Requirements, queue: QueueView, snapshot: Snapshot) -> str:
    """For a job that can never fit: the field without which it could."""
    allowed = [each.name for each in snapshot.clusters if queue.clusters is None or each.name in queue.clusters]
    if not allowed and queue.clusters is not None:
        return "queue"
    is_open = {c.name for c in snapshot.clusters if c.projects is None or requirements.project in c.projects}
    data_field = "inputs" if any(job.inputs()) else "output_paths" if job.fields.output_paths else "output"
    if job.fields.checkpoint and data_field == "output" and not job.fields.output:
        data_field = "checkpoint"
    if not is_open.intersection(allowed, requirements.clusters or allowed):
        return f"{job.prefix}clusters"
    without = {
        "time_limit": replace(requirements, time_limit=None),
        "nodes": replace(requirements, nodes=1),
        "image": replace(requirements, images={}, references={}),
        "conda" if job.fields.conda else "python": replace(requirements, environments={}),
        "secrets": replace(requirements, has_secrets=False),
        data_field: replace(requirements, moves_data=()),
    }
    for name in requirements.per_cluster:
        cleared = {**requirements.per_cluster, name: {}}
        without[f"per_cluster.{name}.resources"] = replace(requirements, per_cluster=cleared)
    for name in requirements.pools:
        without[f"per_cluster.{name}.options"] = replace(requirements, pools={**requirements.pools, name: ()})
    able = (place for place, relaxed in without.items() if not why_never(relaxed, queue, snapshot))
    return job.prefix + next(able, "resources")
