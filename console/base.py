"""What all pages share: state is read-only, and changes only through operations."""

import re
from collections.abc import Callable, Sequence
from typing import Any, final

from django.contrib import admin
from django.contrib.admin.utils import get_fields_from_path
from django.core.exceptions import PermissionDenied
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from unfold.admin import ModelAdmin

from console.access import Access, VisibleChoices, is_among, projects_of
from console.links import page_of, with_query
from console.once import DONE_HEADER
from console.operations import Operation
from console.paging import InfinitePaginator
from jcs_common.formats.names import is_number

Context = dict[str, Any]


def is_refresh(request: HttpRequest) -> bool:
    return "JCS-Refresh" in request.headers


def frame_for(request: HttpRequest) -> str:
    """A page that refreshes itself needs no sidebar, and must not use up another page's messages."""
    return "console/bare.html" if is_refresh(request) else "admin/base_site.html"


def _filtered_by(entry: Any) -> Any:
    return entry[0] if isinstance(entry, tuple) else getattr(entry, "parameter_name", entry)


class ReadOnlyAdmin(ModelAdmin):
    access = Access()
    operations: Sequence[Operation] = ()
    linked_by: Sequence[str] = ()  # The foreign keys by which other pages link to a part of the list.
    list_parent = ""  # For a large table whose rows have their project through this foreign key.
    page_template = ""  # In place of Django's form.
    change_form_outer_before_template = "console/parts/toolbar.html"
    change_list_template = "console/list.html"
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    sortable_by: Sequence[str] = ()  # Only the order of ids has an index.

    def page_context(self, request: HttpRequest, row: Any) -> Context:
        return {}

    def rows(self) -> QuerySet[Any]:
        """All that its pages can show to anyone."""
        return self.model._default_manager.all()  # type: ignore[no-any-return]

    @final
    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return self.access.rows_for(self.access.read, request, self.rows())

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_among(request, self.access.read)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        def is_relation(entry: Any) -> bool:
            return isinstance(entry, str) and get_fields_from_path(self.model, entry)[-1].is_relation

        return [(each, VisibleChoices) if is_relation(each) else each for each in self.list_filter]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """Django filters by any of a row's own fields, from which a member could work out those that are hidden."""
        offered = [*self.linked_by, *map(_filtered_by, self.list_filter)]
        is_offered = re.sub("(__id)?(__(exact|in|isnull|gte|lt))?$", "", lookup) in offered
        return (is_offered or request.user.is_superuser) and super().lookup_allowed(lookup, value, request)

    def search(self, request: HttpRequest, rows: QuerySet[Any], term: str) -> QuerySet[Any] | None:
        """For a large table, where Django's own search would read every row."""
        return None

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def may_change(self, request: HttpRequest, *rows: Model, operation: Operation | None = None) -> bool:
        """All of these rows; or without any, some row."""
        who = (operation and operation.who) or self.access.change
        return self.access.allows(who, request, *rows) if rows else is_among(request, who)

    def get_paginator(
        self, request: HttpRequest, queryset: QuerySet[Any], per_page: int, *_: Any, **__: Any
    ) -> InfinitePaginator:
        shown = request.GET.get("p", "")
        page = int(shown) if is_number(shown) and len(shown) < 9 else 1
        parts = [] if request.user.is_superuser else self.list_parts(request)
        return InfinitePaginator(queryset, per_page, page, parts, self.list_parent)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        if not listing.multi_page:  # Django would ask again, in a form that no index serves.
            listing.result_list = listing.paginator.object_list.all()
        return listing

    def list_parts(self, request: HttpRequest) -> list[Q]:
        """Filters that together select all the rows of a user who is no operator. Each should have an index."""
        return [Q(**{self.access.project: each.pk}) for each in projects_of(request, self.access.read)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response: HttpResponse = super().changelist_view(request, {"is_refresh": is_refresh(request)})
        # An action can empty the last page. Django would then drop the list's filters along with the page.
        if "p" in request.GET and response.headers.get("Location", "").endswith("?e=1"):
            return HttpResponseRedirect(request.path + with_query(request.GET, p=None))
        if is_refresh(request) and isinstance(response, TemplateResponse):
            response.template_name = "console/parts/rows.html"
        return response

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
        found = self.search(request, queryset, term) if (term := search_term.strip()) else None
        return super().get_search_results(request, queryset, search_term) if found is None else (found, False)

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {each.name: each.as_action() for each in self.operations if self.may_change(request, operation=each)}

    def get_urls(self) -> list[URLPattern]:
        return [self.route("<path:object_id>/do/<slug:name>/", self.operation_view, "do"), *super().get_urls()]

    def route(self, pattern: str, view: Callable[..., Any], name: str) -> URLPattern:
        guarded: Callable[..., HttpResponse] = self.admin_site.admin_view(view)
        return path(pattern, guarded, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")

    def row_to_show(self, request: HttpRequest, object_id: str) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            raise Http404
        return row

    def operation_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        if not (operation := next((each for each in self.operations if each.name == name), None)):
            raise Http404
        if not self.may_change(request, operation=operation):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            return self._gone(request, object_id)
        return operation.run(self, request, [row], page_of(row))

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" or not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            return self._gone(request, object_id)
        may_change = self.may_change(request, row)
        allowed = (each for each in self.operations if may_change and self.may_change(request, operation=each))
        buttons = [(each, page_of(row, "do", each.name)) for each in allowed if each.applies(row)]
        context = {"buttons": buttons, "may_change": may_change}
        if not self.page_template:
            return super().change_view(request, object_id, extra_context=context)  # type: ignore[no-any-return]
        return self.render(request, self.page_template, str(row), context | self.page_context(request, row), row)

    def render(
        self, request: HttpRequest, template: str, title: str, context: Context, row: Model | None = None
    ) -> TemplateResponse:
        shared = {"title": title, "opts": self.opts, "original": row, "frame": frame_for(request)}
        return TemplateResponse(request, template, self.admin_site.each_context(request) | shared | context)

    def show_once(self, request: HttpRequest, row: Model, noun: str, secret: str) -> TemplateResponse:
        """Show the secret in this response, since a redirect would carry it through a cookie or the session table."""
        response = self.render(request, "console/shown_once.html", str(row), {"noun": noun, "secret": secret}, row)
        response.headers[DONE_HEADER] = page_of(row)
        return response

    def _gone(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if is_refresh(request):
            return HttpResponse(status=204)
        return self._get_obj_does_not_exist_redirect(request, self.opts, object_id)  # type: ignore[no-any-return]
