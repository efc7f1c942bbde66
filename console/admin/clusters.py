from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import Count, Sum
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from accounts.access import Caller
from clusters.catalogue import FlavourDefinition, ImageDefinition
from clusters.definitions import ClusterDefinition
from clusters.drivers.registry import drivers
from clusters.health import probe
from clusters.models import Cluster, ClusterStatus, Flavour, Image
from clusters.resources import Node, total_of
from clusters.spec import ClusterSpec
from console import columns, dependants
from console.access import SHARED, visible
from console.admin.storage import with_a_version
from console.base import Context
from console.definitions import DefinitionAdmin, deleting, setting_status
from console.operations import Operation
from console.spec_forms import Layout, Style
from console.templatetags.console import badge, meters
from jcs_common.errors import Conflict
from jobs.models import Attempt
from jobs.services import smoke
from jobs.services.operate import is_unheard
from jobs.snapshots import amounts_held
from jobs.states import HOLDS_CAPACITY, NEEDS_CLUSTER
from monitoring import utilisation
from storage import cache
from storage.models import CopyState

_NODES_SHOWN, _ROWS_SHOWN = 200, 20
_RESOURCES = "cpu: 16\nmemory: 64Gi\ngpu: A100:4"


def _kind(_: object) -> ClusterDefinition:
    return ClusterDefinition()


def _options_by_driver() -> str:
    listed = ((name, ", ".join(each.options_schema.model_fields)) for name, each in sorted(drivers().items()))
    return format_html("<ul>{}</ul>", format_html_join("", "<li><b>{}</b>: {}</li>", listed))


def _check(cluster: Cluster, _: Caller) -> None:
    if cluster.status == ClusterStatus.OFFLINE:
        raise Conflict("It is offline, so it is not contacted.")
    if not cluster.reachable_from_here:
        raise Conflict(f"Only {cluster.machine} can check it; its page shows what that last found.")
    if not probe(cluster, review=True):
        raise Conflict(f"It is unreachable. {cluster.message}")


def _send_job(cluster: Cluster, caller: Caller) -> None:
    _check(cluster, caller)
    if (report := smoke.start(cluster, caller, smoke.SmokeSpec())).task is None:
        raise Conflict(f"{report.message} {report.advice}")


class KnownHealth(admin.ChoicesFieldListFilter):
    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        known = queryset.exclude(status=ClusterStatus.OFFLINE) if self.used_parameters else queryset
        return super().queryset(request, known)


