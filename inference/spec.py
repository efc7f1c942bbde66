"""A service, as users write it."""

from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, WithJsonSchema, model_validator

from clusters.drivers.job_script import LISTENING_VARIABLES
from jcs_common.db.definitions import DefinitionSpec
from jcs_common.errors import shown
from jcs_common.formats.names import check_name, normalise
from jcs_common.formats.schema import FieldError, PositiveDuration, Reference, Schema, Several, keyword, limits_of
from jobs.spec.schema import JobFields, OnClusterLoss, PerCluster, RunFields
from jobs.states import Priority

MODEL_VARIABLE = "JCS_MODEL_NAME"
_MOST_MODEL_NAMES = 100


def _within_limit(count: int, info: ValidationInfo) -> int:
    if count > (limit := limits_of(info).instances):
        raise FieldError(f"A service is limited to {limit:,} instances.", code="limit_exceeded")
    return count


Count = Annotated[int, Field(ge=0), AfterValidator(_within_limit)]


class Scaling(Schema):
    min: Count = 1
    max: Count | None = Field(None, description="Default: min, or 1 if that is 0.")
    target: float = Field(8, ge=0.01, allow_inf_nan=False, description="Requests in flight for each instance.")
    idle: PositiveDuration = Field("5m", description="For how long fewer would have done, before some are stopped.")

    @property
    def most(self) -> int:
        return (self.min or 1) if self.max is None else self.max

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.most < self.min:
            raise FieldError(f"This is below min, which is {self.min}.", "max")
        return self


def _number_or_range(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        return value
    if not (str(value).isascii() and str(value).isdecimal() and len(str(value)) < 10):
        raise ValueError("This is a whole number, or a range like {min: 0, max: 4}.")
    return dict.fromkeys(["min", "max"], _within_limit(int(value), info))


def _path(text: str) -> str:
    if (
        not (text.startswith("/") and text.isascii() and text.isprintable())
        or set(text) & set(" #")
        or ".." in unquote(text)
    ):
        raise ValueError("This is a path, like /health.")
    return text


def _model_name(name: str, longest: int) -> str:
    """Check a model's name. Unlike other names it may hold `/` and `:`, as Qwen/Qwen3-8B and llama3:8b do."""
    if "${{" in name:
        raise ValueError(f"Placeholders are not read here. Write the name itself, in place of {shown(name)}.")
    stand_in = normalise(name).replace("/", "_").replace(":", "_")
    try:
        check_name(stand_in, longest)
    except ValueError as error:
        raise ValueError(str(error).replace(shown(stand_in), shown(name))) from None
    return normalise(name)


def _model_names(names: list[str], info: ValidationInfo) -> list[str]:
    if not 0 < len(names) <= _MOST_MODEL_NAMES:
        raise ValueError(f"This is a name, or a list of 1 to {_MOST_MODEL_NAMES} names.")
    return list(dict.fromkeys(_model_name(name, limits_of(info).name_length) for name in names))


ModelNames = Annotated[
    Several[str],
    BeforeValidator(lambda value: [value] if isinstance(value, int | float) else value),
    AfterValidator(_model_names),
]
Instances = Annotated[
    Scaling,
    BeforeValidator(_number_or_range),
    WithJsonSchema({"anyOf": [{"type": "integer"}, Scaling.model_json_schema()]}),
]


class ScaleSpec(Schema):
    instances: Instances


class ServiceSpec(RunFields, DefinitionSpec):
    project: Reference | None = Field(None, description="The one that it belongs to. Default: the token's.")
    queue: Reference | None = Field(None, description="Default: `default`.")
    priority: Annotated[Priority, keyword(Priority)] = Field(
        Priority.NORMAL, description="Higher goes first in its queue."
    )
    model: ModelNames | None = Field(
        None, description="Its name under the gateway's /v1/, like Qwen/Qwen3-8B, or several. Default: the service's."
    )
    health: Annotated[str, Field(max_length=1000), AfterValidator(_path)] | None = Field(
        None, description="A path that answers 2xx once it is ready. Default: the port accepts connections."
    )
    instances: Instances = Field(
        Scaling(min=1, max=1), description="A number, or `{min: 0, max: 4, target: 8, idle: 5m}` to follow the load."
    )
    spread: bool = Field(False, description="At least one instance on each of `clusters`.")
    start_timeout: PositiveDuration = Field("20m", description="From running to ready.")
    drain_timeout: PositiveDuration = Field("1h", description="How long an old instance waits for its requests.")
    wait_timeout: PositiveDuration = Field("5m", description="How long a request waits for an instance.")
    max_waiting: int = Field(256, ge=0, le=100_000, description="Requests that wait, at each gateway.")
    on_cluster_loss: Annotated[OnClusterLoss, keyword(OnClusterLoss)] = Field(
        OnClusterLoss.RESCHEDULE, description="Whether instances on an unreachable cluster are replaced elsewhere."
    )

    @model_validator(mode="before")
    @classmethod
    def _no_batch_fields(cls, data: Any) -> Any:
        only_of_jobs = JobFields.model_fields.keys() - RunFields.model_fields.keys()
        for key in only_of_jobs.intersection(data if isinstance(data, dict) else ()):
            raise FieldError(f"A service has no {key!r}.", key, code="unknown_key")
        return data

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.spread and not self.clusters:
            raise FieldError("With spread, list the clusters.", "clusters", code="required")
        places: dict[tuple[str, ...], PerCluster] = {(): self}
        places |= {("per_cluster", name): each for name, each in self.per_cluster.items()}
        for place, fields in places.items():
            for name in (*LISTENING_VARIABLES, MODEL_VARIABLE):
                if name in fields.env or name in self.secrets:
                    raise FieldError(
                        f"{name} is set by JCS.", *((*place, "env", name) if name in fields.env else ["secrets"])
                    )
            for name, source in fields.inputs.items():
                if not isinstance(source, str):
                    raise FieldError("An input of a service is a package, like model:3.", *place, "inputs", name)
        return self


# A change to one of these takes effect at once. A change to any other field makes a new revision.
POLICY_FIELDS = (
    "instances",
    "spread",
    "start_timeout",
    "drain_timeout",
    "wait_timeout",
    "max_waiting",
    "on_cluster_loss",
)
