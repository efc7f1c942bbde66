"""Forms made from the API's own schemas. They only turn text into a document; the schema does the checking."""

import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from django import forms
from django.conf import settings
from django.utils.html import escape
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldBooleanSwitchWidget

from console.widgets import as_yaml, choice_field, code_area, forget_on_leaving, text_input
from jcs_common.errors import Invalid, UserError
from jcs_common.formats.documents import VERBATIM_MAPPINGS, Document, load_one

_ACRONYMS = {"ssh": "SSH", "url": "URL"}


class Style(Enum):
    SWITCH = auto()
    CHOICE = auto()
    LINE = auto()
    PASSWORD = auto()
    TEXT = auto()  # Several lines.
    NAMES = auto()  # A list, with commas.
    YAML = auto()


@dataclass(frozen=True)
class Layout:
    """Fields are named by their path, like `ssh.host`. Those that no section lists come last."""

    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)
    styles: Mapping[str, Style] = field(default_factory=dict)
    choices: Mapping[str, Callable[[], Iterable[str]]] = field(default_factory=dict)
    examples: Mapping[str, str] = field(default_factory=dict)
    more_help: Mapping[str, Callable[[], str]] = field(default_factory=dict)
    secrets: Sequence[str] = ()  # The fields into which one may be typed.


@dataclass(frozen=True)
class _Entry:
    path: str
    info: FieldInfo
    style: Style
    stored: Any

    @property
    def default(self) -> Any:
        default = None if self.info.is_required() else self.info.default
        return default.model_dump(exclude_unset=True) if isinstance(default, BaseModel) else default

    @property
    def text(self) -> str:
        value = self.stored
        if value is None or (not value and value == self.default):
            return ""
        if self.style == Style.NAMES and isinstance(value, list):
            is_plain = value not in ([], ["all"]) and not any(set(each) & set(",[") for each in value)
            return ", ".join(value) if is_plain else json.dumps(value, ensure_ascii=False)
        if self.style == Style.YAML:
            return as_yaml(value)
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)

    def read(self, typed: str) -> Any:
        if typed.strip() == self.text.strip():  # Unedited: keep the stored value, since its text may be lossy.
            return self.stored
        if not typed.strip():
            return None
        if self.style == Style.NAMES:
            names = (
                _load(typed) if typed.startswith("[") else [each.strip() for each in typed.split(",") if each.strip()]
            )
            return typed if names == [typed] else names
        if self.style == Style.YAML and self.path in VERBATIM_MAPPINGS:
            return _load(f"{self.path}:\n{textwrap.indent(typed, ' ')}")[self.path]
        if self.style == Style.YAML:
            return _load(typed)
        if list in _types_in(self.info.annotation) and typed.startswith('["'):
            with suppress(Invalid):
                return _load(typed)
        return typed


def _load(text: str) -> Any:
    return load_one(text.encode(), settings.JCS_LIMITS).data


