"""Brings a service's slots back in line with the servers after something was lost."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.util.loops import Bell, chunks, repeat
from everwatch.observer_service.supervisor.lease.postgres import Lease
from everwatch.observer_service.supervisor.ownership import shares
from everwatch.observer_service.supervisor.ownership.reconciler import Reconciler
from everwatch.observer_service.supervisor.ownership.slots import Slot, undone
from everwatch.observer_service.supervisor.registration import ThisService

# Few enough to arrive before the home queue lets them fall to the shared one.
WINDOW = 2000
# Ticks after trouble with Postgres at which rows and slots are compared. A statement that we gave
# up on may still land, so once is not enough. Rows with no copy here are given up only from the
# second, when any service that still runs them has had the first to end them.
AUDITS = (1, 3, 15, 60)
NAMES_A_LINE = 200


class Repairs:
    """`stored` has, by observer, the number of the last commit that Postgres has confirmed."""

    def __init__(
        self, this: ThisService, reconciler: Reconciler, lease: Lease, stored: Mapping[int, float]
    ) -> None:
        self._settings, self._me, self._duties = this
        self._reconciler, self._lease, self._stored = reconciler, lease, stored
        self.orders, self.items = Bell(), Bell()
        self._troubles, self._calm = this.duties.database.failures, AUDITS[-1]
        self._incomplete = False

    async def run(self) -> None:
        tick = self._settings.tick
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("reading orders", self._read_orders, None, self.orders))
            tasks.create_task(repeat("reading items", self._read_items, None, self.items))
            tasks.create_task(repeat("getting messages back", self._rehold, tick))
            tasks.create_task(repeat("comparing rows and slots", self._audit, tick))

    async def _read_orders(self) -> None:
        self._reconciler.order(await self._reconciler.ownership.orders())

    async def _read_items(self) -> None:
        await shares.redeal(self._duties.database, self._me, self._reconciler.slots)

    async def _rehold(self) -> None:
        """Issue new tickets to ourselves, so that prefetch is capacity and a death returns them."""
        reconciler = self._reconciler
        if not (reconciler.unheld or self._incomplete):
            return
        if not (reconciler.start_queue.connected and self._duties.publisher.healthy):
            return
        bare = [slot for slot in reconciler.slots.values() if slot.delivery is None]
        self._incomplete = bool(bare)
        for window in chunks(bare, WINDOW):
            await self._reissue([s for s in window if s.phase == "running" and not s.delivery])
        reconciler.unheld = False
        reconciler.start_queue.changed.ring()

    async def _reissue(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            slot.ticket = new_ticket()
        issued = await self._reconciler.ownership.reissue(slots)
        publisher, pool = self._duties.publisher, self._settings.pool
        publisher.dispatch(Dispatch([Ticket(id, number, pool, self._me) for id, number in issued]))
        loop = asyncio.get_running_loop()
        patience = loop.time() + self._settings.tick
        sent = {id for id, _ in issued}
        last = [slot for slot in slots if slot.id in sent][-10:]
        while loop.time() < patience and any(slot.delivery is None for slot in last):
            await asyncio.sleep(0.01)

    async def _audit(self) -> None:
        troubles = self._duties.database.failures + self._lease.reconnections
        if troubles != self._troubles:
            self._troubles, self._calm = troubles, 0
        if self._calm + 1 in AUDITS and await self._compare(orphans=self._calm > 0):
            # An ending copy may leave such a row behind.
            self._calm = 1
        else:
            self._calm += 1

    async def _compare(self, *, orphans: bool) -> bool:
        """Whether a copy is still ending whose start or commits were undone."""
        reconciler, stored = self._reconciler, dict(self._stored)
        before = {id: (slot.phase, slot.epoch) for id, slot in reconciler.slots.items()}
        owned = await reconciler.ownership.owned()
        # Only what stood still during the query can be judged by it.
        lost: dict[str, list[Slot]] = {"start": [], "commits": [], "end": []}
        for id, (phase, epoch) in before.items():
            slot = reconciler.slots.get(id)
            if not (slot and slot.runner and epoch and (slot.phase, slot.epoch) == (phase, epoch)):
                continue
            if what := undone(epoch, stored.get(id, 0), owned.get(id)):
                lost[what].append(slot)
        for id in owned.keys() - before.keys() - reconciler.slots.keys() if orphans else ():
            row = owned[id]
            reconciler.slots[id] = Slot(id, 0, None, epoch=row.epoch, name=row.name, leaving=True)
            lost["end"].append(reconciler.slots[id])
        for what, batch in lost.items():
            _tell(what, [slot.name for slot in batch if slot.phase != "ending"])
        for slot in lost["end"]:
            reconciler.ended(slot)
        reconciler.cancel(ending := lost["start"] + lost["commits"])
        return bool(ending)


def _tell(what: str, names: list[str]) -> None:
    for some in chunks(sorted(names), NAMES_A_LINE):
        logging.getLogger("everwatch").warning(
            "Postgres does not have the last %s of %s, as after a failover to a replica that was "
            "behind; each now follows its row, so repeat any order of that time",
            *(what, ", ".join(some)),
        )
