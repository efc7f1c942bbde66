from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularSwaggerView
from rest_framework.routers import SimpleRouter

from accounts.api.logins import LoginTokenView, LoginView
from accounts.api.projects import ProjectViewSet
from accounts.api.secrets import SecretViewSet
from accounts.api.tokens import TokenViewSet
from accounts.api.users import MeView, UserViewSet
from clusters.api import ClusterViewSet, FlavourViewSet, ImageViewSet
from events.api.audit import AuditViewSet
from events.api.feed import FeedView
from events.api.webhooks import DeliveryViewSet, WebhookViewSet
from experiments.api.jobs import JobViewSet, TaskViewSet
from experiments.api.schedules import ScheduleViewSet
from inference.api.views import InstanceViewSet, ServiceViewSet
from jcs_project import api, health
from jobs.api.moves import EvictView
from jobs.api.smoke import CheckRunView
from jobs.api.usage import UsageView
from jobs.api.views import QueueViewSet
from monitoring.views import metrics
from storage.api.environments import EnvironmentViewSet
from storage.api.packages import PackageViewSet, VersionViewSet
from storage.api.stores import StoreViewSet
from storage.api.uploads import UploadViewSet

router = SimpleRouter()
router.register("tasks", TaskViewSet, "task")
router.register("jobs", JobViewSet, "job")
router.register("packages", PackageViewSet, "package")
router.register("packages/(?P<name>[^/]+)/versions", VersionViewSet, "version")
router.register("environments", EnvironmentViewSet, "environment")
router.register("uploads", UploadViewSet, "upload")
router.register("services", ServiceViewSet, "service")
router.register("services/(?P<name>[^/]+)/instances", InstanceViewSet, "instance")
router.register("schedules", ScheduleViewSet, "schedule")
router.register("clusters", ClusterViewSet, "cluster")
router.register("flavours", FlavourViewSet, "flavour")
router.register("images", ImageViewSet, "image")
router.register("queues", QueueViewSet, "queue")
router.register("stores", StoreViewSet, "store")
router.register("projects", ProjectViewSet, "project")
router.register("secrets", SecretViewSet, "secret")
router.register("tokens", TokenViewSet, "token")
router.register("users", UserViewSet, "user")
router.register("webhooks", WebhookViewSet, "webhook")
router.register("webhooks/(?P<name>[^/]+)/deliveries", DeliveryViewSet, "delivery")
router.register("audit", AuditViewSet, "audit")

v1 = [
    *router.urls,
    path("", include("gateway.urls")),
    path("apply/", api.ApplyView.as_view()),
    path("events/", FeedView.as_view()),
    path("clusters/<str:name>/check/run/", CheckRunView.as_view()),
    path("clusters/<str:name>/evict/", EvictView.as_view()),
    path("usage/", UsageView.as_view()),
    path("logins/", LoginView.as_view()),
    path("logins/token/", LoginTokenView.as_view()),
    path("me/", MeView.as_view()),
    path("info/", api.InfoView.as_view()),
    path("schema/", api.SchemaView.as_view(), name="schema"),
    path("schema/task.json", api.task_schema),
    path("docs/", SpectacularSwaggerView.as_view(url="/api/v1/schema/?passwords=false")),
]

urlpatterns = [
    path("api/v1/", include(v1)),
    re_path("^api/", api.no_such_route),
    path("pcm/", include("portal.urls")),
    path("admin/", include("console.urls")),
    path("metrics", metrics),
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("", RedirectView.as_view(pattern_name="admin:index")),
]
handler403, handler404 = "console.errors.forbidden", "console.errors.not_found"
