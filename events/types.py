"""The types that events can have. Only the apps above this one know them, so they plug them in."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from jcs_common.errors import unknown

_of_projects: set[str] = set()
_of_operators: set[str] = set()


def register(subject: str, states: Iterable[str], *, has_project: bool = True) -> None:
    (_of_projects if has_project else _of_operators).update(f"{subject}.{state}" for state in states)


def matching(pattern: str, *, in_project: bool = True) -> set[str]:
    """A pattern that could match nothing is a mistake, so it raises."""
    known = _of_projects if in_project else _of_projects | _of_operators
    if found := {each for each in known if len(pattern) < 100 and fnmatchcase(each, pattern)}:
        return found
    raise ValueError(unknown("type of event", pattern, sorted({*known, *(f"{t.partition('.')[0]}.*" for t in known)})))
