from django.contrib import admin

from jcs_common.web.admin import ReadOnlyAdmin
from portal.models import Handover


@admin.register(Handover)
class HandoverAdmin(ReadOnlyAdmin):
    list_display = ["task", "cluster"]
    list_select_related = ["task"]
