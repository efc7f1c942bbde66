"""`jcs apply`: many definitions at once, all or none."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import transaction

from accounts.access import Caller
from accounts.definitions import ProjectDefinition
from clusters.catalogue import FlavourDefinition, ImageDefinition
from clusters.definitions import ClusterDefinition
from events.definitions import WebhookDefinition
from experiments.models import Schedule
from experiments.schedules.definitions import ScheduleDefinition
from inference.definitions import ServiceDefinition, warnings_of
from inference.models import Service
from jcs_common.db.definitions import Definition
from jcs_common.errors import Forbidden, Invalid, unknown
from jcs_common.formats.documents import Document
from jobs.definitions import QueueDefinition
from storage.definitions import StoreDefinition

_FOR_OPERATORS: list[Definition[Any, Any]] = [
    ClusterDefinition(),
    FlavourDefinition(),
    ImageDefinition(),
    StoreDefinition(),
    QueueDefinition(),
]


def apply_all(documents: Sequence[Document], caller: Caller, project: str | None) -> list[dict[str, Any]]:
    """Members may apply their project's services and schedules, admins also its webhooks and itself, operators all."""
    in_project: list[Definition[Any, Any]] = [
        kind(caller, project) for kind in (WebhookDefinition, ServiceDefinition, ScheduleDefinition)
    ]
    # Kinds are saved in this order, so a definition may refer to an earlier kind wherever that stands in the file.
    kinds = [ProjectDefinition(caller), *_FOR_OPERATORS, *in_project]
    parsed: dict[tuple[Definition[Any, Any], str, str | None], tuple[Any, Document]] = {}
    for document in chain.from_iterable(each.items() for each in documents):
        with document.locating():
            kind = _kind_of(document.data, kinds)
            if kind in _FOR_OPERATORS and not caller.user.is_superuser:
                raise Forbidden(f"Only operators may change a {kind.kind.lower()}.")
            spec = kind.parse(document.data)
            if (key := (kind, spec.name, getattr(spec, "project", None))) in parsed:
                raise Invalid(f"The {kind.kind.lower()} {spec.name!r} is defined twice.", attr="name")
            parsed[key] = spec, document
    for (kind, *_), (spec, document) in parsed.items():
        with document.locating():
            kind.try_out(spec)
    outcomes = {}
    with transaction.atomic():
        for key in sorted(parsed, key=lambda each: kinds.index(each[0])):
            outcomes[key] = _save(key[0], *parsed[key], is_in_project=key[0] in in_project)
    return [outcomes[key] for key in parsed]


def _save(kind: Definition[Any, Any], spec: Any, document: Document, *, is_in_project: bool) -> dict[str, Any]:
    with document.locating():
        row, outcome = kind.save(spec)
    place = {"project": row.project.name} if is_in_project else {}
    answer: dict[str, Any] = {"kind": kind.kind, "name": spec.name, **place, "outcome": outcome, **kind.shown_once(row)}
    if isinstance(row, Service) and (warnings := warnings_of(row)):
        answer["warnings"] = warnings
    if isinstance(row, Schedule) and row.new_warnings:
        answer["warnings"] = row.new_warnings
    return answer


def _kind_of(data: Any, kinds: Sequence[Definition[Any, Any]]) -> Definition[Any, Any]:
    names = [kind.kind for kind in kinds]
    if not isinstance(data, dict) or not isinstance(data.get("kind"), str):
        detail = f"Each definition is a mapping with a kind: {', '.join(names)}. A task goes to `jcs submit`."
        raise Invalid(detail, code="required", attr="kind")
    word = data["kind"].strip().casefold()
    for kind in kinds:
        if kind.kind.casefold() == word:
            return kind
    raise Invalid(unknown("kind", data["kind"], names), code="unknown_kind", attr="kind")
