"""Pages whose cost does not follow the size of the table."""

from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.db.models import AutoField, QuerySet

from jcs_common.db.indexes import POSITION, with_position

_PAGES_AHEAD = 4


class _MoreThan(int):
    """A count that stopped at its limit. The theme's templates print 101 as "100+"."""

    def __str__(self) -> str:
        return f"{self - 1:,}+"


class InfinitePaginator(Paginator[Any]):
    """Counts only a little past the current page. The theme recognises this class name and shows no total."""

    template_name = "console/parts/pages.html"

    def __init__(self, rows: QuerySet[Any], per_page: int, shown: int) -> None:
        rows = rows if rows.ordered else rows.order_by("-pk")  # An autocomplete asks for no order.
        if rows.query.order_by == ("-pk",) and isinstance(rows.model._meta.pk, AutoField):
            rows = with_position(rows).order_by(f"-{POSITION}")
        super().__init__(rows, per_page)
        self._rows, self._enough = rows, (shown + _PAGES_AHEAD) * per_page + 1

    @cached_property
    def count(self) -> int:
        found = self._rows.values("pk")[: self._enough].count()
        return _MoreThan(found) if found == self._enough else found
