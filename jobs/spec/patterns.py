"""The field `metrics`: patterns that find numbers in a log."""

from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, ValidationInfo

from jcs_common.formats.schema import FieldError, limits_of
from jobs.spec.ambiguity import TooComplex, is_exponential

STEP = "step"
LONGEST_NAME = 200
LONGEST_PATTERN = 500
_EXAMPLE = r"loss=(\S+)"


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    """An RE2 expression for bytes of many lines. No match spans two of them."""
    return _compile(f"(?m){pattern}")


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.never_nl, options.log_errors, options.max_mem = True, False, 1 << 20
    return re2.compile(pattern.encode(), options)


@lru_cache(maxsize=256)
def _check_pattern(pattern: str) -> str:
    if len(pattern) > LONGEST_PATTERN:
        raise FieldError(f"A pattern is limited to {LONGEST_PATTERN} characters.", code="limit_exceeded")
    try:
        groups = _compile(pattern).groups
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        raise ValueError(f"This does not compile: {why}. Patterns are RE2's, without lookaround or \\1.") from None
    if not groups:
        raise ValueError(f"Put the value in a group, like {_EXAMPLE}.")
    try:
        if is_exponential(pattern):
            raise ValueError(
                "This could take exponential time, since a repeated group can match the same text in several ways."
                f" Write it without that repeat, like {_EXAMPLE}."
            )
    except TooComplex:
        raise ValueError(f"This has too many repeats to be checked. Write it more simply, like {_EXAMPLE}.") from None
    return pattern


def _check_names(patterns: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    if len(patterns.keys() - {STEP}) > (limit := limits_of(info).metric_names):
        raise FieldError(f"A job is limited to {limit} metrics (JCS_MAX_METRIC_NAMES).", code="limit_exceeded")
    if patterns.keys() == {STEP}:
        raise FieldError(f"This gives only the step. Add a metric, like loss: '{_EXAMPLE}'.", STEP)
    return patterns


def _check_name(name: str) -> str:
    if not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(f"A metric's name has 1 to {LONGEST_NAME} characters.")
    return name


_Name = Annotated[str, AfterValidator(_check_name)]
_Pattern = Annotated[str, AfterValidator(lambda pattern: _check_pattern(pattern))]
Patterns = Annotated[dict[_Name, _Pattern], AfterValidator(_check_names)]
