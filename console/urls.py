from django.contrib import admin
from django.urls import path

import console.admin  # noqa: F401  It registers the pages.

admin.site.index_title = "Overview"
admin.site.index_template = "console/dashboard.html"

urlpatterns = [path("", admin.site.urls)]
