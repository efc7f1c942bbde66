from django.contrib import admin

from events.models import Event
from jcs_common.web.admin import ReadOnlyAdmin


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = ["id", "timestamp", "type", "subject", "project", "actor"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["subject__exact", "type__exact"]
