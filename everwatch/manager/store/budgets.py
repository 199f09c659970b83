"""The rates of budgets. Services keep the accounts."""

from collections.abc import Mapping

import msgspec
from sqlalchemy import func, select

from everwatch.common.postgres.database import Connection, Database, statements
from everwatch.common.postgres.tables import budgets
from everwatch.common.util.units import parse_rate
from everwatch.manager.store.queries import Query, among

SQL = statements(__file__)

# How long a permit that was granted before a change of rate may still take to be used.
IN_FLIGHT = 0.5

_rates, _named = select(*budgets.c["name", "rate"]).order_by("name"), among(budgets.c.name, "names")
_RATES = Query(_rates, names=_named)
_now = func.date_part("epoch", func.clock_timestamp())
_LOCK = Query(_rates.add_columns(budgets.c.uses, _now).where(_named).with_for_update())


async def rates(database: Database) -> dict[str, str]:
    return {row["name"]: row["rate"] for row in await _RATES.fetch(database)}


async def replaced(connection: Connection, wanted: Mapping[str, str]) -> dict[str, str | None]:
    """The present rate, if any, of each budget that `wanted` would add or change."""
    found = await _RATES.fetch(connection, names=list(wanted)) if wanted else []
    now = {row["name"]: row["rate"] for row in found}
    return {
        name: now.get(name)
        for name, rate in wanted.items()
        if name not in now or parse_rate(now[name]) != parse_rate(rate)
    }


async def store(connection: Connection, wanted: Mapping[str, str]) -> None:
    """Call it in a transaction."""
    if not wanted:
        return
    carried = {
        name: _carry_over(uses, parse_rate(rate)[1], parse_rate(wanted[name])[1], now)
        for name, rate, uses, now in await _LOCK.fetch(connection, names=list(wanted))
    }
    await connection.execute(SQL["store"], list(wanted), list(wanted.values()))
    await connection.execute(SQL["carry_over"], list(carried), list(carried.values()))


def _carry_over(uses: str, old: float, new: float, now: float) -> str:
    """Each use counts for one period from when it was made. From now on that is the new period."""
    # The times are rounded up to a hundredth of the old period, which may be far in the future.
    moved = [
        (min(until - old, now + IN_FLIGHT) + new, cost) for until, cost in msgspec.json.decode(uses)
    ]
    return msgspec.json.encode(moved).decode()