def _types_in(annotation: Any) -> set[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _types_in(arguments[0])
    if origin in (Union, UnionType):
        return {each for argument in arguments for each in _types_in(argument)} - {NoneType}
    return {origin or annotation}


def _style_of(info: FieldInfo) -> Style:
    types = _types_in(info.annotation)
    if types == {bool}:
        return Style.SWITCH
    if all(issubclass(each, StrEnum) for each in types):
        return Style.CHOICE
    if types <= {str, int, float}:
        return Style.LINE
    return Style.NAMES if types == {list} else Style.YAML


def _entries(spec: type[BaseModel], layout: Layout, stored: Mapping[str, Any], prefix: str = "") -> Iterator[_Entry]:
    listed = [path for paths in layout.sections.values() for path in paths]
    for name, info in spec.model_fields.items():
        if any(each.startswith(f"{prefix}{name}.") for each in listed):
            (inner,) = _types_in(info.annotation)
            yield from _entries(inner, layout, stored.get(name) or {}, f"{prefix}{name}.")
        elif name != "kind":
            style = Style.CHOICE if prefix + name in layout.choices else _style_of(info)
            yield _Entry(prefix + name, info, layout.styles.get(prefix + name, style), stored.get(name))


class DocumentForm(forms.Form):
    def document(self) -> Document:
        raise NotImplementedError

    def refuse(self, refusal: UserError) -> None:
        for problem in refusal.problems:
            path = problem.attr or ""
            while path and path not in self.fields:
                path = path.rpartition(".")[0]
            within = (problem.attr or "").removeprefix(path).removeprefix(".")
            within = "" if path and within.isdecimal() else within  # The sentence names the item of the list.
            self.add_error(path or None, str(replace(problem, attr=within)))

    def sections(self) -> list[tuple[str, list[forms.BoundField], bool]]:
        """Each one's title, its fields, and whether it starts folded."""
        return [("", list(self), False)]


class YamlForm(DocumentForm):
    definition = forms.CharField(
        label="YAML",
        strip=False,  # The first line's indent counts.
        widget=code_area(18, is_numbered=True),
        help_text="The same fields as in a file for <code>jcs apply</code>.",
    )

    def document(self) -> Document:
        return load_one(self.cleaned_data["definition"].encode(), settings.JCS_LIMITS)

    def refuse(self, refusal: UserError) -> None:
        """Above the field, since below it is out of view."""
        self.add_error(None, forms.ValidationError([str(problem) for problem in refusal.problems]))


class SpecForm(DocumentForm):
    def __init__(
        self, data: Any, spec: type[BaseModel], layout: Layout, stored: Mapping[str, Any], fixed: Sequence[str] = ()
    ) -> None:
        super().__init__(data)
        self._layout, self._entries = layout, list(_entries(spec, layout, stored))
        for entry in self._entries:
            self.fields[entry.path] = made = self._field_for(entry)
            words = (_ACRONYMS.get(each, each) for each in entry.path.rpartition(".")[2].split("_"))
            made.label = (label := " ".join(words))[0].upper() + label[1:]
            made.help_text = _with_code(entry.info.description or "") + layout.more_help.get(entry.path, str)()
            made.required, made.disabled = entry.info.is_required(), entry.path in fixed
            if entry.path in layout.secrets:
                forget_on_leaving(made)

    def _field_for(self, entry: _Entry) -> forms.Field:
        value = entry.default if entry.stored is None else entry.stored
        if entry.style == Style.SWITCH:
            return forms.BooleanField(initial=value, widget=UnfoldBooleanSwitchWidget)
        if entry.style == Style.CHOICE:
            if listed := self._layout.choices.get(entry.path):
                return choice_field(listed(), initial=value)
            (keywords,) = _types_in(entry.info.annotation)
            # A browser sends the first option of a field that has no value.
            return choice_field(["", *keywords] if entry.info.default is None else keywords, initial=value)
        usual = replace(entry, stored=entry.default).text.strip() if entry.default else ""
        example = self._layout.examples.get(entry.path, usual)
        if entry.style in (Style.TEXT, Style.YAML):
            rows = min(max((entry.text or example).strip().count("\n") + 1, 2), 12)
            return forms.CharField(initial=entry.text, strip=False, widget=code_area(rows, example))
        if entry.style == Style.PASSWORD:
            # A stored password is never sent to the browser, only its placeholder.
            shown = self.data.get(entry.path, entry.text) == entry.text
            widget = UnfoldAdminPasswordWidget({"autocomplete": "new-password"}, render_value=shown)
            return forms.CharField(initial=entry.text, widget=widget)
        return forms.CharField(initial=entry.text, widget=text_input(example))

    def document(self) -> Document:
        data: dict[str, Any] = {}
        for entry in self._entries:
            value = self.cleaned_data[entry.path]
            try:
                if entry.style not in (Style.SWITCH, Style.CHOICE):
                    value = entry.read(value.replace("\r\n", "\n"))
            except UserError as refusal:
                raise Invalid.of([replace(problem, attr=entry.path) for problem in refusal.problems]) from None
            outer, _, name = entry.path.rpartition(".")
            if value not in (None, ""):
                (data.setdefault(outer, {}) if outer else data)[name] = value
        return Document(data)

    def sections(self) -> list[tuple[str, list[forms.BoundField], bool]]:
        listed = {path for paths in self._layout.sections.values() for path in paths}
        found = [(title, [self[path] for path in paths], False) for title, paths in self._layout.sections.items()]
        if rest := [each for each in self if each.name not in listed]:
            found.append(("More" if found else "", rest, bool(found) and not any(each.errors for each in rest)))
        return found


def _with_code(text: str) -> str:
    parts = escape(text).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))
