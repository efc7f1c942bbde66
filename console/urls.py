from django.contrib import admin
from django.urls import path

import console.admin  # noqa: F401  It registers the pages.
from console import opening, passwords, usage_page

admin.site.index_title = "Overview"
admin.site.index_template = "console/dashboard.html"

urlpatterns = [
    path("open/jobs/<int:job>/<slug:app>/", admin.site.admin_view(opening.open_app), name="open_app"),
    path("open/services/<int:service>/", admin.site.admin_view(opening.open_service), name="open_service"),
    path("usage/", admin.site.admin_view(usage_page.usage_view), name="usage"),
    path("password_change/", admin.site.admin_view(passwords.ChangePassword.as_view())),
    path("", admin.site.urls),
]
