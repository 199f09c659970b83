"""The kinds that services have registered, and what the live ones offer."""

import asyncio
import json
from functools import lru_cache

from sqlalchemy import func, select

from everwatch.common.model.credentials import Schema
from everwatch.common.model.offers import Offer
from everwatch.common.model.spec import KindInfo, Options
from everwatch.common.postgres import offers, tables
from everwatch.common.postgres.database import Database
from everwatch.common.util.errors import nearest
from everwatch.manager.store import fleet
from everwatch.manager.store.queries import Query, count

k, s = tables.kinds.c, tables.services.c
_KINDS = Query(select(*k["name", "pool", "info", "secret_schemas"]).order_by(k.service))
_live = select(func.concat(count, "/", func.sum(s.id))).where(fleet.IS_LIVE).scalar_subquery()
# It changes whenever a service comes or goes: their ids only rise, and so does the sum.
VERSION = select(func.concat(count, "/", func.sum(k.service), "/", _live).label("version"))
_VERSION = Query(VERSION)

# An offer, with the live services that make it, newest first.
Offered = tuple[Offer, list[int]]


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._version: str | None = None
        self._in_pool: dict[tuple[str, str], Offer] = {}
        self._anywhere: dict[str, Offer] = {}
        self._live: dict[tuple[str, str], list[Offered]] = {}
        self._secret_schemas: dict[str, list[Schema]] = {}
        self._reading = asyncio.Lock()
        # A manifest asks for each of its entries.
        self.presets, self.budgets = lru_cache(self._presets), lru_cache(self._budgets)

    async def refresh(self, version: str | None = None) -> None:
        """A caller that has just read the `VERSION` saves a statement."""
        version = version or (await _VERSION.fetch(self._database))[0]["version"]
        if version != self._version:
            # One at a time, or a slow read could put earlier kinds back.
            async with self._reading:
                if version != self._version:
                    await self._read(version)

    async def _read(self, version: str) -> None:
        kinds = await _KINDS.fetch(self._database)
        self._live = await self._read_live()
        self._in_pool = {
            (row["name"], row["pool"]): Offer(KindInfo.model_validate_json(row["info"]))
            for row in kinds
        }
        self._anywhere = {name: known for (name, _), known in self._in_pool.items()}
        self._secret_schemas = {}
        for row in kinds:
            kept = self._secret_schemas.setdefault(row["name"], [])
            # The last release's records have only the kind's own schema.
            own = self._in_pool[row["name"], row["pool"]].info.secret_schemas
            for schema in (*own, *map(json.loads, row["secret_schemas"])):
                kept += [] if schema in kept else [schema]
        self._version = version
        self.presets.cache_clear()
        self.budgets.cache_clear()

    async def _read_live(self) -> dict[tuple[str, str], list[Offered]]:
        live: dict[tuple[str, str], dict[str, Offered]] = {}
        for id, pool, code in await fleet.CODES.fetch(self._database):
            for kind, offer in (await offers.of(self._database, id, code)).items():
                alike = live.setdefault((kind, pool), {})
                alike.setdefault(offer.digest, (offer, []))[1].append(id)
        return {key: list(alike.values()) for key, alike in live.items()}

    def offers(self, kind: str, pool: str) -> list[Offered]:
        """What judges an entry: the code of its pool's live services, or else the last known."""
        if live := self._live.get((kind, pool)):
            return live
        return [(last, [])] if (last := self.find(kind, pool)) else []

    def checked(self, kind: str, pool: str) -> str | None:
        """The digest of the only offer, if that is sure to take an entry that has been accepted."""
        found = self.offers(kind, pool)
        return found[0][0].digest if len(found) == 1 and found[0][0].knows_every_option else None

    def find(self, kind: str, pool: str) -> Offer | None:
        """As its pool has it, or else as last registered: the pool may be yet to come."""
        return self._in_pool.get((kind, pool)) or self._anywhere.get(kind)

    def secret_schemas(self, kind: str) -> list[Schema]:
        """Those with secret fields, of every pool and of all its earlier code."""
        return self._secret_schemas.get(kind, [])

    def _presets(self, kind: str, pool: str) -> list[Options]:
        """Those of all the code that may run an entry."""
        return [offer.info.options for offer, _ in self.offers(kind, pool)]

    def _budgets(self, kind: str, pool: str, own: str | None) -> list[str]:
        """Those that an entry may draw on."""
        return [own] if own else [p.budget for p in self.presets(kind, pool) if p.budget]

    def unknown(self, kind: str) -> str:
        hint = nearest(kind, self._anywhere) or "; no service has registered yet, so start one"
        return f"unknown kind {kind!r}{hint}"
