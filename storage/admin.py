from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from jcs_common.quantities import describe_size
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin, ReadOnlyInline
from storage import copies
from storage.definitions import StoreDefinition
from storage.models import Blob, Copy, Package, ProjectStore, Store, Tree, Upload, Version


@admin.register(Store)
class StoreAdmin(DefinitionAdmin):
    kind = StoreDefinition()
    example = "name: archive\nurl: /data/jcs\ndefault_for: []\n"
    list_display = ["name", "url", "read_only", "created_at"]


@admin.register(ProjectStore)
class ProjectStoreAdmin(ReadOnlyAdmin):
    list_display = ["project", "store"]


class ShowsSize:
    @admin.display(description="size", ordering="size")
    def rounded_size(self, row: Blob | Copy | Tree) -> str | None:
        return None if row.size is None else describe_size(row.size)


class VersionInline(ReadOnlyInline):
    model = Version
    fields = ["link", "tree", "created_by", "created_at", "deleted_at"]
    readonly_fields = ["link", "created_at"]
    ordering = ["-number"]


@admin.register(Package)
class PackageAdmin(ReadOnlyAdmin):
    list_display = ["name", "project", "last_number", "created_at"]
    list_filter = ["project"]
    search_fields = ["name"]
    inlines = [VersionInline]


@admin.register(Version)
class VersionAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "size", "place", "created_by", "created_at", "deleted_at"]
    list_select_related = ["package", "tree__store", "tree__cluster", "created_by"]
    search_fields = ["package__name"]

    @admin.display(ordering="tree__size")
    def size(self, version: Version) -> str | None:
        return describe_size(version.tree.size) if version.tree else None

    def place(self, version: Version) -> str | None:
        return (version.tree.registered_at or str(version.tree.store)) if version.tree else None


@admin.register(Copy)
class CopyAdmin(ShowsSize, ReadOnlyAdmin):
    list_display = ["key", "cluster", "versions", "state", "rounded_size", "message", "used_at"]
    list_filter = ["state", "cluster"]
    actions = ["evict"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Copy]:
        return Copy.objects.select_related("cluster").prefetch_related("tree__versions__package")

    def versions(self, copy: Copy) -> str | None:
        return ", ".join(map(str, copy.tree.versions.all()[:3])) if copy.tree else None

    @admin.action(description="Evict from the cluster", permissions=["operate"])
    def evict(self, request: HttpRequest, rows: QuerySet[Copy]) -> None:
        self.act_on_each(request, rows, copies.evict, "Being evicted")


@admin.register(Tree)
class TreeAdmin(ShowsSize, ReadOnlyAdmin):
    list_display = ["__str__", "project", "store", "rounded_size", "file_count"]
    list_select_related = ["project", "store", "cluster"]
    exclude = ["blobs"]


@admin.register(Blob)
class BlobAdmin(ShowsSize, ReadOnlyAdmin):
    list_display = ["__str__", "store", "rounded_size", "is_garbage"]
    list_select_related = ["store"]


@admin.register(Upload)
class UploadAdmin(ReadOnlyAdmin):
    list_display = ["id", "project", "store", "used_at"]
    list_select_related = ["project", "store"]
    exclude = ["blobs"]
