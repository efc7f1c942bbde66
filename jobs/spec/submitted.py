"""A job's fields as its task's document has them."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from jcs_common.formats.names import normalise
from jobs.spec.graph import default_name
from jobs.spec.schema import JobFields

# A document holds every scalar as text.
_TYPED: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(field.annotation or Any)
    for name, field in JobFields.model_fields.items()
    if field.annotation in (bool, int, int | None)
}


def jobs_in(document: Mapping[str, Any]) -> dict[str | None, Mapping[str, Any]]:
    """By name. A job whose fields are at the top has none."""
    if not document.get("jobs"):
        return {None: document}
    return {normalise(job.get("name") or default_name(index)): job for index, job in enumerate(document["jobs"])}


def fields_of(
    jobs: Mapping[str | None, Mapping[str, Any]], name: str, own_params: Mapping[str, str] | None
) -> dict[str, Any]:
    """`own_params` are those of a member, and take the place of its sweep or its search."""
    written = jobs.get(None) or jobs.get(name if own_params is None else name.rpartition(".")[0], {})
    fields = {
        key: _TYPED[key].validate_python(value) if key in _TYPED else value
        for key, value in written.items()
        if key in JobFields.model_fields and key not in ("sweep", "search", "max_running") and value is not None
    }
    return fields | {"params": fields.get("params", {}) | dict(own_params)} if own_params else fields
