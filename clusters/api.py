from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clusters import health
from clusters.catalogue import FlavourDefinition, ImageDefinition
from clusters.definitions import ClusterDefinition
from clusters.models import BuildOn, Cluster, ClusterStatus, Health, Image
from clusters.occupancy import Occupancy, occupancies
from clusters.resources import in_cpus, total_of
from jcs_common.web.definitions import DefinitionSerializer, DefinitionViewSet

_OPERATORS_ONLY = "Null for all but operators. A placeholder stands for each credential."


def _amounts(**options: Any) -> serializers.DictField:
    return serializers.DictField(child=serializers.FloatField(), help_text="CPUs, bytes and devices.", **options)


class DeviceSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    id = serializers.CharField()
    type = serializers.CharField()


class NodeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    cpu = serializers.FloatField()
    memory = serializers.IntegerField(help_text="Bytes.")
    devices = DeviceSerializer(many=True)
    problem = serializers.CharField(help_text="Why it takes no jobs just now.")
    used = _amounts()
    pools = serializers.ListField(child=serializers.CharField(), help_text="Such as partitions; empty is the default.")
    elastic = serializers.BooleanField(help_text="It stands for nodes that JCS may not list.")
    is_planned = serializers.BooleanField(help_text="An autoscaler would add it.")


class ClusterWarningSerializer(serializers.Serializer[Any]):
    code = serializers.CharField()
    message = serializers.CharField()


class ClusterSerializer(DefinitionSerializer):
    driver = serializers.CharField()
    status = serializers.ChoiceField(ClusterStatus.choices)
    projects = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="Null allows all.")
    machine = serializers.CharField(allow_null=True)
    workdir = serializers.CharField(allow_null=True)
    ssh = serializers.DictField(allow_null=True, help_text=_OPERATORS_ONLY)
    options = serializers.DictField(allow_null=True, help_text=_OPERATORS_ONLY)
    allow_options = serializers.ListField(child=serializers.CharField())
    capacity = serializers.DictField(child=serializers.CharField())
    node_groups = serializers.ListField(child=serializers.DictField())
    accelerator_names = serializers.DictField(child=serializers.CharField())
    default_resources = serializers.DictField(child=serializers.CharField())
    max_time_limit = serializers.CharField(allow_null=True)
    max_pending = serializers.IntegerField()
    move_after = serializers.CharField()
    poll_every = serializers.CharField(allow_null=True)
    cache_size = serializers.CharField(allow_null=True)
    direct_transfers = serializers.BooleanField()
    direct_instances = serializers.BooleanField()
    shell = serializers.CharField()
    setup = serializers.CharField(allow_null=True, help_text=_OPERATORS_ONLY)
    bootstrap = serializers.JSONField(help_text="`direct`, or {script: PATH}.")
    build_on = serializers.ChoiceField(BuildOn.choices, allow_null=True, help_text="Null is the default.")
    index_url = serializers.CharField(allow_null=True)
    conda_channel = serializers.CharField(allow_null=True)
    region = serializers.CharField()
    storage_type = serializers.CharField()
    external_id = serializers.CharField()
    health = serializers.ChoiceField(Health.choices)
    message = serializers.CharField(help_text="Why it is unreachable.")
    warnings = ClusterWarningSerializer(many=True, help_text="What to change there. Empty for all but operators.")
    probed_at = serializers.DateTimeField(allow_null=True)
    nodes = NodeSerializer(many=True)
    total = _amounts()
    used = _amounts()
    jobs = serializers.IntegerField(help_text="Unfinished attempts there.")
    orphans = serializers.ListField(child=serializers.CharField())

    def to_representation(self, instance: Cluster) -> dict[str, Any]:
        nodes, occupancy = instance.nodes or [], self._occupancies[instance.pk]
        total = total_of(node for node in nodes if not node.is_planned)
        is_operator = self.context["request"].user.is_superuser
        return super().to_representation(
            vars(instance)
            | ClusterDefinition().describe(instance)
            | ({} if is_operator else dict.fromkeys(["ssh", "options", "setup"]))
            | {
                "nodes": [node.to_json() | {"cpu": node.cpu / 1000, "used": in_cpus(node.used)} for node in nodes],
                "total": in_cpus(total),
                "used": in_cpus(dict.fromkeys(total, 0) | occupancy.used),
                "warnings": instance.warnings if is_operator else [],
                "jobs": occupancy.unfinished,
            }
        )

    @cached_property
    def _occupancies(self) -> dict[int, Occupancy]:
        return occupancies(self.ids_shown())


class ClusterViewSet(DefinitionViewSet):
    kind = ClusterDefinition()
    serializer_class = ClusterSerializer

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def check(self, request: Request, name: str) -> Response:
        """Probe the cluster now. One that is offline, or belongs to another machine, shows its last probe."""
        cluster = self.get_object()
        health.check_if_possible(cluster)
        return Response(self.get_serializer(cluster).data)


class FlavourSerializer(DefinitionSerializer):
    resources = serializers.DictField(child=serializers.CharField())


class FlavourViewSet(DefinitionViewSet):
    kind = FlavourDefinition()
    serializer_class = FlavourSerializer


class ImageSerializer(DefinitionSerializer):
    reference = serializers.SerializerMethodField()
    clusters = serializers.DictField(child=serializers.CharField())

    def get_reference(self, image: Image) -> str | None:
        return image.reference or None


class ImageViewSet(DefinitionViewSet):
    kind = ImageDefinition()
    serializer_class = ImageSerializer
