"""The columns of a comparison, and how users name them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jcs_client.base import Object
from jcs_client.errors import BadInput
from jcs_common.errors import unknown
from jcs_common.formats.comparing import Value, names_in

FIXED_HEADINGS = ("id", "task", "job", "state", "reason", "best")


class Column(NamedTuple):
    group: str  # `params` or `metrics`. It is empty for a field of the row itself.
    name: str
    heading: str  # Its full name, where the name alone could mean another column.

    @property
    def full_name(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name

    def value_of(self, row: Object) -> Value:
        value: Value = (row[self.group] if self.group else row).get(self.name)
        return value


def columns_of(rows: Sequence[Object], objective: str | None = None) -> list[Column]:
    """Params, metrics and the duration. A search's `objective` is a column even before any trial reports it."""
    metrics = {*names_in(row["metrics"] for row in rows), *([objective] if objective else [])}
    pairs = [("params", name) for name in names_in(row["params"] for row in rows)]
    pairs += [("metrics", name) for name in sorted(metrics)]
    uses = Counter(name.casefold() for name in (*FIXED_HEADINGS, "duration", *(name for _, name in pairs)))
    columns = [Column(group, name, f"{group}.{name}" if uses[name.casefold()] > 1 else name) for group, name in pairs]
    return [*columns, Column("", "duration", "duration")]


def find_column(name: str, columns: Sequence[Column]) -> Column:
    """A bare name means a metric before a param."""
    by_name = {column.name: column for column in columns} | {column.full_name: column for column in columns}
    if name not in by_name:
        raise BadInput(unknown("metric or param", name, [column.heading for column in columns]))
    return by_name[name]
