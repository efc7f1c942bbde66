"""Fills params into the fields that decide where a job can run: its resources and its inputs."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from jcs_common.errors import Invalid
from jcs_common.formats.limits import Limits
from jcs_common.formats.names import check_name
from jobs.spec.placeholders import PARAM, fill, filled_size
from jobs.spec.schema import JobFields, PerCluster

Holder = TypeVar("Holder", bound=PerCluster)
_LONGEST = 4096


def placeholders_in(job: JobFields) -> Iterator[str]:
    """The name of the param at each such place; empty for one that is mistyped."""
    for holder in (job, *job.per_cluster.values()):
        for value in (value for values in _templates(holder).values() for value in values.values()):
            yield from (found["param"] or "" for found in PARAM.finditer(_text(value)))


def filled(job: JobFields, own_params: Mapping[str, str], limits: Limits, prefix: str) -> JobFields:
    """`own_params` are those of a sweep's member. On a cluster with params of its own, those count."""
    common, params, per_cluster = _templates(job), job.params | dict(own_params), {}
    for name, overrides in job.per_cluster.items():
        templates = _templates(overrides)
        for field, stated in _stated(overrides).items() if overrides.params else ():
            is_replaced = field == "resources" and (overrides.flavour or overrides.resources.flavour)
            templates[field] |= {k: v for k, v in common[field].items() if k not in stated and not is_replaced}
        per_cluster[name] = _fill(
            overrides, templates, params | overrides.params, limits, f"{prefix}per_cluster.{name}"
        )
    return _fill(job, common, params, limits, prefix.removesuffix(".")).model_copy(update={"per_cluster": per_cluster})


def filled_output(job: JobFields, own_params: Mapping[str, str], limits: Limits, prefix: str) -> str:
    try:
        return check_name(_fill_text(job.output or "", job.params | dict(own_params)), limits.name_length)
    except ValueError as error:
        raise Invalid(str(error), attr=f"{prefix}output") from None


def _stated(holder: PerCluster) -> dict[str, dict[str, Any]]:
    return {"resources": holder.resources.model_dump(exclude_none=True), "inputs": dict(holder.inputs)}


def _templates(holder: PerCluster) -> dict[str, dict[str, Any]]:
    return {
        field: {key: value for key, value in values.items() if PARAM.search(_text(value))}
        for field, values in _stated(holder).items()
    }


def _text(value: str | Mapping[str, str]) -> str:
    return value if isinstance(value, str) else value.get("job", "")


def _fill(
    holder: Holder, templates: Mapping[str, Mapping[str, Any]], params: Mapping[str, str], limits: Limits, at: str
) -> Holder:
    data = _stated(holder)
    for field, values in templates.items():
        for key, value in values.items():
            try:
                text = _fill_text(_text(value), params)
            except ValueError as error:
                raise Invalid(str(error), attr=f"{at}.{field}.{key}".removeprefix(".")) from None
            data[field][key] = text if isinstance(value, str) else value | {"job": text}
    checked = PerCluster.parse(data, limits, at)
    return holder.model_copy(update={"resources": checked.resources, "inputs": checked.inputs})


def _fill_text(text: str, params: Mapping[str, str]) -> str:
    if filled_size(text, {name: len(value) for name, value in params.items()}) > _LONGEST:
        raise ValueError(f"With its params, this is longer than {_LONGEST:,} characters.")
    if PARAM.search(result := fill(text, params)):
        raise ValueError("A param that is placed here cannot hold a placeholder itself.")
    return result
