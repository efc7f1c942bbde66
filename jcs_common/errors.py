"""Errors that reach the user, each with a code, a sentence and a place."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from typing_extensions import Self


@dataclass(frozen=True)
class Problem:
    code: str
    detail: str
    attr: str | None = None

    def __str__(self) -> str:
        return f"{self.attr}: {self.detail}" if self.attr else self.detail


class UserError(Exception):
    status = 400
    default_code = "invalid"
    retry_after: int | None = None  # Seconds.

    def __init__(self, detail: str, *, code: str | None = None, attr: str | None = None) -> None:
        super().__init__(detail)
        self.problems = [Problem(code or self.default_code, detail, attr)]

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        refusal = cls(problems[0].detail)
        refusal.problems = list(problems)
        return refusal

    def __str__(self) -> str:
        return "\n".join(str(problem) for problem in self.problems)


class Invalid(UserError):
    pass


class Forbidden(UserError):
    status = 403
    default_code = "permission_denied"


class NotFound(UserError):
    status = 404
    default_code = "not_found"


class Conflict(UserError):
    status = 409
    default_code = "conflict"


class TooLarge(UserError):
    status = 413
    default_code = "limit_exceeded"


class Throttled(UserError):
    status = 429
    default_code = "throttled"

    def __init__(self, detail: str, seconds: int) -> None:
        super().__init__(f"{detail} Try again in {seconds} s.")
        self.retry_after = seconds


class ServiceUnavailable(UserError):
    status = 503
    default_code = "unavailable"
    retry_after = 1


def shown(value: object, limit: int = 60) -> str:
    """Quote a user's value for a message, keeping the message short and on one line."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "…")


def unknown(noun: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` does not exist, and which valid name is nearest."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    sentence = f"Unknown {noun} {shown(name)}."
    if not by_folded:
        return f"{sentence} There are none."
    typed = name[:200].casefold()
    if close := difflib.get_close_matches(typed, by_folded, n=1):
        return f"{sentence} Did you mean {by_folded[close[0]]!r}?"
    if len(by_folded) == 1:
        return f"{sentence} There is only {by_folded.popitem()[1]!r}."
    ranked = difflib.get_close_matches(typed, by_folded, n=5, cutoff=0)
    return f"{sentence} The nearest are: {', '.join(by_folded[key] for key in ranked)}."
