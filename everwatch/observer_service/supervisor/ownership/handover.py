"""Hands observers on in paced batches: for a rebalance, a drain and a shutdown."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping

from everwatch.common.fleet import arranging, burial
from everwatch.common.fleet.questions import Asker
from everwatch.common.model import placement
from everwatch.common.model.spec import KindInfo, in_force
from everwatch.common.model.spreading import NOWHERE
from everwatch.common.postgres import observers, offers
from everwatch.common.postgres.database import statements
from everwatch.observer_service.supervisor.budgets.permits import read_window
from everwatch.observer_service.supervisor.ownership.reconciler import Reconciler
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.registration import ThisService
from everwatch.observer_service.supervisor.runners.solos import Solos

SQL = statements(__file__)

# Small batches keep each observer's gap short. This pace is 1,000 a second.
BATCH, PAUSE = 20, 0.02
PLAN = 5000
# The part of a budget that moves may take, leaving some to retries.
BUDGET_SHARE = 0.75

# By budget, or None: the slots to move, each with its target.
Moves = dict[str | None, deque[tuple[Slot, int]]]


class Handover:
    def __init__(
        self, this: ThisService, reconciler: Reconciler, kinds: Mapping[str, KindInfo]
    ) -> None:
        self._settings, self._me, duties = this
        self._reconciler, self._kinds = reconciler, kinds
        self._database, self._publisher = duties.database, duties.publisher
        self._asker = Asker(duties.database, duties.publisher)
        self._loop = asyncio.get_running_loop()
        self._paced: dict[str, float] = {}
        self._most = 0
        self.draining = False
        # Set at a shutdown: when the pacing has to be over.
        self.deadline = math.inf

    async def move(self) -> None:
        """Returns when nothing more has somewhere to go."""
        self._most = max(self._most, len(self._reconciler.slots)) if self.draining else 0
        while self._publisher.healthy:
            draining = self.draining
            if not (plan := await self._plan(PLAN)):
                # Otherwise a renewal calls us again.
                shutdown = self.deadline < math.inf
                if not (shutdown and await self._database.fetch(SQL["awaits_turn"], self._me)):
                    return
                await asyncio.sleep(self._settings.tick / 5)
            leaving: list[Slot] = []
            stale_at = self._loop.time() + self._settings.term
            while any(plan.values()) and self._loop.time() < stale_at and draining == self.draining:
                leaving += await self._batch(plan)
                await asyncio.sleep(PAUSE)
            # The next plan counts on the rows showing where these went.
            # One whose row is locked may take for ever.
            patience = self._loop.time() + self._settings.term
            while self._loop.time() < patience and any(map(self._holds, leaving)):
                await asyncio.sleep(PAUSE)

    async def pass_on(self, solos: Solos) -> None:
        """Send those that wait for a runner of their own to services with room for one."""
        if not (solos.waiting and self._publisher.healthy):
            return
        spare = dict(map(tuple, await self._database.fetch(SQL["spare"], self._settings.pool)))
        members = await burial.members(self._database, self._settings.pool) if spare else []
        others = [member for member in members if member.id in spare and member.id != self._me]
        waiting = [id for r in solos.waiting if not r.kin for id in r.unsent] if others else []
        needs = await offers.needs(self._database, waiting, others)
        leaving = []
        for id in [id for runner in solos.waiting for id in runner.unsent if id in needs]:
            if not (others := [member for member in others if spare[member.id] > 0]):
                break
            if member := placement.emptiest(others, needs[id]):
                member.load, spare[member.id] = member.load + 1, spare[member.id] - 1
                slot = self._reconciler.slots[id]
                slot.leaving, slot.target = True, member.id
                leaving.append(slot)
        self._reconciler.cancel(leaving)

    def _holds(self, slot: Slot) -> bool:
        return self._reconciler.slots.get(slot.id) is slot

    async def _plan(self, most: int | None) -> Moves:
        members = await burial.members(self._database, self._settings.pool)
        others = [member for member in members if member.id != self._me]
        ids = [member.id for member in others]
        await self._database.fetch(observers.SQL["call_off"], self._me, ids)
        if self.draining:
            here = self._settings.pool, self._settings.term, self._me
            self._publisher.dispatch(await arranging.arrange(self._database, *here))
        kinds = placement.kinds_with_room(others) if self.draining else []
        # A newcomer may take all of ours, or an even share if that is more.
        total = len(self._reconciler.slots) + sum(member.load for member in others)
        share = max(self._most, math.ceil(total / max(1, len(others))))
        chosen = []
        movable = await self._database.fetch(SQL["movable"], self._me, kinds, ids, most)
        unaimed = [row["id"] for row in movable if row["target"] not in (*ids, NOWHERE)]
        needs = await offers.needs(self._database, unaimed, others)
        for id, kind, target, budget in movable:
            slot = self._reconciler.slots.get(id)
            if slot is None or slot.phase != "running":
                continue
            if target not in ids and target != NOWHERE:
                if (member := placement.successor(others, needs[id], share)) is None:
                    continue
                member.load += 1
                target = member.id
            budget = in_force(budget, self._kinds[kind].options.budget)
            chosen.append((budget, slot, target))
        # In a shutdown they stop here anyway.
        targets = {slot.id: to for _, slot, to in chosen} if self.deadline == math.inf else {}
        refused = await self._asker.refused(others, targets)
        plan: Moves = {}
        for budget, slot, target in chosen:
            if slot.id not in refused:
                plan.setdefault(budget, deque()).append((slot, target))
        # Those that only this service can run must not hide the rest.
        return await self._plan(None) if not plan and len(movable) == most else plan

    async def _batch(self, plan: Moves) -> list[Slot]:
        batches_left = max(1.0, (self.deadline - self._loop.time()) / PAUSE / 4)
        size = max(BATCH, math.ceil(len(self._reconciler.slots) / batches_left))
        batch: list[Slot] = []
        for budget, moves in plan.items():
            count = min(size - len(batch), len(moves))
            for _ in range(await self._allowed(budget, count) if budget and count else count):
                slot, target = moves.popleft()
                if slot.phase == "running":
                    slot.leaving, slot.target = True, target
                    batch.append(slot)
        self._reconciler.cancel(batch)
        return batch

    async def _allowed(self, budget: str, wanted: int) -> int:
        """Stop only as many as the budget can start again at once."""
        now = self._loop.time()
        if now < self._paced.get(budget, 0):
            return 0
        async with self._database.connection() as connection:
            found = await read_window(connection, budget)
        if found is None:
            return wanted
        window, then = found
        pace = window.period / window.count / BUDGET_SHARE
        count = max(0, min(wanted, window.spare(then), math.ceil(PAUSE / pace)))
        self._paced[budget] = now + (count * pace if count else self._settings.tick / 5)
        return count
