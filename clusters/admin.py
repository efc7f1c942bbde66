from collections import Counter

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from clusters.catalogue import FlavourDefinition, ImageDefinition
from clusters.definitions import ClusterDefinition
from clusters.health import probe
from clusters.models import Cluster, ClusterStatus, Flavour, Image
from clusters.resources import Node
from jcs_common.errors import Conflict
from jcs_common.quantities import describe_size, format_cpu
from jcs_common.web.admin import DefinitionAdmin


@admin.register(Cluster)
class ClusterAdmin(DefinitionAdmin):
    kind = ClusterDefinition()
    example = "name: small\ndriver: local\ncapacity: {cpu: 2, memory: 4Gi}\n"
    list_display = ["name", "driver", "status", "health", "message", "probed_at"]
    list_filter = ["status", "health"]
    readonly_fields = ["health", "message", "unreachable_since", "probed_at", "nodes", "orphans"]
    actions = ["probe"]

    @admin.display(description="nodes")
    def nodes(self, cluster: Cluster) -> str:
        return "Not probed yet." if cluster.nodes is None else "\n".join(map(_describe, cluster.nodes))

    @admin.action(description="Check now", permissions=["operate"])
    def probe(self, request: HttpRequest, clusters: QuerySet[Cluster]) -> None:
        self.act_on_each(request, clusters, _check, "Healthy")


@admin.register(Flavour)
class FlavourAdmin(DefinitionAdmin):
    kind = FlavourDefinition()
    example = "name: gpu-small\nresources: {cpu: 4, memory: 16Gi, gpu: 1}\n"
    list_display = ["name", "resources"]


@admin.register(Image)
class ImageAdmin(DefinitionAdmin):
    kind = ImageDefinition()
    example = "name: python\nreference: python:3.12-slim\nclusters: {}\n"
    list_display = ["name", "reference", "clusters"]


def _describe(node: Node) -> str:
    devices = Counter(f"{device.type} {device.kind}".lstrip() for device in node.devices)
    parts = [f"{format_cpu(node.cpu)} cpu", describe_size(node.memory), *(f"{n} {name}" for name, n in devices.items())]
    return f"{node.name}: {', '.join(parts)}. {node.problem}".removesuffix(". ")


def _check(cluster: Cluster) -> None:
    if cluster.status == ClusterStatus.OFFLINE:
        raise Conflict("It is offline, so it is not contacted.")
    if not cluster.reachable_from_here:
        raise Conflict(f"Only {cluster.machine} can check it; the list shows what that last found.")
    if not probe(cluster):
        raise Conflict(f"It is unreachable. {cluster.message}")
