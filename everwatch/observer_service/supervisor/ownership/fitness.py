"""Which observers this service's code can run: by its rules, and by what its runners have said."""

from collections.abc import Mapping, Sequence

import msgspec

from everwatch.common.fleet import burial
from everwatch.common.model.offers import Offer
from everwatch.common.model.spec import KindInfo, in_force
from everwatch.common.postgres import inboxes, observers, offers
from everwatch.common.postgres.database import Connection, Database, columns
from everwatch.common.settings import ServiceSettings
from everwatch.observer_service.supervisor.ownership.slots import Slot


class _Own(msgspec.Struct):
    subscribes: list[str] | None = None


def _subscribes(spec: str | None) -> list[str] | None:
    return msgspec.json.decode(spec or "{}", type=_Own).subscribes


class Fitness:
    def __init__(
        self, settings: ServiceSettings, database: Database, me: int, kinds: Mapping[str, KindInfo]
    ) -> None:
        self._pool, self._database, self._me = settings.pool, database, me
        self._offers = {name: Offer(info) for name, info in kinds.items()}
        offered = {name: (o.digest, o.info.version) for name, o in self._offers.items()}
        # For the claim.
        self.offered = msgspec.json.encode(offered).decode()

    async def vet(self, connection: Connection, ids: Sequence[int]) -> set[int]:
        """Those that we cannot run. The rest are vouched for, so that the next claim takes them."""
        unfit, vouched, patterns = set(), [], {}
        for id, need in (await offers.needs(connection, ids, ())).items():
            offer = self._offers.get(need.kind)
            if offer is None or offer.lacks(need, self._me):
                unfit.add(id)
            elif need.checked != offer.digest:
                vouched.append((id, need.generation, offer.digest))
                patterns[id] = in_force(_subscribes(need.spec), offer.info.options.subscribes)
        if vouched:
            # First, since nothing would repeat it once they are vouched for.
            await inboxes.set_patterns(connection, patterns)
            await connection.execute(observers.SQL["vouch"], *columns(sorted(vouched), 3))
        return unfit

    async def misfits(self, ended: Sequence[Slot]) -> set[int]:
        """Those that a runner has refused, and that are to wait for other code rather than fail.

        A secret's value is more likely at fault than the code, unless other code is there to try.
        """
        found = {slot.id for slot in ended if slot.misfit == "spec"}
        if secret := [slot.id for slot in ended if slot.misfit == "secret"]:
            members = await burial.members(self._database, self._pool)
            for id, need in (await offers.needs(self._database, secret, members)).items():
                able = {m.kinds[need.kind].digest for m in members if m.can_run(need)}
                if able - {self._offers[need.kind].digest}:
                    found.add(id)
        return found
