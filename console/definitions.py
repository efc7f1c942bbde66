"""Pages for what is defined by name. They go through the API's own validation."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ClassVar

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from pydantic import BaseModel

from accounts.access import Caller
from accounts.authentication import admin_caller
from accounts.models import DEFAULT_PROJECT
from console.access import Who, projects_of
from console.base import Context, ReadOnlyAdmin
from console.links import page_of
from console.merging import merged
from console.operations import Operation
from console.spec_forms import DocumentForm, Layout, SpecForm, YamlForm
from console.widgets import as_yaml, forget_on_leaving
from jcs_common.db.definitions import Definition, lock_definitions
from jcs_common.errors import Invalid, NotFound, UserError
from jcs_common.formats.documents import Document, load_one
from jcs_common.formats.schema import given

KindFor = Callable[[Caller], Definition[Any, Any]]


def project_names(request: HttpRequest, who: Who = Who.MEMBERS) -> list[str]:
    return sorted((each.name for each in projects_of(request, who)), key=lambda name: (name != DEFAULT_PROJECT, name))


def deleting(kind_for: KindFor, warning: str, dependants: Callable[[Any], Iterable[str]] = lambda row: ()) -> Operation:
    return Operation(
        "delete",
        "Delete",
        "delete",
        lambda row, caller: kind_for(caller).delete(row),
        "Deleted",
        warning,
        consequences=dependants,
        removes=True,
    )


def setting_status(kind_for: KindFor, status: str, name: str, label: str, icon: str, warning: str = "") -> Operation:
    @transaction.atomic
    def act(row: Any, caller: Caller) -> None:
        lock_definitions()
        kind = kind_for(caller)
        if not (current := kind.model._default_manager.filter(pk=row.pk).first()):
            raise NotFound("It has been deleted.")
        kind.apply(kind.parse(kind.describe(current) | {"status": status}))

    return Operation(name, label, icon, act, f"Now {status}", warning, applies=lambda row: row.status != status)


def _stated(spec: BaseModel) -> dict[str, Any]:
    return spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"kind"})


def _gist(consequence: str) -> str:
    """Without its list of names, which in a busy queue changes between two clicks."""
    return consequence.partition(":")[0]


class DefinitionAdmin(ReadOnlyAdmin):
    kind_for: ClassVar[KindFor]
    layout: ClassVar[Layout] = Layout()
    example: ClassVar[str]
    page_template = "console/definition.html"
    search_fields = ["name"]
    ordering = ["name"]

    def kind(self, request: HttpRequest) -> Definition[Any, Any]:
        return type(self).kind_for(admin_caller(request))

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may_change(request)

    def stored(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        return self.kind(request).describe(row)

    def consequences(self, row: Any, spec: Any) -> Iterable[str]:
        """What saving would do to other things. The user has to confirm it."""
        return ()

    def page_context(self, request: HttpRequest, row: Any) -> Context:
        """The options and setup lines of what all projects share are for operators alone, as in the API."""
        is_shown = request.user.is_superuser or self.access.read != Who.EVERYONE
        return {"definition": self._yaml(request, row) if is_shown else ""}

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._edit(request, None)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" or "edit" in request.GET:
            return self._edit(request, self.row_to_show(request, object_id))
        return super().change_view(request, object_id)

    def _yaml(self, request: HttpRequest, row: Any) -> str:
        defaults = self.kind(request).spec.model_fields
        return as_yaml(
            {
                name: value
                for name, value in self.stored(request, row).items()
                if value not in (None, "", {}) and value != defaults[name].default
            }
        )

    def _edit(self, request: HttpRequest, row: Any) -> HttpResponse:
        if not (self.may_change(request, row) if row else self.has_add_permission(request)):
            raise PermissionDenied
        kind, posted = self.kind(request), request.POST if request.method == "POST" else None
        is_yaml = request.GET.get("edit") == "yaml" or "definition" in request.POST
        form: DocumentForm
        if is_yaml:
            form = YamlForm(posted, initial={"definition": self._yaml(request, row) if row else self.example})
            if self.layout.secrets:
                forget_on_leaving(form.fields["definition"])
        else:
            stored, fixed = (self.stored(request, row), ["name", "project"]) if row else ({}, [])
            choices = {**self.layout.choices, "project": lambda: project_names(request, self.access.change)}
            form = SpecForm(posted, kind.spec, replace(self.layout, choices=choices), stored, fixed)
        consequences = []
        if form.is_valid():
            try:
                with (document := form.document()).locating():
                    spec = kind.parse(document.data)
                consequences = list(self.consequences(row, spec))
                if set(map(_gist, consequences)) <= set(map(_gist, request.POST.getlist("accepted"))):
                    return self._save(request, kind, document, spec, row)
                for name in set(self.layout.secrets) & set(form.fields):
                    form.fields[name].widget.render_value = True  # It is sent again.
            except UserError as refusal:
                form.refuse(refusal)
        title = f"Edit {row}" if row else f"Add a {self.opts.verbose_name}".replace("a image", "an image")
        other = {
            "other_form": "form" if is_yaml else "yaml",
            "back": page_of(row) if row else page_of(self.model, "changelist"),
        }
        opened = request.POST.get("as_opened") or (json.dumps(self.stored(request, row)) if row else "")
        context = {"form": form, "as_opened": opened, "consequences": [] if form.errors else consequences, **other}
        return self.render(request, "console/form.html", title, context, row)

    def _save(
        self, request: HttpRequest, kind: Definition[Any, Any], document: Document, spec: Any, row: Any
    ) -> HttpResponse:
        with document.locating():
            kind.try_out(spec)
        with document.locating(), transaction.atomic():
            if row and request.POST.get("as_opened"):
                lock_definitions()
                opened = kind.parse(load_one(request.POST["as_opened"].encode(), settings.JCS_LIMITS).data)
                current = self.stored(request, self.row_to_show(request, str(row.pk)))
                if (latest := kind.parse(current)) != opened:
                    # A typed default can differ from a field that is left out, as a cluster's `projects: all` does.
                    defaults = (given(spec).keys() - _stated(spec).keys()) & document.data.keys()
                    joined = merged(_stated(opened), _stated(spec), _stated(latest))
                    spec = kind.parse({name: document.data[name] for name in defaults} | joined)
            for name, value in kind.identity(spec).items() if row else ():
                if getattr(row, name) != value:
                    raise Invalid(f"A {name} cannot be changed.", attr=name)
            saved, outcome = kind.save(spec, must_be_new=row is None)
        for noun, secret in kind.shown_once(saved).items():
            return self.show_once(request, saved, noun, secret)
        self.message_user(request, f"{kind.kind} {saved} {outcome}.", "success")
        return HttpResponseRedirect(page_of(saved))
