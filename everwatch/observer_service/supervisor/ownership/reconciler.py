"""The reconciler: takes each slot from its start message to its release.

Every order means the same to it: end this copy. What follows (deleted, paused, restarted here,
handed on) is decided from the row at the release, so the last order wins whatever was lost.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

from everwatch.common.fleet.burial import free_rows
from everwatch.common.fleet.duties import Duties
from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.messages import Start
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.loops import Batcher, Bell, chunks_by, persist
from everwatch.observer_service.ipc.wire import Begin, Cancel, Stuck
from everwatch.observer_service.supervisor.ownership.claims import Claims, Ownership
from everwatch.observer_service.supervisor.ownership.locked import Locked
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.ownership.start_queue import Delivery, StartQueue
from everwatch.observer_service.supervisor.runners.handle import Handle
from everwatch.observer_service.supervisor.runners.runners import Fate, Runners

CLAIMS, RELEASES = 1000, 2500
STATE_BYTES = 16 * 2**20


class Reconciler:
    def __init__(
        self,
        settings: ServiceSettings,
        me: int,
        capacity: int,
        duties: Duties,
        runners: Runners,
        *,
        accepting: Callable[[], bool],
        settle: Callable[[Slot, Callable[[], None]], None],
        toggled: Callable[[], None],
    ) -> None:
        """`settle` calls back once everything that an ended copy sent has been stored."""
        self._settings, self._capacity, self._duties = settings, capacity, duties
        self._runners, self._accepting, self._settle = runners, accepting, settle
        self.slots: dict[int, Slot] = {}
        self.ownership = Ownership(settings, duties.database, me, runners.kinds)
        self.start_queue = StartQueue(
            settings,
            me,
            duties,
            room=self._room,
            arrived=self._arrived,
            lost=self._lost,
            toggled=toggled,
        )
        self.claims = Batcher(self._claim, CLAIMS)
        self.releases = Batcher(self._release, RELEASES)
        self._voids = Batcher(self._void, RELEASES)
        self.locked = Locked("the start or the release")
        self.vacated = Bell()
        self.arrivals = 0
        # Owned rows have lost their messages, and we have not yet tried to get new ones.
        self.unheld = False
        self._fates: dict[int, Fate] = {}
        # By the owner in their way: slots, each with the time when we stop waiting for a burial.
        self._parked: dict[int, list[tuple[float, Slot]]] = {}
        # Messages with another ticket, for a slot that may be about to end.
        self._behind: dict[int, list[tuple[Start, Delivery]]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (self.start_queue.link, self.claims, self.releases, self._voids):
                tasks.create_task(part.run())

    def _room(self) -> int | None:
        taking = self._accepting() and not self.unheld
        return max(0, self._capacity - len(self.slots)) if taking else None

    def _arrived(self, start: Start, delivery: Delivery, returned: bool) -> None:
        self.arrivals += 1
        slot = self.slots.get(start.id)
        if slot is not None:
            self._again(slot, start, delivery)
        elif len(self.slots) < self._capacity and self._accepting():
            self.slots[start.id] = slot = Slot(start.id, start.ticket, delivery)
            self.claims.add(slot)
            if returned:
                self._duties.watcher.hurry()
        else:
            self.start_queue.refuse(delivery)

    def _again(self, slot: Slot, start: Start, delivery: Delivery) -> None:
        """A message for an observer that already has a slot."""
        if start.ticket == slot.ticket and slot.delivery is None:
            slot.delivery = delivery
        elif start.ticket == slot.ticket or slot.phase in ("running", "ending"):
            self.start_queue.ack(delivery)
        else:
            self._behind.setdefault(slot.id, []).append((start, delivery))
        self.start_queue.changed.ring()

    def _lost(self) -> None:
        """The broker has taken back every message."""
        self._behind.clear()
        for slot in self.slots.values():
            slot.delivery = None
        for _, slot in (each for parked in self._parked.values() for each in parked):
            del self.slots[slot.id]
        self._parked.clear()
        self.unheld = bool(self.slots)

    async def _claim(self, slots: list[Slot]) -> None:
        if self._parked:
            # These are likely the same owner's, and trying them would only slow its burial.
            await self._duties.watcher.burials()
        slots.sort(key=attrgetter("id"))
        claims = await persist(
            "claiming", lambda: self.ownership.claim(slots, self._fates, warm=self._runners.warm)
        )
        self.locked.clear(claims.won)
        again: list[Slot] = []
        for slot in slots:
            if slot.id not in claims.won:
                self._not_won(slot, claims, again)
            elif slot.id not in claims.stateful:
                self._begin(slot, *claims.won[slot.id])
        self.locked.retry([slot.id for slot in again], partial(self.claims.extend, again))
        for ids in chunks_by(claims.stateful, claims.stateful.__getitem__, STATE_BYTES):
            states = await persist("reading state", partial(self.ownership.state, ids))
            for id in ids:
                begin, alone = claims.won.pop(id)
                begin.state = states.get(id)
                self._begin(self.slots[id], begin, alone)
        for owner in claims.buried:
            free = partial(free_rows, self._duties.database, self._settings.term, owner)
            self._duties.publisher.dispatch(await persist("finishing a burial", free))

    def _begin(self, slot: Slot, begin: Begin, alone: bool) -> None:
        fate = self._fates.pop(slot.id, None) if self._fates else None
        slot.epoch, slot.seq = begin.epoch, 0
        if slot.ordered >= begin.epoch or slot.leaving:
            self.ended(slot)
            return
        if fate and fate.stack is not None:
            begin.blame = (fate.reason, f"{fate.stack}{fate.reason}")
        slot.phase = "running"
        slot.runner = self._runners.begin(begin, solo=alone, fate=fate)
        if self._behind:
            self._reconsider(slot.id)

    def _not_won(self, slot: Slot, claims: Claims, again: list[Slot]) -> None:
        """Those whose rows may only have been locked go into `again`."""
        if slot.id in claims.unwanted:
            slot.epoch = claims.unwanted[slot.id]
            self.ended(slot)
        elif slot.delivery is None:
            self._free(slot)
        elif (
            claims.free.get(slot.id) in self._runners.kinds
            or claims.contested.get(slot.id) in claims.buried
        ):
            # It must not keep a slot from others for long. Upkeep offers it again.
            patient = self.locked.age(slot.id) < self._settings.tick
            again.append(slot) if patient else self._voids.add(slot)
        elif slot.id in claims.contested:
            slot.phase = "parked"
            patience = asyncio.get_running_loop().time() + 2 * self._settings.tick
            owner, watcher = claims.contested[slot.id], self._duties.watcher
            self._parked.setdefault(owner, []).append((patience, slot))
            # It may have been buried while the claim was under way.
            watcher.hurry() if owner in watcher.live else watcher.look()
        elif slot.id not in claims.free:
            self._free(slot)
        else:
            self._voids.add(slot)

    def looked(self, live: set[int], dying: set[int]) -> None:
        """Claim what a buried owner has left. A returned message is never passed around."""
        now = asyncio.get_running_loop().time()
        for owner, parked in list(self._parked.items()):
            if owner not in live:
                for _, slot in self._parked.pop(owner):
                    slot.phase = "claiming"
                    self.claims.add(slot)
            elif parked[0][0] < now and owner not in dying:
                for _, slot in self._parked.pop(owner):
                    self._voids.add(slot)

    async def _void(self, slots: list[Slot]) -> None:
        await persist("voiding tickets", partial(self.ownership.void, slots))
        for slot in slots:
            self._free(slot)

    def order(self, ends: Iterable[tuple[int, int]]) -> None:
        """End each observer's copy of that epoch, also if its claim is still under way."""
        due = []
        for id, epoch in ends:
            if (slot := self.slots.get(id)) is not None:
                slot.ordered = max(slot.ordered, epoch)
                if slot.epoch is not None and slot.epoch <= epoch:
                    due.append(slot)
        self.cancel(due)

    def cancel(self, slots: Iterable[Slot]) -> None:
        by_runner: dict[Handle, list[int]] = {}
        for slot in slots:
            if slot.phase != "running" or slot.runner is None:
                continue
            if slot.runner.recall(slot.id):
                self.ended(slot)
            else:
                slot.phase = "ending"
                by_runner.setdefault(slot.runner, []).append(slot.id)
        for runner, ids in by_runner.items():
            runner.send(Cancel(ids))

    def evict(self, runner: Handle, stuck: Stuck) -> None:
        """Only its runner's death will end this attempt. Move the neighbours out first."""
        if runner.cause is None:
            fates = self._runners.condemn(runner, stuck)
            self._fates |= fates
            self.cancel([self.slots[id] for id, fate in fates.items() if fate.stack is None])

    def orphaned(self, fates: dict[int, Fate]) -> None:
        """Their runner is gone. Each restarts under a new epoch, which fences its old commits."""
        for id, fate in fates.items():
            slot = self.slots[id]
            slot.runner, slot.leaving = None, slot.leaving or fate.leave
            self._fates[id] = fate
            self.ended(slot, fate.outcome, fate.reason if fate.leave else fate.ending)

    def ended(self, slot: Slot, outcome: Outcome = "cancelled", reason: str = "") -> None:
        """The copy is really gone."""
        if slot.runner is not None:
            self._runners.vacate(slot.runner, slot.id)
        slot.phase, slot.runner = "releasing", None
        self._settle(slot, lambda: self.releases.add((slot, outcome, reason)))

    async def _release(self, batch: list[tuple[Slot, Outcome, str]]) -> None:
        ended = {each[0].id: each for each in batch}
        release = partial(self.ownership.release, ended, self._fates)
        staying, locked, dispatch = await persist("releasing", release)
        self._duties.publisher.dispatch(dispatch)
        self.locked.retry(locked, partial(self.releases.extend, [ended[id] for id in locked]))
        for slot, _, _ in batch:
            if slot.id in staying:
                slot.phase = "claiming"
                self.claims.add(slot)
            elif slot.id not in locked:
                self._free(slot)

    def _free(self, slot: Slot) -> None:
        self.locked.clear([slot.id])
        del self.slots[slot.id]
        self._fates.pop(slot.id, None)
        if slot.delivery is not None:
            self.start_queue.ack(slot.delivery)
        self.start_queue.changed.ring()
        self.vacated.ring()
        self._reconsider(slot.id)

    def _reconsider(self, id: int) -> None:
        for start, delivery in self._behind.pop(id, ()):
            self._arrived(start, delivery, False)
