"""Why observers that no service has taken are waiting."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Self

from everwatch.common.api import Service
from everwatch.common.model.offers import Need
from everwatch.common.postgres import offers
from everwatch.manager.core.manager import Manager
from everwatch.manager.store import fleet


class Waits:
    def __init__(
        self, manager: Manager, services: Sequence[Service], needs: Mapping[int, Need]
    ) -> None:
        self._manager, self._services, self._needs = manager, services, needs
        self._among = cache(self._why_among)

    @classmethod
    async def load(cls, manager: Manager, ids: Sequence[int]) -> Self:
        """The catalog must be fresh."""
        services = await fleet.services(manager.reads) if ids else []
        return cls(manager, services, await offers.needs(manager.reads, ids, ()))

    def why(self, id: int, pool: str) -> str | None:
        if (need := self._needs.get(id)) is None:
            return None
        offered = self._manager.catalog.offers(need.kind, pool)
        lacks = {s: offer.lacks(need, s) for offer, services in offered for s in services}
        unfit = {service: what for service, what in lacks.items() if what}
        if unfit and len(unfit) == len(lacks):
            return f"no live service can run it: it needs {unfit[max(unfit)]}"
        why = self._among(pool, need.kind, frozenset(unfit))
        return f"{why} (some services lack {unfit[max(unfit)]})" if why and unfit else why

    def _why_among(self, pool: str, kind: str, unfit: frozenset[int]) -> str | None:
        able = [service for service in self._services if service.id not in unfit]
        return fleet.why_waiting(able, pool, kind, broker=not self._manager.broker.troubles())
