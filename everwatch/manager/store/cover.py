"""Completes each live service with whether the rest of its pool could run its observers."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from everwatch.common.api import Service
from everwatch.common.model import cover
from everwatch.common.model.cover import Lot, Stranded
from everwatch.common.model.offers import Need, Offer
from everwatch.common.model.placement import Member
from everwatch.common.model.spec import in_force
from everwatch.common.postgres import offers
from everwatch.common.postgres.database import Database, statements
from everwatch.manager.store.fleet import LIVE, Count
from everwatch.manager.util.pacing import pieces

SQL = statements(__file__)
# With mixed code each spec is judged. An answer that took longer than COSTLY seconds is reused
# for REUSE times as long, unless a service has changed.
COSTLY, REUSE = 0.1, 20
_OF_KINDS, _DEMANDING = (SQL["lots"].replace("{which}", SQL[n]) for n in ("of_kinds", "demanding"))


class Cover:
    def __init__(self, scans: Database, indexed: Database) -> None:
        self._scans, self._indexed = scans, indexed
        self._turn = asyncio.Lock()
        self._kept: tuple[object, float, dict[int, Stranded]] = None, 0.0, {}

    async def complete(
        self, services: Sequence[Service], census: Sequence[Count], *, broker: bool
    ) -> None:
        live = [service for service in services if service.status in LIVE]
        found = await self._stranded(live, census)
        for service in live:
            service.stranded, why = found.get(service.id, Stranded())
            if service.running and not (broker or why):
                why = "nothing can move without RabbitMQ"
            service.covered, service.uncovered = not why, why or None
            if service.status == "draining" and service.stranded:
                those = f"{min(service.stranded, service.running):,} of its observers have"
                service.reason = f"{those} nowhere to go: {why}; add a service to its pool"
            elif service.status == "draining" and why:
                service.reason = why

    async def _stranded(
        self, live: Sequence[Service], census: Sequence[Count]
    ) -> dict[int, Stranded]:
        key = [(service.id, service.status, service.running) for service in live]
        async with self._turn:
            began = time.monotonic()
            if key == self._kept[0] and began < self._kept[1]:
                return self._kept[2]
            found: dict[int, Stranded] = {}
            for pool in {service.pool for service in live if service.running}:
                found |= await self._of_pool([each for each in live if each.pool == pool], census)
            took = time.monotonic() - began
            self._kept = key, began + took * REUSE * (took > COSTLY), found
            return found

    async def _of_pool(
        self, services: Sequence[Service], census: Sequence[Count]
    ) -> dict[int, Stranded]:
        rows = await self._scans.fetch(SQL["offering"], [service.id for service in services])
        kinds = {id: await offers.of(self._scans, id, code) for id, code, _ in rows}
        members = [
            Member(each.id, each.name, each.pool, kinds[each.id], each.capacity, each.running)
            for each in services
            if each.status == "alive" and each.id in kinds
        ]
        spare = {id: runners for id, _, runners in rows}
        lots: Counter[Lot] = Counter()
        async for piece in pieces(await self._alike(kinds, census)):
            for number, owner, blamed, isolation, family, most, *needs in piece:
                need = Need(*needs)
                able = frozenset(m.id for m in members if m.id != owner and m.can_run(need))
                offer = kinds[owner].get(need.kind)
                own = in_force(isolation, offer.info.options.isolation if offer else None)
                lot = Lot(owner, need.kind, able, blamed or own == "process", family, most)
                lots[lot] += number
        return cover.stranded(lots, members, spare)

    async def _alike(
        self, kinds: Mapping[int, Mapping[str, Offer]], census: Sequence[Count]
    ) -> list[Any]:
        """Rows of `lots`. Of most observers the census says enough, so they are not read again."""
        owners, sole = list(kinds), offers.sole_digests(kinds.values())
        offered = (each for of_one in kinds.values() for each in of_one.items())
        mixed = list({kind for kind, offer in offered if offer.digest not in sole})
        rows = await self._indexed.fetch(_DEMANDING, owners, sole, mixed)
        plain: Counter[tuple[int | None, str]] = Counter()
        for each in census:
            if each.owner in kinds and each.kind not in mixed:
                plain[each.owner, each.kind] += each.number
        for row in rows:
            plain[row["owner"], row["kind"]] -= row["count"]
        if mixed:
            rows += await self._scans.fetch(_OF_KINDS, owners, sole, mixed)
        rest = [(n, owner, False, None, None, None, kind) for (owner, kind), n in (+plain).items()]
        return [*rows, *rest]
