"""Brings a service's slots back in line with the servers after something was lost."""

import asyncio
from collections.abc import Sequence

from everwatch.common.fleet.duties import Duties
from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.loops import Bell, chunks, repeat
from everwatch.observer_service.supervisor.ownership.reconciler import Reconciler
from everwatch.observer_service.supervisor.ownership.slots import Slot

# Few enough to arrive before the home queue lets them fall to the shared one.
WINDOW = 2000
# Ticks after a database error at which rows and slots are compared. A statement that we gave up
# on may still land, so once is not enough.
AUDITS = (1, 15, 60)


class Repairs:
    def __init__(
        self, settings: ServiceSettings, me: int, duties: Duties, reconciler: Reconciler
    ) -> None:
        self._settings, self._me, self._duties, self._reconciler = settings, me, duties, reconciler
        self.orders = Bell()
        self._failures, self._calm = duties.database.failures, AUDITS[-1]
        self._incomplete = False

    async def run(self) -> None:
        tick = self._settings.tick
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("reading orders", self._read_orders, None, self.orders))
            tasks.create_task(repeat("getting messages back", self._rehold, tick))
            tasks.create_task(repeat("comparing rows and slots", self._audit, tick))

    async def _read_orders(self) -> None:
        self._reconciler.order(await self._reconciler.ownership.orders())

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
        reconciler, failures = self._reconciler, self._duties.database.failures
        if failures != self._failures:
            self._failures, self._calm = failures, 0
        if self._calm + 1 in AUDITS:
            before = {id: slot.epoch for id, slot in reconciler.slots.items()}
            owned = await reconciler.ownership.owned()
            # Only what stood still during the query can be judged by it.
            for id in owned.keys() - before.keys() - reconciler.slots.keys():
                reconciler.slots[id] = slot = Slot(id, 0, None, epoch=owned[id], leaving=True)
                reconciler.ended(slot)
            reconciler.order((id, at) for id, at in before.items() if at and owned.get(id, 0) < at)
        self._calm += 1
