"""django-celery-beat's pages, registered again so that they take the admin's theme."""

from django.contrib import admin
from django_celery_beat import admin as beat
from django_celery_beat import models
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from jcs_common.web.admin import AuditedAdmin

_SCHEDULES = [models.IntervalSchedule, models.CrontabSchedule, models.SolarSchedule, models.ClockedSchedule]

admin.site.unregister([models.PeriodicTask, *_SCHEDULES])
admin.site.register(_SCHEDULES, AuditedAdmin)


class StepSelect(UnfoldAdminSelectWidget, beat.TaskSelectWidget):
    pass


class PeriodicTaskForm(beat.PeriodicTaskForm):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.fields["task"].widget = UnfoldAdminTextInputWidget()
        self.fields["regtask"].widget = StepSelect()


@admin.register(models.PeriodicTask)
class PeriodicTaskAdmin(beat.PeriodicTaskAdmin, AuditedAdmin):
    form = PeriodicTaskForm
