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
MISSING = """
SELECT symbol || ':' || number
FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS sent (symbol, first, last),
    generate_series(first, last) AS number
EXCEPT SELECT id FROM public.trades
"""


class Audit(NamedTuple):
    missing: list[str]
    stored: int
    out_of_order: int
    longest_delay: float


async def audit(exchange: Exchange, database: asyncpg.Pool, patience: float = 20) -> Audit:
    """Of every trade up to now, from each symbol's first subscription. Waits for late ones."""
    symbols, firsts = list(exchange.first), list(exchange.first.values())
    lasts = [exchange.last[symbol] for symbol in symbols]
    deadline = time.monotonic() + patience
    while rows := await database.fetch(MISSING, symbols, firsts, lasts):
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.5)
    return Audit([id for (id,) in rows], *await database.fetchrow(FIGURES))
