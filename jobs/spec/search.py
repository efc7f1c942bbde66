"""The field `search`: a space of params, and the metric by which its trials are judged."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from jcs_common.formats.schema import FieldError, Schema, limits_of
from jobs.spec.patterns import LONGEST_NAME, STEP
from jobs.spec.sweeps import Choices, ParamName, by_shape, longest

MAX_DIMENSIONS = 100
SIGNIFICANT_DIGITS = 6  # Of a value that is drawn, so that people can read it and type it again.
_Number = Annotated[float, Field(allow_inf_nan=False, gt=-1e100, lt=1e100)]
_Whole = Annotated[int, Field(gt=-(2**53), lt=2**53)]


class Interval(Schema):
    """One of these, each with both of its bounds included."""

    log: list[_Number] | None = Field(None, description="Numbers above 0, spread evenly over their magnitudes.")
    whole: list[_Whole] | None = Field(None, alias="int", description="Whole numbers.")
    real: list[_Number] | None = Field(None, alias="float", description="Numbers, spread evenly.")

    @property
    def kind(self) -> Literal["log", "int", "float"]:
        return "log" if self.log is not None else "int" if self.whole is not None else "float"

    @property
    def bounds(self) -> list[float] | list[int]:
        return self.log or self.whole or self.real or []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("Give one of log, int and float, like {log: [1e-5, 1e-1]}, or a list of values.")
        if len(self.bounds) != 2:
            raise FieldError("This is two numbers: [lowest, highest].", self.kind)
        if (low := self.bounds[0]) > (high := self.bounds[1]):
            raise FieldError(f"The bounds are reversed. Write [{high:.16g}, {low:.16g}].", self.kind)
        if self.log and low <= 0:
            raise FieldError("On a log scale, both bounds are above 0.", self.kind)
        return self


_Distinct = Annotated[Choices, AfterValidator(lambda values: list(dict.fromkeys(values)))]
Dimension = Annotated[Interval | _Distinct, by_shape(Interval, _Distinct)]
MetricName = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]


class SearchSpec(Schema):
    space: dict[ParamName, Dimension] = Field(min_length=1, max_length=MAX_DIMENSIONS, description="By param.")
    trials: int = Field(ge=1, description="How many jobs to try.")
    minimize: MetricName | None = Field(None, description="The metric whose last value should be lowest.")
    maximize: MetricName | None = Field(None, description="The metric whose last value should be highest.")
    early_stop: bool = Field(False, description="Stop trials that fall behind the others.")
    seed: int | None = Field(None, ge=0, lt=2**63, description="The same seed and results give the same trials.")

    @field_validator("trials")
    @classmethod
    def _within_limit(cls, trials: int, info: ValidationInfo) -> int:
        # A stored search is read without limits, which may have changed since it was accepted.
        if info.context and trials > (limit := limits_of(info).trials):
            raise FieldError(f"A search is limited to {limit:,} trials (JCS_MAX_TRIALS).", code="limit_exceeded")
        return trials

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        if self.minimize and self.maximize:
            raise FieldError("Give minimize or maximize, not both.", "maximize")
        if not self.metric:
            raise FieldError("Name a metric to minimize or to maximize.", "minimize", code="required")
        if self.metric == STEP:
            raise ValueError("`step` counts a job's progress. Name a metric, like loss.")
        return self

    @property
    def metric(self) -> str:
        return self.minimize or self.maximize or ""

    def longest_setting(self) -> dict[str, str]:
        """What passes a check with these params passes with any trial's."""
        return {name: "0" * 24 if isinstance(each, Interval) else longest(each) for name, each in self.space.items()}
