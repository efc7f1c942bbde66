"""The bodies that portals send."""

import difflib
import json
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from clusters.resources import ResourcesSpec
from jcs_common.errors import Invalid, shown, unknown
from jcs_common.formats.limits import Limits
from jcs_common.formats.schema import FieldError, Reference, Schema, keyword
from jobs.spec.schema import Command, Env, Strategy
from jobs.spec.sweeps import Params

_MOST_ITEMS = 100
_STRATEGIES = {"leastLoadFirst": Strategy.LEAST_LOAD, "dataLocality": Strategy.DATA_LOCALITY}


class Numeral(str):
    """Text that was a whole number in the JSON."""


class DataType(StrEnum):
    DATASET = "dataset"
    CODE = "code"
    IMAGE = "image"
    MODEL = "model"


class ResourceType(StrEnum):
    CPU = "cpu"
    MEMORY = "memory"
    STORAGE = "storage"
    GPU = "gpu"
    NPU = "npu"
    MLU = "mlu"
    DCU = "dcu"
    GCU = "gcu"


def _id(value: Any) -> int | str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= len(value) <= 200:
        raise ValueError("An id is a number, or text of 1 to 200 characters.")
    return int(value) if isinstance(value, Numeral) else value


def _strategy(value: Any) -> Strategy:
    for word, strategy in _STRATEGIES.items():
        if str(value).strip().casefold() == word.casefold():
            return strategy
    raise ValueError(f"Unknown strategy {shown(value)}. Valid: {', '.join(_STRATEGIES)}.")


def _as_map(value: Any) -> Any:
    if isinstance(value, list):
        pairs, value = value, {}
        for index, pair in enumerate(pairs):
            if not isinstance(pair, dict) or not isinstance(pair.get("key"), str):
                raise FieldError("Expected {key, value}.", index)
            if pair["key"] in value:
                raise FieldError(f"The key {shown(pair['key'])} is repeated.", index, code="repeated_key")
            value[pair["key"]] = pair.get("value")
    return {key: "" if item is None else item for key, item in value.items()} if isinstance(value, dict) else value


def _location(value: Any) -> str:
    if isinstance(value, str):
        try:
            value = json.loads(value) if value.strip() else {}
        except (ValueError, RecursionError):
            raise ValueError('This is a string that holds JSON, like {"id": "/data/images"}.') from None
    if not isinstance(value, dict) or not isinstance(found := value.get("id") or "", str | int):
        raise ValueError('Expected {"id", "name"}, where the id is a path or the reference of an image.')
    return str(found)


_PAIR = {"type": "object", "properties": {"key": {"type": "string"}, "value": {}}, "required": ["key"]}
_MAP_OR_PAIRS = WithJsonSchema({"anyOf": [{"type": "object"}, {"type": "array", "items": _PAIR}]})
ID_SCHEMA = {"anyOf": [{"type": "string"}, {"type": "integer"}]}
Id = Annotated[int | str, PlainValidator(_id), WithJsonSchema(ID_SCHEMA)]
ClusterId = Annotated[str, PlainValidator(lambda value: str(_id(value)).strip()), WithJsonSchema(ID_SCHEMA)]
ScheduleStrategy = Annotated[Strategy, BeforeValidator(_strategy), WithJsonSchema({"enum": list(_STRATEGIES)})]


class Body(Schema):
    """Portals send their own fields too, `token` among them. Those are dropped here, so nothing can store them."""

    model_config = {"extra": "ignore"}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """Has the name of `Schema`'s validator in order to replace it, since that one refuses every unknown key."""
        if not isinstance(data, dict):
            return data
        names = [field.alias or name for name, field in cls.model_fields.items()]
        known, kept = {name.casefold(): name for name in names}, dict[str, Any]()
        for key, value in data.items():
            folded = key[:200].casefold().replace("_", "")
            if name := known.get(folded) or known.get(f"{folded}s"):
                if name in kept:
                    raise FieldError(f"{name} is given twice.", key, code="repeated_key")
                kept |= {} if value is None else {name: value}
            elif difflib.get_close_matches(folded, known, n=1, cutoff=0.85):
                raise FieldError(unknown("key", key, names), key, code="unknown_key")
        return kept


