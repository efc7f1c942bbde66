"""Indexes that keep a page of a list as quick with a million rows as with a thousand."""

from django.contrib.postgres.indexes import GinIndex, OpClass
from django.db import models
from django.db.models.functions import Upper


def newest_by(noun: str, field: str) -> models.Index:
    return models.Index(fields=[field, "id"], name=f"{noun}_by_{field}")


def searchable_names(noun: str) -> models.Index:
    """For `name__icontains` and `name__iexact`."""
    return GinIndex(OpClass(Upper("name"), name="gin_trgm_ops"), name=f"{noun}_by_part_of_name")
