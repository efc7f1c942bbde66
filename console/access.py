"""Who may see and change the rows of a page. The projects come from `Caller`, as they do in REST."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from accounts.access import Caller
from accounts.authentication import admin_caller
from accounts.models import Project


class Who(Enum):
    OPERATORS = auto()
    ADMINS = auto()  # Of the row's project, as are the next two.
    MEMBERS = auto()
    VIEWERS = auto()
    OWNER = auto()  # The row's user.
    EVERYONE = auto()


_PROJECTS_OF = {Who.ADMINS: Caller.administered, Who.MEMBERS: Caller.worked_in, Who.VIEWERS: Caller.projects}


@dataclass(frozen=True)
class Access:
    """A page that says nothing is for operators."""

    read: Who = Who.OPERATORS
    change: Who = Who.OPERATORS
    project: str = "project"  # The lookup from a row to its project.

    def rows_for(self, who: Who, request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
        if request.user.is_superuser or who == Who.EVERYONE:
            return rows
        if who == Who.OPERATORS:
            return rows.none()
        if who == Who.OWNER:
            return rows.filter(user=request.user.pk)
        # Literal ids, unlike a subquery, let PostgreSQL choose an index by them.
        return rows.filter(**{f"{self.project}__in": [each.pk for each in projects_of(request, who)]})

    def allows(self, who: Who, request: HttpRequest, *rows: Model) -> bool:
        if request.user.is_superuser:
            return True
        ids = {row.pk for row in rows}
        return self.rows_for(who, request, type(rows[0])._default_manager.filter(pk__in=ids)).count() == len(ids)


def of_project(path: str = "project") -> Access:
    return Access(Who.VIEWERS, Who.MEMBERS, path)


def for_admins(path: str = "project") -> Access:
    return Access(Who.ADMINS, Who.ADMINS, path)


SHARED = Access(read=Who.EVERYONE)


def projects_of(request: HttpRequest, who: Who) -> list[Project]:
    """Those in which the user is one of `who`. A page asks many times, so the answer is kept for the request."""
    known: dict[Who, list[Project]] = vars(request).setdefault("projects_by_role", {})
    if who not in known:
        known[who] = list(_PROJECTS_OF[who](admin_caller(request)).order_by("name")) if who in _PROJECTS_OF else []
    return known[who]


def is_among(request: HttpRequest, who: Who) -> bool:
    """Whether there can be a row at all for which the user is one of `who`."""
    if not request.user.is_active:
        return False
    return request.user.is_superuser or who in (Who.EVERYONE, Who.OWNER) or bool(projects_of(request, who))


def visible(request: HttpRequest, rows: QuerySet[Any]) -> QuerySet[Any]:
    """For rows of another page's model."""
    if request.user.is_superuser:
        return rows
    if rows.model is User:
        return rows.filter(pk__in=User.objects.filter(memberships__project__in=projects_of(request, Who.VIEWERS)))
    access: Access = getattr(admin.site.get_model_admin(rows.model), "access", Access())
    return access.rows_for(access.read, request, rows)


class VisibleChoices(admin.RelatedFieldListFilter):
    """Django's own filter would name every project and every user."""

    def field_choices(self, field: Any, request: HttpRequest, model_admin: Any) -> Any:
        ordering = self.field_admin_ordering(field, request, model_admin)
        rows = visible(request, field.related_model._default_manager.order_by(*ordering))
        return [(row.pk, str(row)) for row in rows]

    def has_output(self) -> bool:
        """Django ignores a filter that has only one choice, even if the address sets it."""
        return bool(self.used_parameters) or super().has_output()
