from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html


def page_of(what: Model | type[Model], page: str = "change", *arguments: object) -> str:
    row = [what.pk] if isinstance(what, Model) else []
    return reverse(f"admin:{what._meta.app_label}_{what._meta.model_name}_{page}", args=[*row, *arguments])


def link_to(row: Model, text: object = None) -> str:
    return format_html('<a href="{}" class="jc-link">{}</a>', page_of(row), text or row)