class PortalResource(Body):
    type: Annotated[ResourceType, keyword(ResourceType), WithJsonSchema({"enum": [t.upper() for t in ResourceType]})]
    name: str = Field("", description="For an accelerator, its type, such as A100.")
    number: float = Field(ge=0, le=1e9, allow_inf_nan=False, description="Memory and storage are in GiB.")

    def as_text(self) -> dict[str, str]:
        """JCS reserves no disk, so storage asks for nothing."""
        number, name = f"{self.number:.6f}".rstrip("0").removesuffix("."), self.name.strip()
        if self.type == ResourceType.STORAGE or (self.type == ResourceType.CPU and not self.number):
            return {}
        if self.type in (ResourceType.CPU, ResourceType.MEMORY):
            return {self.type: f"{number}Gi" if self.type == ResourceType.MEMORY else number}
        return {self.type: number if name.casefold() in ("", self.type) else f"{name}:{number}"}

    @model_validator(mode="after")
    def _means_something(self) -> Self:
        try:
            ResourcesSpec.parse(self.as_text(), Limits())
        except Invalid as refusal:
            raise ValueError(refusal.problems[0].detail) from None
        return self


class PortalRuntime(Body):
    command: Command
    envs: Annotated[Env, BeforeValidator(_as_map), _MAP_OR_PAIRS] = {}
    params: Annotated[Params, BeforeValidator(_as_map), _MAP_OR_PAIRS] = {}


class Candidate(Body):
    cluster_id: ClusterId = Field(alias="clusterID")
    resources: list[PortalResource] = Field(min_length=1, max_length=_MOST_ITEMS)
    runtime: PortalRuntime

    @model_validator(mode="after")
    def _each_type_once(self) -> Self:
        asked = [each.type for each in self.resources if each.number]
        if repeated := next((each for each in asked if asked.count(each) > 1), None):
            raise FieldError(f"{repeated.upper()} is asked for twice.", "resources")
        return self


class Candidates(Body):
    strategy: ScheduleStrategy = Field(alias="scheduleStrategy")
    clusters: list[Candidate] = Field(min_length=1, max_length=_MOST_ITEMS)


class Placed(Body):
    cluster_id: ClusterId = Field(alias="clusterID")
    location: Annotated[str, BeforeValidator(_location)] = Field(
        "", alias="jsonData", description='JSON of {"id", "name"}. The id is its path there, or an image\'s reference.'
    )


class Distributed(Body):
    name: str = Field("", alias="dataName", max_length=1000)
    package_id: Id = Field(alias="packageID", description="The portal's own, or name:version for a package of JCS.")
    clusters: list[Placed] = Field([], max_length=1000)
    output: str = Field("", description="Of code: the package that the job's output becomes.")


Items = Annotated[list[Distributed], Field(max_length=_MOST_ITEMS)]


class Distributes(Body):
    dataset: Items = []
    code: Items = []
    image: Items = []
    model: Items = []


class CreateTask(Body):
    name: str = ""
    description: str = ""
    project: Reference | None = None
    queue: Reference | None = None
    candidates: Candidates = Field(alias="jobResources")
    data: Distributes = Field(Distributes(), alias="dataDistributes")


class Moved(Body):
    package_id: Id = Field(alias="packageID")
    clusters: list[Placed] = Field([], max_length=1000)
    status: bool = True
    msg: str = ""


class Scheduled(Body):
    type: Annotated[DataType, keyword(DataType)] = Field(alias="dataType")
    results: list[Moved] = Field([], max_length=_MOST_ITEMS)


class RunTask(Body):
    task_id: Id = Field(alias="taskID")
    scheduled: list[Scheduled] = Field([], alias="scheduledDatas", max_length=4 * _MOST_ITEMS)


class CancelTask(Body):
    task_id: Id = Field(alias="taskID")
    msg: str = ""


class QueryResources(Body):
    cluster_ids: list[ClusterId] = Field([], alias="clusterIDs", max_length=1000, description="Default: all.")
