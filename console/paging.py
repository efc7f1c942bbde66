"""Pages whose cost does not follow the size of the table."""

import heapq
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db.models import AutoField, Q, QuerySet
from django.db.models.expressions import RawSQL

from jcs_common.db.indexes import POSITION, with_position

_PAGES_AHEAD = 4
_MOST_PARTS = 30  # Each takes a query.


class _MoreThan(int):
    """A count that stopped at its limit. The theme's templates print 101 as "100+"."""

    def __str__(self) -> str:
        return f"{self - 1:,}+"


class InfinitePaginator(Paginator[Any]):
    """Counts only a little past the current page. The theme recognises this class name and shows no total."""

    template_name = "console/parts/pages.html"

    def __init__(
        self, rows: QuerySet[Any], per_page: int, shown: int, parts: Sequence[Q] = (), parent: str = ""
    ) -> None:
        """`parts` together select all the rows. If they do so through a `parent`, its order becomes the list's."""
        self._enough = (shown + _PAGES_AHEAD) * per_page + 1
        rows = rows if rows.ordered else rows.order_by("-pk")  # An autocomplete asks for no order.
        if rows.query.order_by == ("-pk",) and isinstance(rows.model._meta.pk, AutoField):
            if (1 if parent else 2) <= len(parts) <= _MOST_PARTS:
                rows = _newest(rows, parts, parent, self._enough)
            else:
                rows = with_position(rows.filter(*parts) if len(parts) == 1 else rows).order_by(f"-{POSITION}")
        super().__init__(rows, per_page)
        self._rows = rows

    @cached_property
    def count(self) -> int:
        found = self._rows.values("pk")[: self._enough].count()
        return _MoreThan(found) if found == self._enough else found


def _newest(rows: QuerySet[Any], parts: Sequence[Q], parent: str, count: int) -> QuerySet[Any]:
    """An index has the newest rows of one part. Asked for those of several, PostgreSQL may read the whole table."""
    keys = [f"{parent}_id", "pk"] if parent else ["pk"]
    found: list[tuple[int, ...]] = []
    for part in (rows.filter(each) for each in parts):
        if parent:
            # Django would use the row's own foreign key, which the parent's index cannot supply.
            table = rows.model._meta.get_field(parent).related_model._meta.db_table
            part = part.order_by(RawSQL(f"{table}.id + 0", ()).desc(), "-pk")
        else:
            part = with_position(part).order_by(f"-{POSITION}")
        found += part.values_list(*keys)[:count]
    newest = rows.filter(pk__in=[each[-1] for each in heapq.nlargest(count, found)])
    return newest.order_by(*(f"-{key}" for key in keys))
