from collections.abc import Iterable
from typing import Any

import yaml
from django import forms
from unfold import widgets


def code_area(rows: int, placeholder: str = "", *, is_numbered: bool = False) -> forms.Widget:
    attributes = {"rows": rows, "spellcheck": "false", "placeholder": placeholder, "class": "jc-code"}
    attributes |= {"data-numbered": "", "wrap": "off"} if is_numbered else {}
    return widgets.UnfoldAdminTextareaWidget(attributes)  # type: ignore[no-any-return]


def text_input(placeholder: str = "") -> forms.Widget:
    attributes = {"placeholder": placeholder, "autocomplete": "off"}
    return widgets.UnfoldAdminTextInputWidget(attributes)  # type: ignore[no-any-return]


def forget_on_leaving(field: forms.Field) -> None:
    """For a field that may hold a secret, which the browser's Back button would show."""
    field.widget.attrs |= {"autocomplete": "off", "data-secret": ""}


def choice_field(values: Iterable[str], **options: Any) -> forms.ChoiceField:
    choices = [(str(each), str(each)) for each in values]
    return forms.ChoiceField(choices=choices, widget=widgets.UnfoldAdminSelectWidget, **options)


class _Dumper(yaml.SafeDumper):
    """JCS reads each value as it is typed, so a number in a string needs no quotes."""

    yaml_implicit_resolvers = {
        first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, bool | int | float | str):
            text = str(data).lower() if isinstance(data, bool) else str(data)
            return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
    return text.removesuffix("...\n")
