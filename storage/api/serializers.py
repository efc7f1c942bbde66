from typing import Any

from django.db.models import Prefetch, Q, QuerySet
from rest_framework import serializers

from storage import copies
from storage.models import Copy, CopyState, Package, Upload, Version


class CopySerializer(serializers.Serializer[Copy]):
    cluster = serializers.CharField()
    state = serializers.ChoiceField(CopyState.choices, help_text="`wanted` until it has arrived.")
    bytes_done = serializers.IntegerField()
    bytes_total = serializers.IntegerField(source="size")
    direct = serializers.BooleanField(source="is_direct", help_text="The cluster fetched it from the store itself.")
    message = serializers.CharField(help_text="What went wrong at the last try.")
    used_at = serializers.DateTimeField()


class LineageSerializer(serializers.Serializer[Any]):
    task = serializers.IntegerField()
    task_name = serializers.CharField()
    job = serializers.IntegerField(allow_null=True, help_text="Null for the gathered outputs of a sweep.")
    job_name = serializers.CharField()
    attempt = serializers.IntegerField(allow_null=True)
    cluster = serializers.CharField(allow_null=True)
    inputs = serializers.DictField(child=serializers.CharField(), help_text="name:version of each.")
    partial = serializers.BooleanField(help_text="Its attempt did not succeed.")  # type: ignore[assignment]


class VersionSerializer(serializers.Serializer[Version]):
    name = serializers.CharField(source="package.name")
    version = serializers.IntegerField(source="number")
    reference = serializers.CharField(source="*", help_text="name:version")
    digest = serializers.CharField(source="tree.digest", help_text="SHA-256 of its manifest, or a source's listing.")
    size = serializers.IntegerField(source="tree.size", help_text="Bytes.")
    files = serializers.IntegerField(source="tree.file_count")
    store = serializers.SerializerMethodField(help_text="Null if it is registered.")
    source = serializers.SerializerMethodField(help_text="Where it is registered.")  # type: ignore[assignment]
    no_copy = serializers.BooleanField(source="tree.no_copy")
    clusters = serializers.SerializerMethodField(help_text="Those that have it.")
    copies = CopySerializer(many=True, source="tree.current_copies")
    made_by = LineageSerializer(source="lineage", allow_null=True)
    created_by = serializers.CharField()
    created_at = serializers.DateTimeField()

    @staticmethod
    def preload(versions: QuerySet[Version]) -> QuerySet[Version]:
        is_shown = copies.is_present() | Q(state=CopyState.FAILED)
        current = (
            copies.current()
            .filter(is_shown)
            .select_related("cluster")
            .defer("cluster__inventory")
            .order_by("cluster__name")
        )
        return versions.select_related("package", "tree__store", "tree__cluster", "created_by").prefetch_related(
            Prefetch("tree__copies", current, to_attr="current_copies")
        )

    def get_store(self, version: Version) -> str | None:
        return None if version.content.source else str(version.content.store)

    def get_source(self, version: Version) -> str | None:
        return version.content.registered_at or None

    def get_clusters(self, version: Any) -> list[str]:
        ready = [copy.cluster for copy in version.tree.current_copies if copy.state == CopyState.READY]
        return sorted(cluster.name for cluster in (version.tree.cluster, *ready) if cluster)


class PackageSerializer(serializers.Serializer[Package]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    project = serializers.CharField()
    latest = VersionSerializer(allow_null=True)
    created_at = serializers.DateTimeField()

    def to_representation(self, instance: Any) -> dict[str, Any]:
        instance.latest = next(iter(instance.newest), None)
        return super().to_representation(instance)


class UploadSerializer(serializers.Serializer[Upload]):
    id = serializers.UUIDField()
    store = serializers.CharField()
    has_base = serializers.SerializerMethodField(help_text="Whether `base/` has a layout to build on.")

    def get_has_base(self, upload: Upload) -> bool:
        return upload.tree is not None


class BlobSerializer(serializers.Serializer[Any]):
    stored = serializers.BooleanField()


class RangeSerializer(serializers.Serializer[Any]):
    offset = serializers.IntegerField(min_value=0, default=0)
    length = serializers.IntegerField(min_value=1, default=None, help_text="Default: to the end.")
