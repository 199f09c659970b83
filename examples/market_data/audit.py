"""Compares the table with what the exchange says that it has sent."""

import asyncio
import time
from typing import NamedTuple

import asyncpg

from everwatch.cli.local.exchange import Exchange

FIGURES = """
SELECT count(*), count(*) FILTER (WHERE number < before),
    coalesce(extract(epoch FROM max(stored_at - traded_at)), 0)::float
FROM (
    SELECT *, lag(number) OVER (PARTITION BY symbol ORDER BY arrival) AS before FROM public.trades
) AS arrivals
"""
FOUND = """
SELECT count(*)
FROM unnest($1::text[], $2::bigint[]) AS sent (symbol, last) JOIN public.trades USING (symbol)
WHERE number <= last
"""


class Audit(NamedTuple):
    missing: int
    stored: int
    out_of_order: int
    longest_delay: float


async def audit(exchange: Exchange, database: asyncpg.Pool, patience: float = 20) -> Audit:
    """Of every trade up to now, from each symbol's first subscription. Waits for late ones."""
    lasts = {symbol: exchange.last[symbol] for symbol in exchange.first}
    sent = sum(last - exchange.first[symbol] + 1 for symbol, last in lasts.items())
    deadline = time.monotonic() + patience
    while missing := sent - await database.fetchval(FOUND, [*lasts], [*lasts.values()]):
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.5)
    return Audit(missing, *await database.fetchrow(FIGURES))
