"""The beat schedule, in words that fit JCS's steps."""

from typing import Any

from django import forms
from django.contrib import admin
from django_celery_beat import models

from console import columns
from console.audited import AuditedAdmin
from console.widgets import text_input
from experiments.schedules.cron import check_cron
from jcs_common.db.intervals import interval_of
from jcs_common.formats.quantities import format_duration, parse_duration

admin.site.unregister(
    [models.PeriodicTask, models.IntervalSchedule, models.CrontabSchedule, models.SolarSchedule, models.ClockedSchedule]
)


class CrontabForm(forms.ModelForm[Any]):
    def clean(self) -> dict[str, Any]:
        fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
        if not self.errors:
            try:
                check_cron(" ".join("".join(self.cleaned_data[name].split()) for name in fields))
            except ValueError as error:
                raise forms.ValidationError(str(error)) from None
        return self.cleaned_data


admin.site.register(models.CrontabSchedule, AuditedAdmin, form=CrontabForm)


def _every(entry: Any) -> str:
    return format_duration(int(entry.interval.schedule.run_every.total_seconds())) if entry.interval else ""


class EntryForm(forms.ModelForm[Any]):
    every = forms.CharField(required=False, widget=text_input(), help_text="Like 1s, 30s or 1h. Or choose a crontab.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["every"] = _every(self.instance)
        self.fields["enabled"].help_text = "Beat picks up a change within seconds, and it outlasts a restart."
        self.fields["crontab"].label, self.fields["crontab"].help_text = "Crontab", "In place of Every."

    def clean_every(self) -> int | None:
        try:
            seconds = parse_duration(text) if (text := self.cleaned_data["every"]) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        if seconds == 0:
            raise forms.ValidationError("This must be at least 1s.")
        return seconds

    def clean(self) -> dict[str, Any]:
        seconds = self.cleaned_data.get("every")
        if not self.errors and bool(seconds) == bool(self.cleaned_data.get("crontab")):
            self.add_error("every", "Give either this or a crontab.")
        if self.errors:
            self.cleaned_data["crontab"] = self.instance.crontab  # Avoids a second error from the model.
        else:
            self.instance.interval = interval_of(seconds) if seconds else None
        return self.cleaned_data


@admin.register(models.PeriodicTask)
class EntryAdmin(AuditedAdmin):
    """JCS recreates missing entries at startup, so an entry is disabled rather than deleted."""

    form = EntryForm
    fields = ["step", "enabled", "every", "crontab"]
    readonly_fields = ["step"]
    list_display = ["name", "enabled", "when", columns.brief("description")]
    list_select_related = ["interval", "crontab"]
    ordering = ["pk"]
    actions = None

    def step(self, entry: Any) -> str:
        return f"{entry.task}. {entry.description}"

    def when(self, entry: Any) -> str:
        return f"every {_every(entry)}" if entry.interval else str(entry.scheduler)

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_delete_permission(self, request: Any, obj: Any = None) -> bool:
        return False
