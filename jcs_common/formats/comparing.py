"""Rules for tables of params against metrics, which the console and the client share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

Value = str | float | None
_Row = TypeVar("_Row")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def ordered(rows: Iterable[_Row], value_of: Callable[[_Row], Value], descending: bool = False) -> list[_Row]:
    """Numbers, then text, then rows without a value, in either direction. Equal rows keep their order."""
    numbers: list[tuple[float, _Row]] = []
    texts: list[tuple[str, _Row]] = []
    missing = []
    for row in rows:
        if (value := value_of(row)) is None:
            missing.append(row)
        elif isinstance(value, str) and not _NUMBER.fullmatch(value):
            texts.append((value.casefold(), row))
        else:
            numbers.append((float(value), row))
    numbers.sort(key=lambda pair: pair[0], reverse=descending)
    texts.sort(key=lambda pair: pair[0], reverse=descending)
    return [*(row for _, row in numbers), *(row for _, row in texts), *missing]


def names_in(mappings: Iterable[Mapping[str, object]]) -> list[str]:
    """In the order of their first appearance."""
    found: dict[str, object] = {}
    for each in mappings:
        found.update(each)
    return list(found)


def differing(params: Sequence[Mapping[str, str]]) -> list[str]:
    """The names whose value is not the same in all."""
    return [name for name in names_in(params) if any(each.get(name) != params[0].get(name) for each in params)]


def describe_number(value: float) -> str:
    """Six significant digits, but all those of a count."""
    return f"{value:.0f}" if abs(value) < 1e12 and value == round(value) else f"{value:.6g}"


def csv_cell(value: object) -> str:
    """A number keeps all its digits. Text that a spreadsheet would run as a formula gets a leading quote."""
    text = "" if value is None else str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text) else text