@admin.register(Cluster)
class ClusterAdmin(DefinitionAdmin):
    access = SHARED
    kind_for = _kind
    example = "name: small\ndriver: local\nprojects: [default]\ncapacity: {cpu: 2, memory: 4Gi}\n"
    layout = Layout(
        sections={
            "": ["name", "driver", "status", "projects", "workdir", "options", "capacity", "setup"],
            "SSH login, for the drivers ssh and slurm": [
                f"ssh.{name}" for name in ("host", "port", "user", "key_file", "key", "known_hosts")
            ],
        },
        styles={
            **dict.fromkeys(["setup", "ssh.key", "ssh.known_hosts"], Style.TEXT),
            **dict.fromkeys(["node_groups", "ssh.jump"], Style.YAML),
        },
        choices={"driver": lambda: sorted(drivers(), key=lambda name: (name != "local", name))},
        examples={
            "projects": "all",
            "workdir": "/scratch/jcs",
            "options": "partition: gpu",
            "capacity": _RESOURCES,
            "setup": "module load cuda",
            "index_url": "https://mirror.example.org/simple",
            "conda_channel": "https://mirror.example.org/conda-forge",
            "ssh.host": "login.example.org",
            "ssh.port": "22",
            "ssh.key_file": "~/.ssh/jcs",
            "default_resources": "cpu: 4",
            "node_groups": "- resources: {cpu: 64, gpu: H100:8}\n  max_nodes: 4",
            "accelerator_names": "A100: NVIDIA-A100-SXM4-80GB",
            "bootstrap": "direct",
        },
        more_help={"options": _options_by_driver},
        secrets=["options", "ssh.key", "ssh.jump", "index_url", "conda_channel"],
    )
    list_display = [
        "name",
        "driver",
        columns.badge("status"),
        "known_health",
        "jobs",
        "in_use",
        columns.brief("message"),
    ]
    list_filter = ["status", ("health", KnownHealth), "driver"]
    page_template = "console/cluster.html"
    operations = [
        Operation("probe", "Test connection", "network_check", _check, "Healthy"),
        Operation("check_run", "Run a test job", "science", _send_job, "A test job is on its way"),
        setting_status(_kind, ClusterStatus.ONLINE, "online", "Bring online", "play_arrow"),
        setting_status(_kind, ClusterStatus.DRAINING, "drain", "Drain", "hourglass_bottom"),
        setting_status(
            _kind,
            ClusterStatus.OFFLINE,
            "offline",
            "Take offline",
            "power_off",
            "JCS stops contacting it. Jobs there run on, but their ends are not seen and they cannot be cancelled.",
        ),
        deleting(
            _kind, "JCS forgets its credentials and its cache. Its workdir is left as it is.", dependants.of_cluster
        ),
    ]

    @admin.display(description="health")
    def known_health(self, cluster: Cluster) -> str:
        """Nothing is known of an offline cluster, since JCS does not contact it."""
        return badge("" if cluster.status == ClusterStatus.OFFLINE else cluster.health)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        for cluster, each in zip(listing.result_list, utilisation.of_clusters(list(listing.result_list)), strict=True):
            cluster.utilisation = each
        return listing

    def jobs(self, cluster: Any) -> str:
        return f"{cluster.utilisation.attempts:,}"

    def in_use(self, cluster: Any) -> str:
        return meters(cluster.utilisation.uses)

    def consequences(self, row: Cluster | None, spec: ClusterSpec) -> Iterable[str]:
        return dependants.of_narrowing(row, spec.projects) if row and isinstance(spec.projects, list) else ()

    def stored(self, request: HttpRequest, row: Cluster) -> dict[str, Any]:
        """Spell out `projects: all`, because omitting the field would keep its previous value."""
        return super().stored(request, row) | ({"projects": "all"} if row.projects is None else {})

    def page_context(self, request: HttpRequest, row: Cluster) -> Context:
        nodes, copies = sorted(row.nodes or [], key=lambda node: not node.problem), cache.on(row)
        ours = _held_by_node(row) if not row.abilities.picks_nodes else {}
        attempts = visible(request, row.attempts.filter(phase__in=NEEDS_CLUSTER))
        attempts = attempts.select_related("job__task").defer("job__task__document")
        (whole,) = utilisation.of_clusters([row])
        next_door = {use.resource: use.others for use in whole.uses} if row.machine and len(nodes) == 1 else {}
        held = copies.filter(state=CopyState.READY).aggregate(count=Count("pk"), size=Sum("size", default=0))
        return super().page_context(request, row) | {
            "utilisation": whole,
            "nodes": [
                (node, _types(node), _uses(node, ours.get(node.name, node.used), next_door))
                for node in nodes[:_NODES_SHOWN]
            ],
            "test_task": (test_task := smoke.find(row) if request.user.is_superuser else None),
            "test_report": test_task and smoke.report_on(test_task),
            "node_count": len(nodes),
            "attempts": [(each, is_unheard(each)) for each in attempts.order_by("placed_at")[:_ROWS_SHOWN]],
            "cache": held
            | {"uses": [utilisation.Use("cache", held["size"], row.cache_size)] if row.cache_size else []},
            "copies": with_a_version(visible(request, copies)).order_by("-used_at")[:_ROWS_SHOWN],
        }


def _held_by_node(cluster: Cluster) -> dict[str, Counter[str]]:
    """Where JCS picks the nodes, the cluster itself reports no use."""
    held: dict[str, Counter[str]] = {}
    attempts = Attempt.objects.filter(cluster=cluster, phase__in=HOLDS_CAPACITY)
    for cpu, memory, shares, gpu_share in attempts.values_list("cpu", "memory", "shares", "gpu_share"):
        for share in shares:
            held.setdefault(share["node"], Counter()).update(amounts_held(1, cpu, memory, [share], gpu_share))
    return held


def _types(node: Node) -> str:
    return ", ".join(sorted({device.type for device in node.devices} - {""}))


def _uses(node: Node, used: Any, others: dict[str, int]) -> list[utilisation.Use]:
    totals = total_of([node]).items()
    return [utilisation.Use(name, used.get(name, 0), total, others.get(name, 0)) for name, total in totals if total]


@admin.register(Flavour)
class FlavourAdmin(DefinitionAdmin):
    access = SHARED
    kind_for = lambda _: FlavourDefinition()  # noqa: E731
    example = "name: gpu-small\nresources: {cpu: 4, memory: 16Gi, gpu: 1}\n"
    layout = Layout(examples={"resources": _RESOURCES})
    list_display = ["name", columns.pairs("resources")]
    operations = [
        deleting(
            kind_for, "New tasks that name it are refused. Stored jobs keep their resources.", dependants.of_flavour
        )
    ]


@admin.register(Image)
class ImageAdmin(DefinitionAdmin):
    access = SHARED
    kind_for = lambda _: ImageDefinition()  # noqa: E731
    example = "name: python\nreference: python:3.12-slim\n"
    layout = Layout(examples={"reference": "python:3.12-slim", "clusters": "hpc: /images/python.sif"})
    list_display = ["name", "reference", columns.pairs("clusters")]
    operations = [
        deleting(
            kind_for,
            "New tasks that name it are refused, and queued jobs that name it cannot start.",
            dependants.of_image,
        )
    ]
