"""Joins what a form changed with what others have changed since it was opened."""

from typing import Any

from jcs_common.errors import Conflict, shown

STALE_FORM = "since you opened the form. To change it all the same, open the form again."


def merged(opened: Any, typed: Any, current: Any, path: tuple[str, ...] = ()) -> Any:
    """Mappings merge key by key, at any depth. None stands for a key that is left out."""
    if typed in (opened, current):
        return current
    if current == opened:
        return typed
    if isinstance(typed, dict) and isinstance(current, dict) and isinstance(before := opened or {}, dict):
        parts = {
            key: merged(before.get(key), typed.get(key), current.get(key), (*path, key)) for key in current | typed
        }
        return {key: value for key, value in parts.items() if value is not None}
    theirs = "removed this" if current is None else f"changed this to {shown(str(current))}"
    raise Conflict(f"Someone else has {theirs} {STALE_FORM}", attr=".".join(path))
