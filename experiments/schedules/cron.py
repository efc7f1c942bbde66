"""When a cron expression next comes. Pure.

The rules are those of Debian's cron. Celery's crontab wants both days to match where cron takes either.
"""

import re
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from jcs_common.errors import shown, unknown
from jcs_common.formats.schema import FieldError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Each field's name, what it takes, and how many values it has.
_FIELDS = [
    ("minute", "0 to 59", 60),
    ("hour", "0 to 23", 24),
    ("day of the month", "1 to 31", 31),
    ("month", "1 to 12, or jan to dec", 12),
    ("day of the week", "0 to 7, or sun to sat", 7),
]
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def check_cron(text: str) -> str:
    fields = text.split()
    if (cron := " ".join(fields)).startswith("@"):
        if cron.lower() not in _SHORTHANDS:
            raise ValueError(unknown("shorthand", cron, _SHORTHANDS))
        return cron.lower()
    if len(fields) != len(_FIELDS):
        names = "minute, hour, day of the month, month and day of the week"
        raise ValueError(f"Expected 5 fields, like '0 2 * * *': {names}. {shown(cron)} has {len(fields)}.")
    for index, field in enumerate(fields):
        _check_field(index, field)
    try:
        next(CronSim(cron, _ANY_TIME))
    except (CronSimError, StopIteration):
        raise ValueError(f"{shown(cron)} never comes: none of those months has such a day.") from None
    return cron


def _check_field(index: int, field: str) -> None:
    name, values, count = _FIELDS[index]
    try:
        CronSim(" ".join(field if place == index else "*" for place in range(len(_FIELDS))), _ANY_TIME)
    except CronSimError:
        detail = f"It takes {values}, in forms like *, 5, 1,3, 1-5 and */2. A range goes from low to high."
        raise ValueError(f"{shown(field)} is no {name}. {detail}") from None
    # Cron would read */90 as "at minute 0", which nobody means.
    if any(int(step) > count for step in re.findall("/([0-9]+)", field)):
        raise ValueError(f"The step in {shown(field)} is too long. A step of the {name} is at most {count}.")


def check_timezone(text: str) -> str:
    if name := _zones().get(text.strip().casefold()):
        return name
    raise ValueError(f"{unknown('time zone', text, _zones().values())} A zone is written like Europe/Berlin or UTC.")


@cache
def _zones() -> dict[str, str]:
    """Without `localtime`, which differs between machines."""
    return {name.casefold(): name for name in available_timezones() - {"localtime"}}


def check_clocks_show(cron: str, timezone: str) -> None:
    try:
        next_run(cron, timezone, datetime.now(UTC))
    except StopIteration:
        raise FieldError(f"{shown(cron)} never comes in {timezone}: its clocks skip that hour.", "cron") from None


def next_run(cron: str, timezone: str, after: datetime) -> datetime:
    times = CronSim(_SHORTHANDS.get(cron, cron), after.astimezone(ZoneInfo(timezone)))
    # In the second pass of a repeated hour, CronSim starts with times of the first pass.
    return next(moment for each in times if (moment := each.astimezone(UTC)) > after)
