from django.db.models import Model
from django.http import QueryDict
from django.urls import reverse
from django.utils.html import format_html

_LONGEST = 36


def page_of(what: Model | type[Model], page: str = "change", *arguments: object) -> str:
    row = [what.pk] if isinstance(what, Model) else []
    return reverse(f"admin:{what._meta.app_label}_{what._meta.model_name}_{page}", args=[*row, *arguments])


def with_query(query: QueryDict, **changes: int | str | list[str] | None) -> str:
    """A link to the same page. None removes a parameter."""
    changed = query.copy()
    for name, value in changes.items():
        changed.setlist(name, value if isinstance(value, list) else [] if value is None else [str(value)])
    return f"?{changed.urlencode()}"


def link_to(row: Model, text: object = None) -> str:
    return format_html('<a href="{}" class="jc-link">{}</a>', page_of(row), shortened(text or row))


def shortened(name: object) -> str:
    """Without the middle of a long name, since names that belong together differ at their ends."""
    if len(whole := str(name)) <= _LONGEST:
        return whole
    return format_html('<span title="{}">{}…{}</span>', whole, whole[: _LONGEST // 2], whole[-_LONGEST // 2 + 2 :])
