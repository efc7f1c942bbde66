"""What a user can do to a row. Each is both an action on a list and a button on the row's page."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from unfold.widgets import UnfoldAdminSelectWidget

from accounts.access import Caller
from accounts.authentication import admin_caller
from clusters.models import Cluster
from console.access import Who
from console.links import page_of
from jcs_common.errors import UserError

MOST_ROWS = 2000
_NAMED, _EXPLAINED = 10, 50


class ClusterChoice(forms.Form):
    cluster = forms.ModelChoiceField(
        Cluster.objects.order_by("name"), to_field_name="name", widget=UnfoldAdminSelectWidget
    )


@dataclass(frozen=True)
class Operation:
    name: str
    label: str
    icon: str
    act: Callable[..., object]  # Takes the row, the caller, and the form's fields by name.
    done: str
    warning: str = ""  # Set for destructive operations, which ask for confirmation.
    form: type[forms.Form] = forms.Form
    initial: Callable[[Any], dict[str, Any]] = field(default=lambda row: {})
    applies: Callable[[Any], object] = field(default=lambda row: True)
    consequences: Callable[[Any], Iterable[str]] = field(default=lambda row: ())  # For the confirmation.
    who: Who | None = None  # If fewer may do it than may change the row.
    about_one_row: bool = False  # Its form is left out when several rows are ticked.
    removes: bool = False
    makes: bool = False  # `act` returns a new row, which is shown next.
    together: Callable[[Any], object] | None = None  # Rows with the same answer go to `act` at once, as a list.

    def as_action(self) -> tuple[Callable[..., HttpResponse], str, str]:
        def action(model_admin: admin.ModelAdmin[Any], request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
            return self.run(model_admin, request, list(rows[: MOST_ROWS + 1]), request.get_full_path())

        return action, self.name, self.label + ("…" if self.asks else "")

    @property
    def asks(self) -> bool:
        return bool(self.warning or self.form.base_fields)

    def run(
        self, model_admin: admin.ModelAdmin[Any], request: HttpRequest, rows: Sequence[Model], back: str
    ) -> HttpResponse:
        if url_has_allowed_host_and_scheme(asked := request.POST.get("back", ""), allowed_hosts=None):
            back = asked
        if not 0 < len(rows) <= MOST_ROWS:
            messages.error(request, f"An action takes 1 to {MOST_ROWS:,} rows. Nothing was done.")
            return HttpResponseRedirect(back)
        if not model_admin.may_change(request, *rows, operation=self):  # type: ignore[attr-defined]
            raise PermissionDenied
        is_confirmed = "confirmed" in request.POST or (request.method == "POST" and not self.asks)
        form = self.form(request.POST if is_confirmed else None, initial=self.initial(rows[0]))
        if self.about_one_row and len(rows) > 1:
            form.fields.clear()
        if not form.is_valid():
            context = {"operation": self, "rows": rows, "named": rows[:_NAMED], "form": form, "back": back}
            context |= {"consequences": [each for row in rows[:_EXPLAINED] for each in self.consequences(row)]}
            context |= {"list_url": page_of(model_admin.model, "changelist")}
            context |= {"title": self.label, "opts": model_admin.opts, **model_admin.admin_site.each_context(request)}
            return TemplateResponse(request, "console/confirm.html", context)
        done = self._act_on_each(request, rows, admin_caller(request), form.cleaned_data)
        if self.makes and len(done) == 1:
            back = page_of(done[0])
        elif done and self.removes:
            back = back if "/change/" not in back else page_of(model_admin.model, "changelist")
        return HttpResponseRedirect(back)

    def _act_on_each(
        self, request: HttpRequest, rows: Sequence[Model], caller: Caller, fields: dict[str, Any]
    ) -> list[Model]:
        """One that is refused does not stop the others."""
        done: list[Model] = []
        refusals, groups = [], defaultdict(list)
        for row in rows:
            groups[self.together(row) if self.together else row].append(row)
        for group in groups.values():
            able = [row for row in group if self.applies(row)]
            refusals += [f"{row}: “{self.label}” does not apply to it just now." for row in group if row not in able]
            try:
                if able:
                    made = self.act(able if self.together else able[0], caller, **fields)
                    done += [made] if self.makes and isinstance(made, Model) else able
            except UserError as refusal:
                refusals.append(f"{able[0]}: {refusal}")
        for sentence in refusals[:_NAMED]:
            messages.error(request, sentence)
        if refusals[_NAMED:]:
            messages.error(request, f"{len(refusals) - _NAMED:,} more were refused.")
        if done:
            messages.success(request, f"{self.done}: {done[0] if len(done) == 1 else f'{len(done):,}'}.")
        return done
