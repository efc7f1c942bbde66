from django.contrib import admin

from jcs_common.quantities import describe_size
from jcs_common.web.admin import DefinitionAdmin, ReadOnlyAdmin, ReadOnlyInline
from storage.definitions import StoreDefinition
from storage.models import Copy, Package, ProjectStore, Store, Version


@admin.register(Store)
class StoreAdmin(DefinitionAdmin):
    kind = StoreDefinition()
    example = "name: archive\nurl: /data/jcs\ndefault_for: []\n"
    list_display = ["name", "url", "created_at"]


@admin.register(ProjectStore)
class ProjectStoreAdmin(ReadOnlyAdmin):
    list_display = ["project", "store"]


class VersionInline(ReadOnlyInline):
    model = Version
    fields = ["link", "size", "file_count", "store", "created_by"]
    ordering = ["-number"]


@admin.register(Package)
class PackageAdmin(ReadOnlyAdmin):
    list_display = ["name", "project", "last_number", "created_at"]
    list_filter = ["project"]
    search_fields = ["name"]
    inlines = [VersionInline]


@admin.register(Version)
class VersionAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "rounded_size", "file_count", "store", "created_by", "created_at"]
    list_select_related = ["package", "store", "created_by"]
    search_fields = ["package__name"]

    @admin.display(description="size", ordering="size")
    def rounded_size(self, version: Version) -> str:
        return describe_size(version.size)


@admin.register(Copy)
class CopyAdmin(ReadOnlyAdmin):
    list_display = ["version", "cluster", "state", "message", "ready_at"]
    list_filter = ["state", "cluster"]
    list_select_related = ["version__package", "cluster"]
