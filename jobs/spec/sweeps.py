"""The field `sweep`: a grid of values, or a list of settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationInfo, WrapValidator

from jcs_common.errors import shown
from jcs_common.formats.schema import Scalar, Schema

_LARGEST = 10**18


def _param_name(name: str) -> str:
    # Hydra has names like +trainer.max_steps and model/encoder@teacher.
    if not re.fullmatch(r"\+{0,2}\w[\w./@-]*", name):
        raise ValueError(f"{shown(name)} is not a param name. Use letters, digits, '_', '.' and '-', without '--'.")
    return name


ParamName = Annotated[str, AfterValidator(_param_name)]
_Value = Annotated[Scalar, Field(coerce_numbers_to_str=True)]
Params = dict[ParamName, _Value]


def _bounds(bounds: list[int]) -> list[int]:
    if len(bounds) not in (2, 3) or bounds[2:] == [0]:
        raise ValueError("A range is [start, stop] or [start, stop, step], with a step other than 0.")
    if not range(*bounds):
        raise ValueError(f"This range is empty. It counts from {bounds[0]}, and stops before {bounds[1]}.")
    return bounds


class Range(Schema):
    range: Annotated[list[Annotated[int, Field(gt=-_LARGEST, lt=_LARGEST)]], AfterValidator(_bounds)] = Field(
        description="[start, stop] or [start, stop, step]. The stop is left out, as in Python."
    )


def by_shape(mapping: Any, other: Any) -> WrapValidator:
    """Check a value as one of two types. Pydantic's own union would report the errors of both."""
    for_mapping, for_other = TypeAdapter(mapping), TypeAdapter(other)

    def check(value: Any, _: Any, info: ValidationInfo) -> Any:
        return (for_mapping if isinstance(value, dict) else for_other).validate_python(value, context=info.context)

    return WrapValidator(check)


Choices = Annotated[list[_Value], Field(min_length=1)]
_Grid = dict[ParamName, Annotated[Range | Choices, by_shape(Range, Choices)]]
_Settings = Annotated[list[Params], Field(min_length=1)]
SweepSpec = Annotated[_Grid | _Settings, by_shape(_Grid, _Settings)]


def _values(values: Range | Sequence[str]) -> Sequence[int | str]:
    return range(*values.range) if isinstance(values, Range) else values


def size_of(sweep: SweepSpec) -> int:
    return len(sweep) if isinstance(sweep, list) else prod(len(_values(values)) for values in sweep.values())


def settings_of(sweep: SweepSpec) -> Iterator[dict[str, str]]:
    """Each member's params. In a grid, the last key changes fastest."""
    if isinstance(sweep, list):
        return iter(sweep)
    return (dict(zip(sweep, map(str, each), strict=True)) for each in product(*map(_values, sweep.values())))


def longest(values: Sequence[int | str]) -> str:
    ends = (values[0], values[-1]) if isinstance(values, range) else values
    return max(map(str, ends), key=lambda text: len(text.encode()))


def longest_settings(sweep: SweepSpec) -> list[dict[str, str]]:
    """For each set of names that a member has, the longest values. What passes a check with these passes with all."""
    if isinstance(sweep, Mapping):
        return [{name: longest(_values(values)) for name, values in sweep.items()}]
    alike: dict[frozenset[str], list[dict[str, str]]] = {}
    for setting in sweep:
        alike.setdefault(frozenset(setting), []).append(setting)
    return [{name: longest([each[name] for each in group]) for name in group[0]} for group in alike.values()]
