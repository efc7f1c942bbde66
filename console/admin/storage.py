from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import CharField, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Concat
from django.http import Http404, HttpRequest, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.urls import URLPattern

from console import columns, dependants
from console.access import SHARED, of_project
from console.base import Context, ReadOnlyAdmin
from console.definitions import DefinitionAdmin, deleting
from console.downloads import download
from console.links import page_of
from console.operations import ClusterChoice, Operation
from console.searching import named_like
from console.spec_forms import Layout, Style
from console.templatetags.console import size
from jcs_common.errors import UserError
from jcs_common.formats.names import is_number
from storage import copies, packages
from storage.api.serializers import VersionSerializer
from storage.archiving import TAR, as_tar
from storage.definitions import StoreDefinition, StoreSpec
from storage.models import Copy, Package, Store, Version

_VERSIONS_SHOWN = 50
_EVICTING = "It is removed from the cluster. A job that needs it there has it copied again."


def with_a_version(rows: QuerySet[Copy]) -> QuerySet[Copy]:
    """Label each copy with just one of its versions, since a sweep with identical outputs makes thousands."""
    reference = Concat("package__name", Value(":"), "number", output_field=CharField())
    return rows.annotate(version=Subquery(Version.objects.filter(tree=OuterRef("tree")).values_list(reference)[:1]))


@admin.register(Store)
class StoreAdmin(DefinitionAdmin):
    access = SHARED
    kind_for = lambda _: StoreDefinition()  # noqa: E731
    example = "name: archive\nurl: /data/jcs\n"
    layout = Layout(
        sections={
            "": ["name", "url", "default_for"],
            "For S3": ["endpoint", "region", "addressing", "access_key", "secret_key", "read_only"],
        },
        styles={"secret_key": Style.PASSWORD},
        examples={"url": "s3://bucket/prefix"},
        secrets=["secret_key"],
    )
    list_display = ["name", "url", columns.yes_or_no("read_only", "read-only"), columns.ago("created_at", "added")]
    operations = [
        deleting(
            kind_for, "JCS forgets its keys. One that holds packages or logs cannot be deleted.", dependants.of_store
        )
    ]

    def consequences(self, row: Store | None, spec: StoreSpec) -> Iterable[str]:
        return dependants.of_defaults(row, spec.name, spec.default_for)


@admin.register(Package)
class PackageAdmin(ReadOnlyAdmin):
    access = of_project()
    list_display = [columns.name("name"), "project", "newest", columns.ago("created_at", "created")]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["name"]
    page_template = "console/package.html"

    @admin.display(description="last version")
    def newest(self, package: Any) -> Any:
        return package.newest_number

    def rows(self) -> Any:
        live = packages.live_versions().filter(package=OuterRef("pk")).order_by("-number")
        return Package.objects.annotate(newest_number=Subquery(live.values("number")[:1]))

    def search(self, request: HttpRequest, rows: QuerySet[Package], term: str) -> QuerySet[Package]:
        return named_like(rows, term.partition(":")[0])

    def page_context(self, request: HttpRequest, row: Package) -> Context:
        return {"versions": VersionSerializer.preload(row.versions.order_by("-number"))[:_VERSIONS_SHOWN]}


@admin.register(Version)
class VersionAdmin(ReadOnlyAdmin):
    access = of_project("package__project")
    linked_by = ["package"]
    list_parent = "package"
    list_display = [
        columns.name("version"),
        "size",
        "place",
        "created_by",
        columns.ago("created_at", "created"),
        columns.ago("deleted_at", "deleted"),
    ]
    list_select_related = ["package", "tree__store", "tree__cluster", "created_by"]
    search_fields = ["package__name"]
    page_template = "console/version.html"
    operations = [
        Operation(
            "stage",
            "Stage",
            "file_copy",
            lambda version, _, cluster: copies.request(version.package.project, version, cluster),
            "Being staged",
            form=ClusterChoice,
            applies=lambda version: not version.deleted_at,
        ),
        Operation(
            "evict",
            "Evict",
            "delete_sweep",
            lambda version, _, cluster: copies.withdraw(version, cluster),
            "Being evicted",
            _EVICTING,
            form=ClusterChoice,
            applies=lambda version: not version.deleted_at,
        ),
        Operation(
            "delete",
            "Delete",
            "delete",
            lambda version, _: packages.delete_versions([version]),
            "Deleted",
            "Its content is removed from the store and from the clusters, for good. Registered data is left as it is.",
            applies=lambda version: not version.deleted_at,
        ),
    ]

    def size(self, version: Version) -> str:
        return size(version.tree.size if version.tree else None)

    def place(self, version: Version) -> str | None:
        return (version.tree.registered_at or str(version.tree.store)) if version.tree else None

    def page_context(self, request: HttpRequest, row: Version) -> Context:
        inputs = []
        for name, reference in sorted((row.lineage or {}).get("inputs", {}).items())[:_VERSIONS_SHOWN]:
            package, _, number = reference.rpartition(":")
            named = Version.objects.filter(package__project=row.package.project_id, package__name=package)
            inputs.append((name, reference, named.filter(number=number).first() if is_number(number) else None))
        return {"inputs": inputs, "version": VersionSerializer.preload(Version.objects.filter(pk=row.pk)).get()}

    def search(self, request: HttpRequest, rows: QuerySet[Version], term: str) -> QuerySet[Version]:
        name, _, number = term.partition(":")
        rows = rows.filter(package__in=named_like(Package.objects.all(), name))
        return rows.filter(number=number) if is_number(number) else rows

    def get_urls(self) -> list[URLPattern]:
        return [self.route("<int:object_id>/download/", self.download_view, "download"), *super().get_urls()]

    def download_view(self, request: HttpRequest, object_id: int) -> HttpResponseBase:
        if (version := self.row_to_show(request, str(object_id))).deleted_at:
            raise Http404
        try:
            return download(as_tar(version), f"{version.package}-{version.number}.tar", TAR)
        except UserError as refusal:
            self.message_user(request, f"{version}: {refusal}", "error")
            return HttpResponseRedirect(page_of(version.package))


@admin.register(Copy)
class CopyAdmin(ReadOnlyAdmin):
    list_display = [
        "key",
        "cluster",
        "package",
        columns.badge("state"),
        "rounded_size",
        columns.brief("message"),
        columns.ago("used_at", "used"),
    ]
    list_filter = ["state", "cluster"]
    operations = [
        Operation(
            "evict",
            "Evict",
            "delete_sweep",
            lambda copy, _: copies.evict(copy),
            "Being evicted",
            _EVICTING,
        )
    ]

    def rows(self) -> Any:
        return with_a_version(Copy.objects.select_related("cluster").defer("cluster__inventory"))

    def package(self, copy: Any) -> Any:
        return "an environment" if copy.build_id else copy.version

    @admin.display(description="size")
    def rounded_size(self, copy: Copy) -> str:
        return size(copy.size)
