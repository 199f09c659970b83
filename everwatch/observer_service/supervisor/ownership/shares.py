"""Tells a copy its share of its group, and its partner: as it begins, and whenever they change."""

from collections.abc import Mapping

from everwatch.common.model.items import shown_name
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Connection, Database, columns, statements
from everwatch.observer_service.ipc.wire import Begin, Deal
from everwatch.observer_service.supervisor.ownership.slots import Slot

_SQL = statements(__file__)
SQL = {name: text.replace("{items}", _SQL["items"]) for name, text in _SQL.items()}


async def fill(connection: Connection, begins: Mapping[int, Begin]) -> None:
    """Read after the claim, so the items are at least as new as those that it marked as heard."""
    for id, standby, twin, family, items in await connection.fetch(SQL["shares"], list(begins)):
        begin = begins[id]
        begin.name, begin.family = shown_name(begin.name), family
        begin.standby, begin.partner, begin.items = standby, twin, items


async def redeal(database: Database, me: int, slots: Mapping[int, Slot]) -> None:
    """One whose copy cannot be told yet stays marked, and the next renewal brings it up again."""
    heard = []
    for id, epoch, dealt, twin, items in await database.fetch(SQL["redealt"], me):
        slot = slots.get(id)
        if slot and slot.runner and slot.epoch == epoch:
            slot.runner.deal(Deal(id, items, twin))
            heard.append((id, epoch, dealt))
    if heard:
        await database.fetch(observers.SQL["heard"], *columns(heard, 3))
