"""Reads written in SQLAlchemy Core. Each is compiled once, and runs on our own pools."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from asyncpg import Record
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Integer,
    Select,
    any_,
    bindparam,
    case,
    func,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql.asyncpg import PGCompiler_asyncpg, PGDialect_asyncpg

from everwatch.common.postgres.database import Connection, Database

Source = Connection | Database
Condition = ColumnElement[bool]
count = func.count()
_DIALECT = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


class _Compiler(PGCompiler_asyncpg):
    def visit_bindparam(self, bindparam: Any, **options: Any) -> Any:  # type: ignore[override]
        """Constants go into the text, or a cached plan could not use the partial indexes."""
        options["literal_binds"] = not bindparam.required
        return super().visit_bindparam(bindparam, **options)  # type: ignore[no-untyped-call]


def given(column: ColumnElement[Any]) -> Condition:
    """The column equals the argument of its name."""
    return column == bindparam(column.key)


def among(column: ColumnElement[Any], argument: str) -> Condition:
    return column == any_(bindparam(argument, type_=ARRAY(column.type)))


def likely(condition: Condition) -> Condition:
    """The same, in a form that Postgres expects nearly all rows to meet, with no statistics.

    Postgres tries the conditions with the fewest operators first, and these should come last.
    """
    return (case((condition, 1)) + 0 + 0 + 0 + 0).is_not(None)


class Query:
    """A filter applies when the argument of its name is given, and is neither None nor False."""

    def __init__(self, statement: Select[*tuple[Any, ...]], **filters: Condition) -> None:
        self._statement, self._filters = statement, filters
        self._compiled: dict[tuple[str, ...], tuple[str, Sequence[str]]] = {}

    async def fetch(self, source: Source, /, **arguments: object) -> list[Record]:
        used = tuple(
            n for n in self._filters if (a := arguments.get(n)) is not None and a is not False
        )
        if used not in self._compiled:
            made = _Compiler(_DIALECT, self._statement.where(*map(self._filters.__getitem__, used)))
            self._compiled[used] = made.string, made.positiontup or ()
        text, names = self._compiled[used]
        return await source.fetch(text, *map(arguments.__getitem__, names))


class Pages(Query):
    """A query that is read in the order of a unique key."""

    def __init__(
        self,
        statement: Select[*tuple[Any, ...]],
        *key: ColumnElement[Any],
        backwards: bool = False,
        fits: Callable[[Record], bool] | None = None,
        **filters: Condition,
    ) -> None:
        self._fits = fits
        self._key = {f"after_{column.name}": column for column in key}
        row, last = (
            tuple_(*key),
            tuple_(*(bindparam(n, type_=c.type) for n, c in self._key.items())),
        )
        statement = statement.order_by(*(c.desc() if backwards else c for c in key))
        after = row < last if backwards else row > last
        # With the limit in sight, Postgres would plan afresh for each page.
        limit = select(bindparam("limit", type_=Integer)).scalar_subquery()
        super().__init__(statement.limit(limit), after=after, **filters)

    async def page(
        self,
        source: Source,
        limit: int,
        after: Sequence[object] | int | None,
        /,
        **arguments: object,
    ) -> tuple[list[Record], str | None]:
        """The rows that follow a key, for as long as they fit, and a cursor if there are more."""
        last = [after] if isinstance(after, int) else after or ()
        arguments.update(zip(self._key, last, strict=False))
        found = await self.fetch(source, **arguments | {"limit": limit + 1, "after": after})
        rows = [*takewhile(self._fits, found[:limit])] if self._fits else found[:limit]
        if len(rows) == len(found):
            return rows, None
        return rows, "/".join(str(rows[-1][column.name]) for column in self._key.values())
