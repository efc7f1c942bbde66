"""Columns for lists."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin

from console.links import shortened
from console.templatetags import console as tags


def _column(show: Callable[[Any], str], field: str, title: str) -> Callable[[Any], str]:
    def column(row: Any) -> str:
        return show(getattr(row, field))

    column.__name__ = f"{field}_shown"
    return admin.display(description=title or field)(column)


def name(title: str, field: str = "") -> Callable[[Any], str]:
    """A row's own name, or that in one of its fields."""

    def column(row: Any) -> str:
        return shortened(getattr(row, field) if field else row)

    column.__name__ = f"{field or 'name'}_shown"
    return admin.display(description=title)(column)


def badge(field: str) -> Callable[[Any], str]:
    return _column(tags.badge, field, field)


def ago(field: str, title: str) -> Callable[[Any], str]:
    return _column(tags.ago, field, title)


def brief(field: str) -> Callable[[Any], str]:
    return _column(tags.brief, field, field)


def pairs(field: str, title: str = "") -> Callable[[Any], str]:
    return _column(tags.pairs, field, title)


def moment(field: str, title: str) -> Callable[[Any], str]:
    return _column(lambda value: f"{value:%Y-%m-%d %H:%M:%S}", field, title)


def yes_or_no(field: str, title: str) -> Callable[[Any], str]:
    """The theme would show a plain no as a red cross."""
    return _column(lambda value: "yes" if value else "no", field, title)
