"""The reconciler: takes each slot from its start message to its release.

Every order means the same to it: end this copy. What follows (deleted, paused, restarted here,
handed on) is decided from the row at the release, so the last order wins whatever was lost.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

from everwatch.common.fleet.burial import free_rows
from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.messages import Start
from everwatch.common.util.loops import Batcher, Bell, chunks_by, persist, together
from everwatch.observer_service.ipc.wire import Begin, Cancel, Stuck
from everwatch.observer_service.supervisor.ownership import slots
from everwatch.observer_service.supervisor.ownership.claims import Claims, Ownership
from everwatch.observer_service.supervisor.ownership.locked import Locked
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.ownership.start_queue import Delivery, StartQueue
from everwatch.observer_service.supervisor.registration import ThisService
from everwatch.observer_service.supervisor.runners.handle import Handle
from everwatch.observer_service.supervisor.runners.runners import Fate, Runners

CLAIMS, RELEASES = 1000, 2500
STATE_BYTES = 16 * 2**20


class Reconciler:
    def __init__(
        self,
        this: ThisService,
        capacity: int,
        runners: Runners,
        *,
        accepting: Callable[[], bool],
        settle: Callable[[Slot, Callable[[], None]], None],
        toggled: Callable[[], None],
    ) -> None:
        """`settle` calls back once everything that an ended copy sent has been stored."""
        (self._settings, self._me, self._duties), self._capacity = this, capacity
        self._runners, self._accepting, self._settle = runners, accepting, settle
        self.slots: dict[int, Slot] = {}
        self.ownership = Ownership(this.settings, this.duties.database, this.me, runners.kinds)
        self.start_queue = StartQueue(
            this, room=self._room, arrived=self._arrived, lost=self._lost, toggled=toggled
        )
        self.claims = Batcher(self._claim, CLAIMS)
        self.releases = Batcher(self._release, RELEASES)
        self._voids = Batcher(self._void, RELEASES)
        self.locked = Locked("the start or the release")
        self.vacated = Bell()
        self.arrivals = 0
        # Owned rows have lost their messages, and we have not yet tried to get new ones.
        self.unheld = False
        # What few slots have is kept beside them. Of those whose runner is gone or condemned:
        self._fates: dict[int, Fate] = {}
        # By the owner in their way: slots, each with the time when we stop waiting for a burial.
        self._parked: dict[int, list[tuple[float, Slot]]] = {}
        # Messages with another ticket, for a slot that may be about to end.
        self._behind: dict[int, list[tuple[Start, Delivery]]] = {}

    async def run(self) -> None:
        parts = self.start_queue.link, self.claims, self.releases, self._voids
        await together(*(part.run() for part in parts))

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
        match slots.sort_message(slot, start.ticket):
            case "hold":
                slot.delivery = delivery
            case "drop":
                self.start_queue.ack(delivery)
            case "defer":
                self._behind.setdefault(slot.id, []).append((start, delivery))
        self.start_queue.changed.ring()

    def _lost(self) -> None:
        """The broker has taken back every message."""
        self._behind.clear()
        for slot in list(self.slots.values()):
            slots.lose_message(slot)
            if slot.phase == "gone":
                del self.slots[slot.id]
        self._parked.clear()
        self.unheld = bool(self.slots)

    async def _claim(self, batch: list[Slot]) -> None:
        if self._parked:
            # These are likely the same owner's, and trying them would only slow its burial.
            await self._duties.watcher.burials()
        batch.sort(key=attrgetter("id"))
        claims = await persist(
            "claiming", lambda: self.ownership.claim(batch, self._fates, warm=self._runners.warm)
        )
        self.locked.clear(claims.won)
        again: list[Slot] = []
        for slot in batch:
            if slot.id not in claims.won:
                self._missed(slot, claims)
                if slot.phase == "claiming":
                    again.append(slot)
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
        slots.win(slot, begin.epoch)
        slot.name = begin.name
        if slot.phase == "releasing":
            self.ended(slot)
            return
        if fate and fate.guilty:
            begin.blame = (fate.reason, f"{fate.stack}{fate.reason}")
        slot.runner = self._runners.begin(begin, solo=alone, fate=fate)
        if self._behind:
            self._reconsider(slot.id)

    def _missed(self, slot: Slot, claims: Claims) -> None:
        row, tick = claims.missed.get(slot.id), self._settings.tick
        patient = self.locked.age(slot.id) < tick
        slots.miss(slot, row, self._me, claims.buried, patient=patient)
        if slot.phase == "parked" and row and row.owner is not None:
            patience, watcher = asyncio.get_running_loop().time() + 2 * tick, self._duties.watcher
            self._parked.setdefault(row.owner, []).append((patience, slot))
            # It may have been buried while the claim was under way.
            watcher.hurry() if row.owner in watcher.live else watcher.look()
        elif slot.phase != "claiming":
            self._route(slot)

    def _route(self, slot: Slot) -> None:
        """Pass a slot to what works on its new phase."""
        if slot.phase == "gone":
            self._free(slot)
        elif slot.phase == "releasing":
            self.ended(slot)
        else:
            (self.claims if slot.phase == "claiming" else self._voids).add(slot)

    def looked(self, live: set[int], dying: set[int]) -> None:
        """Claim what a buried owner has left. A returned message is never passed around."""
        now = asyncio.get_running_loop().time()
        for owner, parked in list(self._parked.items()):
            if owner not in live or (parked[0][0] < now and owner not in dying):
                for _, slot in self._parked.pop(owner):
                    slots.unpark(slot, buried=owner not in live)
                    self._route(slot)
        if self._parked:
            self._duties.watcher.watch()

    async def _void(self, batch: list[Slot]) -> None:
        self._duties.publisher.dispatch(
            await persist("voiding tickets", partial(self.ownership.void, batch))
        )
        for slot in batch:
            slots.give_up(slot)
            self._route(slot)

    def order(self, ends: Iterable[tuple[int, int]]) -> None:
        """End each observer's copy of that epoch."""
        self.cancel([s for id, at in ends if (s := self.slots.get(id)) and slots.order(s, at)])

    def cancel(self, batch: Iterable[Slot]) -> None:
        by_runner: dict[Handle, list[int]] = {}
        for slot in batch:
            if slot.runner is None or not slots.cancel(slot):
                continue
            if slot.runner.recall(slot.id):
                self.ended(slot)
            else:
                by_runner.setdefault(slot.runner, []).append(slot.id)
        for runner, ids in by_runner.items():
            runner.send(Cancel(ids))

    def evict(self, runner: Handle, stuck: Stuck) -> None:
        """Only its runner's death will end this attempt. Move the neighbours out first."""
        if runner.cause is None:
            fates = self._runners.condemn(runner, stuck)
            self._fates |= fates
            self.cancel([self.slots[id] for id, fate in fates.items() if not fate.guilty])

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
        slots.end(slot)
        self._settle(slot, lambda: self.releases.add((slot, outcome, reason)))

    async def _release(self, batch: list[tuple[Slot, Outcome, str]]) -> None:
        ended = {each[0].id: each for each in batch}
        release = partial(self.ownership.release, ended, self._fates)
        staying, locked, dispatch = await persist("releasing", release)
        self._duties.publisher.dispatch(dispatch)
        self.locked.retry(locked, partial(self.releases.extend, [ended[id] for id in locked]))
        for slot, _, _ in batch:
            if slot.id not in locked:
                slots.give_up(slot, staying=slot.id in staying)
                self._route(slot)

    def _free(self, slot: Slot) -> None:
        self.locked.clear([slot.id])
        del self.slots[slot.id]
        self._fates.pop(slot.id, None)
        if slot.delivery is not None:
            self.start_queue.ack(slot.delivery)
        else:
            self.start_queue.changed.ring()
        self.vacated.ring()
        if self._behind:
            self._reconsider(slot.id)

    def _reconsider(self, id: int) -> None:
        for start, delivery in self._behind.pop(id, ()):
            self._arrived(start, delivery, False)
