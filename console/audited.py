"""Django's own forms, for other packages' models, with an audit trail and without undoing a colleague's change."""

from typing import Any, cast

from django.db.models import QuerySet
from django.forms import ModelForm
from django.http import HttpRequest, QueryDict
from unfold.admin import ModelAdmin

from console.merging import STALE_FORM
from jcs_common.db import audit


class _KeepsOthersChanges(ModelForm[Any]):
    """The page carries each field's value as it was opened. A field that was left alone takes the stored value."""

    def __init__(self, data: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(data and data.copy(), *args, **kwargs)
        self._clashes = []
        for bound in self:
            if not bound.field.disabled and (data is None or bound.html_initial_name in data):
                bound.field.show_hidden_initial = True
                if data is not None and not self._reconcile(bound):
                    self._clashes.append(bound.name)

    def _reconcile(self, bound: Any) -> bool:
        """False if both have changed the field, to different values."""
        field, data = bound.field, cast(QueryDict, self.data)
        opened = data[bound.html_initial_name]
        if not field.has_changed(bound.initial, opened):
            return True
        if field.has_changed(opened, bound.data):
            return not field.has_changed(bound.initial, bound.data)
        data[bound.html_name] = data[bound.html_initial_name] = "" if bound.initial is None else str(bound.initial)
        return True

    def clean(self) -> Any:
        for name in self._clashes:
            self.add_error(name, f"Someone else has changed this {STALE_FORM}")
        return super().clean()


def _plain(value: Any) -> Any:
    if isinstance(value, list | QuerySet):
        return sorted(map(str, value))
    return value if value is None or isinstance(value, bool | int) else str(value)


class AuditedAdmin(ModelAdmin):
    """For other packages' models, which no service of ours writes. They are for operators alone."""

    def has_module_permission(self, request: HttpRequest) -> bool:
        return bool(request.user.is_superuser)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(request.user.is_superuser)

    has_change_permission = has_delete_permission = has_view_permission

    def has_add_permission(self, request: HttpRequest) -> bool:
        return bool(request.user.is_superuser)

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, *args, **kwargs)
        return type(form.__name__, (_KeepsOthersChanges, form), {}) if obj else form

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        audit.record("create", obj)
        return super().log_addition(request, obj, message)

    def construct_change_message(self, request: HttpRequest, form: Any, *args: Any, **kwargs: Any) -> Any:
        # A password is changed by a form that is no model's, so its values are never among these.
        names = form.changed_data if isinstance(form, ModelForm) else []
        values = {
            name: {"from": _plain(form.initial.get(name)), "to": _plain(form.cleaned_data[name])} for name in names
        }
        request.changed_values = values  # type: ignore[attr-defined]
        return super().construct_change_message(request, form, *args, **kwargs)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if fields := [name for each in message for name in each.get("changed", {}).get("fields", [])]:
            audit.record("update", obj, fields=fields, **getattr(request, "changed_values", {}))
        return super().log_change(request, obj, message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            audit.record("delete", row)
        return super().log_deletions(request, queryset)
