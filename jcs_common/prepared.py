"""Queries that are written once and run often. The ORM takes longer to write one than PostgreSQL to answer it."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, overload

from django.db import DEFAULT_DB_ALIAS, connection, connections, models, transaction
from django.db.models.sql import UpdateQuery

Arguments = ParamSpec("Arguments")
Row = TypeVar("Row")


@dataclass(frozen=True)
class Statement:
    """SQL that no queryset can be. It answers with a column of ids."""

    sql: str
    params: Sequence[Any]

    def run(self) -> list[int]:
        with connection.cursor() as cursor:
            cursor.execute(self.sql, self.params)
            return [row[0] for row in cursor.fetchall()]


@overload
def prepared(write: Callable[Arguments, Statement]) -> Callable[Arguments, list[int]]: ...
@overload
def prepared(write: Callable[Arguments, models.QuerySet[Any, Row]]) -> Callable[Arguments, list[Row]]: ...
def prepared(write: Callable[..., Any]) -> Callable[..., list[Any]]:
    """Makes a function that writes a query into one that runs it.

    `write` is called once for each set of keyword arguments, so only those may shape the query, and they must be few.
    For each positional argument it gets a placeholder, which is good as a value in a filter, an update or `among`.
    """

    @cache
    def written(count: int, /, **shape: Any) -> tuple[Statement, Callable[[Statement], list[Any]]]:
        query = write(*map(_Placeholder, range(count)), **shape)
        return (query, Statement.run) if isinstance(query, Statement) else _reader(query)

    @wraps(write)
    def run(*values: Any, **shape: Any) -> list[Any]:
        statement, execute = written(len(values), **shape)
        params = [_plain(values[each.index]) if isinstance(each, _Placeholder) else each for each in statement.params]
        return execute(Statement(statement.sql, params))

    return run


def among(values: Collection[Any], field: str = "pk") -> models.Func:
    """As `field__in=values`, in SQL that is the same for any number of them."""
    array = values if isinstance(values, models.Expression) else models.Value(_plain(values), models.Field())
    return models.Func(
        field, array, template="%(expressions)s)", arg_joiner=" = ANY(", output_field=models.BooleanField()
    )


def any_row_of(*sources: models.QuerySet[Any]) -> Statement:
    """Its answer is empty if they all are."""
    parts = [_compile(each.values("pk"))[1] for each in sources]
    conditions = " OR ".join(f"EXISTS({part.sql})" for part in parts)
    return Statement(f"SELECT 1 WHERE {conditions}", [param for part in parts for param in part.params])


def updating(rows: models.QuerySet[Any], **values: Any) -> Statement:
    """As `rows.update`, but they may be sliced or locked, and it answers with their ids."""
    update = UpdateQuery(rows.model)
    update.add_update_values(values)
    change, change_params = update.get_compiler(DEFAULT_DB_ALIAS).as_sql()
    _, choice = _compile(rows.values("pk"))
    key = connection.ops.quote_name(rows.model._meta.pk.column)
    sql = f"{change} WHERE {key} = ANY(ARRAY({choice.sql})) RETURNING {key}"
    return Statement(sql, [*change_params, *choice.params])


class _Placeholder(models.Expression):
    def __init__(self, index: int) -> None:
        super().__init__(models.Field())
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", [self]


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [each.value if isinstance(each, Enum) else each for each in value]
    return value


def _compile(rows: models.QuerySet[Any, Any]) -> tuple[Any, Statement]:
    compiler = rows.query.get_compiler(DEFAULT_DB_ALIAS, elide_empty=False)
    with transaction.atomic(savepoint=False):  # Django writes FOR UPDATE only in one.
        return compiler, Statement(*compiler.as_sql())


def _reader(rows: models.QuerySet[Any, Any]) -> tuple[Statement, Callable[[Statement], list[Any]]]:
    compiler, written = _compile(rows)
    converters = compiler.get_converters([column for column, _, _ in compiler.select[: compiler.col_count]])
    compiler.get_converters = lambda _: converters

    def execute(statement: Statement) -> list[Any]:
        # Django still reads the rows. It is only kept from writing the SQL again.
        own: Any = copy.copy(compiler)
        own.connection = connections[DEFAULT_DB_ALIAS]  # This thread's.
        own.as_sql = lambda: (statement.sql, statement.params)
        fresh: Any = rows.all()
        fresh.query.get_compiler = lambda *_, **__: own
        return list(fresh)

    return written, execute
