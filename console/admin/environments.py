from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from console import columns
from console.access import of_project
from console.base import Context, ReadOnlyAdmin
from console.operations import Operation
from console.templatetags.console import brief, size
from storage.environments import builds
from storage.models import Build


@admin.register(Build)
class BuildAdmin(ReadOnlyAdmin):
    access = of_project("environment__project")
    list_display = [
        "key",
        "description",
        "project",
        "cluster_name",
        columns.badge("state"),
        "kept",
        columns.ago("created_at", "begun"),
    ]
    list_filter = ["state", "cluster", "environment__project"]
    search_fields = ["key", "environment__source"]
    page_template = "console/build.html"
    operations = [
        Operation(
            "delete",
            "Delete",
            "delete",
            lambda build, _: builds.delete(build),
            "Being deleted",
            "It is removed from the cluster. The next job that needs it resolves its requirements anew.",
            applies=lambda build: hasattr(build, "copy"),
        )
    ]

    def rows(self) -> Any:
        rows = Build.objects.select_related("environment__project", "copy")
        return rows.defer("log", "packages", "environment__recipe")

    def description(self, build: Build) -> str:
        return brief(build.environment.source)

    def project(self, build: Build) -> str:
        return build.environment.project.name

    @admin.display(description="on the cluster")
    def kept(self, build: Build) -> str:
        return size(build.copy.size) if hasattr(build, "copy") else "no"

    def page_context(self, request: HttpRequest, row: Build) -> Context:
        return {"packages": sorted((row.packages or {}).items()), "kept": self.kept(row)}
