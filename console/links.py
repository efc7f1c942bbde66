from django.db.models import Model
from django.http import QueryDict
from django.urls import reverse
from django.utils.html import format_html

_SHOWN_WHOLE = 20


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
    words = str(text or row)
    return format_html('<a href="{}" class="jc-link"{}>{}</a>', page_of(row), title_of(words), words)


def title_of(name: str) -> str:
    """The attribute that shows a long name whole, where the stylesheet shortens it."""
    return format_html(' title="{}"', name) if len(name) > _SHOWN_WHOLE else ""
