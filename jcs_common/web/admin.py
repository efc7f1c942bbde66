"""Admin pages: state is read-only, and definitions go through the API's own validation."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar

import yaml
from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db import models, transaction
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from unfold.admin import ModelAdmin, TabularInline
from unfold.widgets import UnfoldAdminTextareaWidget

from jcs_common import audit
from jcs_common.definitions import Definition
from jcs_common.documents import load_one
from jcs_common.errors import Conflict, Invalid, Refusal


class ReadOnly:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class ReadOnlyInline(ReadOnly, TabularInline):
    extra = 0
    per_page = 50
    hide_title = True
    readonly_fields = ["link"]

    @admin.display(description="name")
    def link(self, row: models.Model) -> str:
        """The theme's own link to a row shows only under the pointer."""
        page = reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk])
        return format_html('<a href="{}" class="text-link">{}</a>', page, row)


class AuditedAdmin(ModelAdmin):
    """For other packages' models, which no service of ours writes."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        audit.record("create", obj)
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if fields := [name for each in message for name in each.get("changed", {}).get("fields", [])]:
            audit.record("update", obj, fields=fields)
        return super().log_change(request, obj, message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            audit.record("delete", row)
        return super().log_deletions(request, queryset)

    def get_action(self, action: Any) -> Any:
        found = super().get_action(action)
        if not found or found[1] == "delete_selected":
            return found
        act, name, description = found

        @wraps(act)
        def audited(model_admin: ModelAdmin, request: HttpRequest, rows: models.QuerySet[Any]) -> Any:
            for row in rows:
                audit.record(name, row)
            return act(model_admin, request, rows)

        return audited, name, description


class OperatorAdmin(ModelAdmin):
    show_full_result_count = False

    def show_once(self, request: HttpRequest, row: models.Model, noun: str, secret: str) -> Any:
        """The row's page, at once: a redirect would carry the secret through a cookie or the session table."""
        self.message_user(request, f"Copy the {noun} now; it is not shown again: {secret}", messages.WARNING)
        request.method = "GET"
        return self.change_view(request, str(row.pk))

    def has_operate_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(request.user.is_superuser)

    def act_on_each(self, request: HttpRequest, rows: Iterable[Any], act: Callable[[Any], object], done: str) -> None:
        count = 0
        for row in rows:
            try:
                act(row)
                count += 1
            except Refusal as refusal:
                self.message_user(request, f"{row}: {refusal}", messages.ERROR)
        if count:
            self.message_user(request, f"{done}: {count}.", messages.SUCCESS)


class ReadOnlyAdmin(ReadOnly, OperatorAdmin):
    pass


class DefinitionForm(forms.ModelForm[Any]):
    kind: ClassVar[Definition[Any, Any]]
    definition = forms.CharField(
        strip=False,  # In YAML the first line's indent counts.
        widget=UnfoldAdminTextareaWidget(attrs={"rows": 14, "spellcheck": "false", "style": "font-family: monospace"}),
        help_text="YAML, with the same fields as a file for “jcs apply”.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            fields = {key: value for key, value in self.kind.describe(self.instance).items() if value is not None}
            self.initial["definition"] = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)

    def clean_definition(self) -> Any:
        try:
            document = load_one(self.cleaned_data["definition"].encode(), settings.JCS_LIMITS)
            with document.locating(), transaction.atomic():
                spec = self.kind.parse(document.data)
                if self.instance.pk and spec.name != self.instance.name:
                    raise Invalid("A name cannot be changed.", attr="name")
                # Some checks need the database, so try the change and take it back.
                row, _ = self.kind.apply(spec, must_be_new=not self.instance.pk)
                if self.instance.pk not in (None, row.pk):
                    raise Invalid("A project cannot be changed.", attr="project")
                transaction.set_rollback(True)
        except Refusal as refusal:
            raise forms.ValidationError([str(problem) for problem in refusal.problems]) from None
        return spec


class DefinitionAdmin(OperatorAdmin):
    kind: ClassVar[Definition[Any, Any]]
    example: ClassVar[str]
    search_fields = ["name"]

    def kind_for(self, request: HttpRequest) -> Definition[Any, Any]:
        return self.kind

    def get_form(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        kwargs["form"] = type("Form", (DefinitionForm,), {"kind": self.kind_for(request)})
        return super().get_form(request, obj, **kwargs)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        editable = ["definition"] if self.has_change_permission(request, obj) else ["name"]
        return [*editable, *(self.readonly_fields if obj else [])]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, str]:
        return {"definition": self.example}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_operate_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request)

    def save_model(self, request: HttpRequest, obj: models.Model, form: Any, change: bool) -> None:
        row, _ = self.kind_for(request).apply(form.cleaned_data["definition"])
        obj.pk, request.shown_once = row.pk, self.kind.shown_once(row)  # type: ignore[attr-defined]
        obj.refresh_from_db()

    def response_add(self, request: HttpRequest, obj: models.Model, post_url_continue: Any = None) -> Any:
        for noun, secret in request.shown_once.items():  # type: ignore[attr-defined]
            return self.show_once(request, obj, noun, secret)
        return super().response_add(request, obj, post_url_continue)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, _, protected = super().get_deleted_objects(objs, request)
        for row in objs:
            try:
                self.kind.check_unused(row)
            except Conflict as conflict:
                protected.append(str(conflict))
        # Read-only rows that belong to a definition go with it, so their permissions do not count.
        return deleted, counts, set(), protected

    def delete_model(self, request: HttpRequest, obj: models.Model) -> None:
        self.kind_for(request).delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: models.QuerySet[Any]) -> None:
        for row in queryset:
            self.kind_for(request).delete(row)
