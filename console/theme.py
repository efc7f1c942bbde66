"""The settings of django-unfold. The server's settings import this, so it loads no models."""

from functools import partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.http import HttpRequest
from django.templatetags.static import static
from django.urls import reverse_lazy

# Each page's title, icon and model. The others are under "All applications".
_NAVIGATION = {
    "Work": [
        ("Tasks", "assignment", "jobs.task"),
        ("Jobs", "terminal", "jobs.job"),
        ("Services", "hub", "inference.service"),
        ("Schedules", "schedule", "experiments.schedule"),
        ("Packages", "package_2", "storage.package"),
        ("Environments", "deployed_code", "storage.build"),
    ],
    "Resources": [
        ("Clusters", "dns", "clusters.cluster"),
        ("Queues", "low_priority", "jobs.queue"),
        ("Stores", "database", "storage.store"),
        ("Flavours", "tune", "clusters.flavour"),
        ("Images", "layers", "clusters.image"),
    ],
    "Teams": [
        ("Projects", "workspaces", "accounts.project"),
        ("Users", "person", "auth.user"),
        ("Tokens", "key", "accounts.token"),
        ("Secrets", "lock", "accounts.secret"),
        ("Webhooks", "webhook", "events.webhook"),
    ],
    "System": [
        ("Events", "bolt", "events.event"),
        ("Audit trail", "history", "events.auditentry"),
        ("Mail", "mail", "experiments.notice"),
        ("Beat", "timer", "django_celery_beat.periodictask"),
    ],
}


def _may_view(model: str, request: HttpRequest) -> bool:
    from django.contrib import admin

    return admin.site.get_model_admin(apps.get_model(model)).has_view_permission(request)


def _item(title: str, icon: str, model: str) -> dict[str, Any]:
    link = reverse_lazy(f"admin:{model.replace('.', '_')}_changelist")
    return {"title": title, "icon": icon, "link": link, "permission": partial(_may_view, model)}


def _user_menu(request: HttpRequest) -> list[dict[str, Any]]:
    links = {"API reference": "/api/v1/docs/", "Log in a command line": reverse_lazy("confirm_code")}
    links["Mail address"] = reverse_lazy("mail_address")
    if request.user.is_authenticated and request.user.has_usable_password():
        links["Change password"] = reverse_lazy("admin:password_change")
    if settings.JCS_OIDC_ISSUER:
        links["Single sign-on"] = reverse_lazy("own_identities")
    return [{"title": title, "link": link} for title, link in links.items()]


UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "JCS",
    "SITE_HEADER": "JCS",
    "SITE_SYMBOL": "lan",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": lambda _: static("console/icon.svg")}],
    "SHOW_HISTORY": False,  # The audit trail has this history, and also changes made through the API.
    "STYLES": [lambda _: static("console/console.css")],
    "SCRIPTS": [lambda _: static("console/forms.js")],
    "DASHBOARD_CALLBACK": "console.dashboard.add_overview",
    "ACCOUNT": {"navigation": _user_menu},
    "SIDEBAR": {
        "show_all_applications": True,
        "navigation": [
            {
                "items": [
                    {"title": "Overview", "icon": "dashboard", "link": reverse_lazy("admin:index")},
                    {"title": "Usage", "icon": "bar_chart", "link": reverse_lazy("usage")},
                ]
            },
            *({"title": title, "items": [_item(*each) for each in pages]} for title, pages in _NAVIGATION.items()),
        ],
    },
}
