"""Keeps a page of a list as quick with a million rows as with a thousand.

Asked for the newest rows of one project, PostgreSQL likes to walk the primary key backwards, expecting to meet them
soon. If they are all old, it reads the whole table. So such a list is ordered by `id + 0`, which only the index made
for it can supply.
"""

from typing import Any

from django.contrib.postgres.indexes import GinIndex, OpClass
from django.db import models
from django.db.models import F, QuerySet, lookups
from django.db.models.functions import Upper

POSITION = "position"


def listed_by(noun: str, field: str, key: str = "id") -> models.Index:
    return models.Index(F(field), F(key) + 0, name=f"{noun}_listed_by_{field}")


def searchable_names(noun: str) -> models.Index:
    """For `name__icontains` and `name__iexact`."""
    return GinIndex(OpClass(Upper("name"), name="gin_trgm_ops"), name=f"{noun}_by_part_of_name")


def with_position(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Annotates the id as POSITION, in the form that suits the filters. A list orders and pages by that."""
    if POSITION in rows.query.annotations:
        return rows
    indexed = {name for index in rows.model._meta.indexes if (name := index.name.partition("_listed_by_")[2])}
    is_narrowed = any(_field_pinned_by(condition, rows.model) in indexed for condition in rows.query.where.children)
    annotated: QuerySet[Any] = rows.annotate(**{POSITION: F("pk") + 0 if is_narrowed else F("pk")})
    return annotated


def _field_pinned_by(condition: Any, model: type[models.Model]) -> str | None:
    is_one_of_one = isinstance(condition, lookups.In) and isinstance(condition.rhs, list) and len(condition.rhs) == 1
    field = getattr(condition.lhs, "target", None) if is_one_of_one or isinstance(condition, lookups.Exact) else None
    return field.name if field and field.model is model else None
