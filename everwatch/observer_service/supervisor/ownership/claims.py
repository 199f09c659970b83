"""The statements by which a service takes and gives up rows. Each is safe to repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from everwatch.common.fleet import arranging
from everwatch.common.model import lifecycle
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.spec import KindInfo, in_force
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Database, columns, statements
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.keyring import Keyring
from everwatch.observer_service.ipc.wire import Begin
from everwatch.observer_service.supervisor.ownership import shares, stored_secrets
from everwatch.observer_service.supervisor.ownership.fitness import Fitness
from everwatch.observer_service.supervisor.ownership.slots import Miss, Owned, Slot
from everwatch.observer_service.supervisor.runners.runners import Fate

SQL = statements(__file__)


@dataclass
class Claims:
    """What came of a batch of claims, by observer. One that is in none of these is stale."""

    # What to run, and whether alone.
    won: dict[int, tuple[Begin, bool]] = field(default_factory=dict)
    # Of those, the ones that have state, with its size.
    stateful: dict[int, int] = field(default_factory=dict)
    missed: dict[int, Miss] = field(default_factory=dict)
    # Of the other owners of those, the ones that are buried: the row was locked at the time.
    buried: set[int] = field(default_factory=set)


def _begin(row: Any) -> Begin:
    who = row["id"], row["epoch"], row["name"], row["kind"], row["spec"].encode()
    begin = Begin(*who, row["attempt"], row["wait"], announced=row["told"], trace=row["trace"])
    begin.state_version, begin.failing = row["state_version"], row["failing"]
    begin.seen = row["seen"]
    return begin


class Ownership:
    def __init__(
        self, settings: ServiceSettings, database: Database, me: int, kinds: Mapping[str, KindInfo]
    ) -> None:
        self._settings, self._database, self._me, self._kinds = settings, database, me, kinds
        self._keyring = Keyring(settings.encryption_keys)
        self._fitness = Fitness(settings, database, me, kinds)
        budgets = {name: info.options.budget for name, info in kinds.items()}
        self._budgets = msgspec.json.encode(budgets).decode()
        self._solo_kinds = [k for k, info in kinds.items() if info.options.isolation == "process"]

    async def claim(
        self, slots: Sequence[Slot], fates: Mapping[int, Fate], *, warm: bool
    ) -> Claims:
        """`slots` are in id order. `warm` says that a shared runner is up."""
        claims, stateful, directed = Claims(), [], {}
        asked = (
            (slot.id, slot.ticket, slot.epoch, None, False)
            if (fate := fates.get(slot.id)) is None
            else (slot.id, slot.ticket, slot.epoch, fate.reason or None, fate.guilty)
            for slot in slots
        )
        async with self._database.connection() as connection:
            won: list[Any] = await connection.fetch(
                observers.SQL["claim"],
                self._me,
                *columns(asked, 5),
                self._budgets,
                warm,
                self._solo_kinds,
                self._fitness.offered,
            )
            if len(won) < len(slots):
                taken = {row["id"] for row in won}
                rest = {slot.id: slot for slot in slots if slot.id not in taken}
                rows = await connection.fetch(observers.SQL["inspect"], list(rest), self._me)
                free = [row["id"] for row in rows if row["owner"] in (None, self._me)]
                unfit = await self._fitness.vet(connection, free)
                for row in rows:
                    slot, ours = rest[row["id"]], row["owner"] == self._me
                    if ours and row["epoch"] != slot.epoch and not row["ordered"]:
                        # An earlier try of this claim had landed.
                        won.append(row)
                    elif ours or (slot.epoch is None and row["ticket"] == slot.ticket):
                        claims.missed[slot.id] = Miss(
                            row["owner"], row["epoch"], not (row["id"] in unfit or row["elsewhere"])
                        )
            if owners := {row.owner for row in claims.missed.values()} - {None, self._me}:
                claims.buried = {id for (id,) in await connection.fetch(SQL["buried"], owners)}
            for row in won:
                id, begin = row["id"], _begin(row)
                claims.won[id] = (begin, row["isolated"] or self._isolated(begin.kind, row["spec"]))
                if row["stateful"]:
                    stateful.append(id)
                if row["has_kin"]:
                    directed[id] = begin
            if directed:
                await shares.fill(connection, directed)
            begins = (begin for begin, _ in claims.won.values())
            await stored_secrets.attach(connection, self._keyring, begins)
            if stateful:
                claims.stateful = dict(map(tuple, await connection.fetch(SQL["sizes"], stateful)))
        return claims

    async def state(self, ids: Sequence[int]) -> dict[int, dict[str, bytes]]:
        """Read after the claim, so the snapshot has every commit that the claim waited for."""
        found: dict[int, dict[str, bytes]] = {}
        for id, key, value in await self._database.fetch(SQL["state"], ids):
            found.setdefault(id, {})[key] = value
        return found

    def _isolated(self, kind: str, spec: str) -> bool:
        own = msgspec.json.decode(spec).get("isolation") if '"isolation"' in spec else None
        return in_force(own, self._kinds[kind].options.isolation) == "process"

    async def release(
        self, ended: Mapping[int, tuple[Slot, Outcome, str]], fates: Mapping[int, Fate]
    ) -> tuple[set[int], set[int], Dispatch]:
        """Give up the rows of copies that have ended.

        Returns those that restart here instead, and those whose rows are locked.
        """
        staying, changes, refused = set(), [], []
        misfits = await self._fitness.misfits([slot for slot, _, _ in ended.values()])
        async with self._database.transaction() as connection:
            found, locked = await observers.lock_free(connection, ended)
            for row in found:
                slot, outcome, reason = ended[row.id]
                if row.owner != self._me:
                    continue
                if row.epoch != slot.epoch:
                    # A claim of ours has landed late, and the next one will find it.
                    staying.add(row.id)
                    continue
                if row.id in misfits:
                    outcome, slot.leaving = "cancelled", True
                    reason = f"service {self._settings.name} cannot run it: {reason}"
                    if not row.ordered:
                        row.attempt = max(0, row.attempt - 1)
                        refused.append((row.id, row.generation))
                stay_in = None if slot.leaving else self._settings.pool
                target = row.target if row.directed else slot.target
                why = reason or f"handed on by service {self._settings.name}"
                if (event := lifecycle.release(row, outcome, why, stay_in)) is None:
                    staying.add(row.id)
                    continue
                if row.status == "created" and row.pool == self._settings.pool:
                    row.target = target or None
                if (fate := fates.get(row.id)) and fate.guilty:
                    row.isolated, row.reason = True, f"{row.reason} ({fate.reason})"
                changes.append((row, event))
            if refused:
                await connection.execute(observers.SQL["refuse"], self._me, *columns(refused, 2))
            return staying, locked, await observers.store(connection, changes)

    async def void(self, slots: Sequence[Slot]) -> Dispatch:
        """Those of groups and pairs are then sent on at once, to where they should be."""
        voided = await self._database.fetch(
            observers.SQL["void"], *columns(sorted((s.id, s.ticket) for s in slots), 2)
        )
        if not any(directed for (directed,) in voided):
            return Dispatch()
        return await arranging.arrange(self._database, self._settings.pool, self._settings.term)

    async def reissue(self, slots: Sequence[Slot]) -> list[tuple[int, int]]:
        """Write the slots' tickets to the rows that are still ours."""
        values = columns(sorted((slot.id, slot.epoch, slot.ticket) for slot in slots), 3)
        return await self._pairs(observers.SQL["reissue"], *values)

    async def orders(self) -> list[tuple[int, int]]:
        return await self._pairs(SQL["orders"])

    async def owned(self) -> dict[int, Owned]:
        rows = await self._database.fetch(SQL["owned"], self._me)
        return {id: Owned(*rest) for id, *rest in rows}

    async def _pairs(self, statement: str, *arguments: object) -> list[tuple[int, int]]:
        return [(a, b) for a, b in await self._database.fetch(statement, self._me, *arguments)]
