"""The kinds that services have registered, with their checkers ready."""

from functools import cached_property

from everwatch.common.model.credentials import Schema
from everwatch.common.model.spec import KindInfo, in_force
from everwatch.common.postgres.database import Database, statements
from everwatch.common.util.errors import nearest
from everwatch.manager.planning.parameters import Checker

SQL = statements(__file__)


class Known:
    def __init__(self, info: str) -> None:
        self.info = KindInfo.model_validate_json(info)

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.info.name, self.info.params_schema)


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._version: str | None = None
        self._in_pool: dict[tuple[str, str], Known] = {}
        self._anywhere: dict[str, Known] = {}
        self._secret_schemas: dict[str, list[Schema]] = {}

    async def refresh(self) -> None:
        """One statement, which returns nothing unless a service has registered since."""
        if found := await self._database.fetch(SQL["changed"], self._version):
            kinds = [row for row in found if row["name"] is not None]
            self._in_pool = {(row["name"], row["pool"]): Known(row["info"]) for row in kinds}
            self._anywhere = {name: known for (name, _), known in self._in_pool.items()}
            for (name, _), known in self._in_pool.items():
                kept = self._secret_schemas.setdefault(name, [])
                kept += [schema for schema in known.info.secret_schemas if schema not in kept]
            self._version = found[0]["version"]

    def find(self, kind: str, pool: str) -> Known | None:
        """As its pool has it, or else as last registered: the pool may be yet to come."""
        return self._in_pool.get((kind, pool)) or self._anywhere.get(kind)

    def secret_schemas(self, kind: str) -> list[Schema]:
        """Those with secret fields, of every pool and of the earlier code that we have seen."""
        return self._secret_schemas.get(kind, [])

    def budget(self, kind: str, pool: str, own: str | None) -> str | None:
        known = self.find(kind, pool)
        return in_force(own, known.info.options.budget if known else None)

    def unknown(self, kind: str) -> str:
        hint = nearest(kind, self._anywhere) or "; no service has registered yet, so start one"
        return f"unknown kind {kind!r}{hint}"
