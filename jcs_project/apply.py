"""`jcs apply`: many definitions at once, all or none."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import transaction

from accounts.definitions import ProjectDefinition
from clusters.catalogue import FlavourDefinition, ImageDefinition
from clusters.definitions import ClusterDefinition
from jcs_common.definitions import Definition
from jcs_common.documents import Document
from jcs_common.errors import Invalid, unknown
from jobs.definitions import QueueDefinition
from storage.definitions import StoreDefinition

# Each may name those before it, wherever they stand in the file.
KINDS: list[Definition[Any, Any]] = [
    ProjectDefinition(),
    ClusterDefinition(),
    FlavourDefinition(),
    ImageDefinition(),
    StoreDefinition(),
    QueueDefinition(),
]
_RESERVED = ("service", "webhook")


@transaction.atomic
def apply_all(documents: Sequence[Document]) -> list[dict[str, str]]:
    parsed: dict[tuple[Definition[Any, Any], str], tuple[Any, Document]] = {}
    for document in chain.from_iterable(each.items() for each in documents):
        with document.locating():
            kind = _kind_of(document.data)
            spec = kind.parse(document.data)
            if (kind, spec.name) in parsed:
                raise Invalid(f"The {kind.kind.lower()} {spec.name!r} is defined twice.", attr="name")
            parsed[kind, spec.name] = spec, document
    outcomes = {}
    for kind, name in sorted(parsed, key=lambda key: KINDS.index(key[0])):
        spec, document = parsed[kind, name]
        with document.locating():
            outcomes[kind, name] = kind.apply(spec)[1]
    return [{"kind": kind.kind, "name": name, "outcome": outcomes[kind, name]} for kind, name in parsed]


def _kind_of(data: Any) -> Definition[Any, Any]:
    names = [kind.kind for kind in KINDS]
    if not isinstance(data, dict) or not isinstance(data.get("kind"), str):
        detail = f"Each definition is a mapping with a kind: {', '.join(names)}. A task goes to `jcs submit`."
        raise Invalid(detail, code="required", attr="kind")
    word = data["kind"].strip().casefold()
    if word in _RESERVED:
        raise Invalid(f"{data['kind']!r} is not supported by this version of JCS.", code="not_supported", attr="kind")
    for kind in KINDS:
        if kind.kind.casefold() == word:
            return kind
    raise Invalid(unknown("kind", data["kind"], names), code="unknown_kind", attr="kind")
