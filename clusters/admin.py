from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from clusters.definitions import ClusterDefinition
from clusters.health import probe_if_possible
from clusters.models import Cluster
from jcs_common.web.admin import DefinitionAdmin


@admin.register(Cluster)
class ClusterAdmin(DefinitionAdmin):
    kind = ClusterDefinition()
    example = "name: small\ndriver: local\ncapacity: {cpu: 2, memory: 4Gi}\n"
    list_display = ["name", "driver", "status", "health", "message", "probed_at"]
    list_filter = ["status", "health"]
    readonly_fields = ["health", "message", "unreachable_since", "probed_at", "inventory", "orphans"]
    actions = ["probe"]

    @admin.action(description="Check now", permissions=["operate"])
    def probe(self, request: HttpRequest, clusters: QuerySet[Cluster]) -> None:
        self.act_on_each(request, clusters, probe_if_possible, "Checked")
