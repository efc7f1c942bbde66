"""Tells whether two jobs run the same thing, their inputs aside."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

# What follows from retries, the time limit, other jobs, or earlier attempts.
_NOT_OF_RUN = frozenset({"retries", "retry_on"})
_NOT_OF_NEEDS = frozenset({"time_limit", "too_long_for", "moves_data", "anchored_to", "prefer", "avoid", "move_to"})


def spec_digest(
    run_spec: Mapping[str, Any],
    requirements: Mapping[str, Any],
    params: Mapping[str, str],
    store_id: int,
    ending: str,
    is_repeat: bool = False,
) -> int | None:
    """None for a job that is like no other: nothing is known of its `paths`. `ending` is that of a member's name."""
    if run_spec["paths"] or run_spec["listens"]:
        return None
    parts = [_without(run_spec, _NOT_OF_RUN), _without(requirements, _NOT_OF_NEEDS), params, store_id]
    text = msgspec.json.encode(parts, order="sorted")
    # A sweep repeats a setting to have it run again, and its program may read the index.
    if is_repeat or b"JCS_SWEEP_INDEX" in text:
        text += ending.encode()
    return int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True)


def _without(fields: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
