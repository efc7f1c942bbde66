from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from experiments.models import Overlap, ScheduleStatus
from experiments.schedules.cron import check_clocks_show, check_cron, check_timezone
from jcs_common.db.definitions import DefinitionSpec
from jcs_common.formats.schema import Reference, keyword


class ScheduleSpec(DefinitionSpec):
    project: Reference | None = Field(None, description="The one that it belongs to. Default: the token's.")
    cron: Annotated[str, Field(max_length=500), AfterValidator(check_cron)] = Field(
        description="Minute, hour, day of the month, month and day of the week, like `0 2 * * *`. Or `@daily`."
    )
    timezone: Annotated[str, AfterValidator(check_timezone)] = Field("UTC", description="Like Europe/Berlin.")
    overlap: Annotated[Overlap, keyword(Overlap)] = Field(
        Overlap.SKIP, description="Whether a run is skipped while an earlier one's task has not ended."
    )
    status: Annotated[ScheduleStatus, keyword(ScheduleStatus)] | None = Field(
        None, description="Default: the one that it has, else active."
    )
    task: dict[str, Any] = Field(description="The fields of a task file. A bare package name is its newest version.")

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        check_clocks_show(self.cron, self.timezone)
        return self
