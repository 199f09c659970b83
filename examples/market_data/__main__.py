"""Follows 3,000 symbols into a table through a listing, a cut socket and a crash."""

import asyncio
import os
import signal

from everwatch.cli.local.exchange import Exchange, stream, symbols
from examples.local import run, stack

from .audit import audit
from .consumer import consuming
from .manifest import entry

LISTED = symbols(3000)


async def main() -> None:
    async with (
        Exchange(LISTED, rate=1000) as exchange,
        stack() as (client, settings),
        consuming(settings["EVERWATCH_BROKER_URL"], settings["EVERWATCH_DATABASE_URL"]) as consumer,
    ):

        async def check(title: str, followed: list[str]) -> None:
            """Once both copies have each of these again, and each has traded since."""
            while any(exchange.audience(symbol) < 2 for symbol in followed):
                await asyncio.sleep(0.1)
            before = dict(exchange.last)
            while any(exchange.last[symbol] == before.get(symbol, 0) for symbol in followed):
                await asyncio.sleep(0.1)
            found = await audit(exchange, consumer.database)
            print(title)
            print(
                f"  {found.missing} missing, {found.out_of_order} out of order, "
                f"{len(exchange.breaches)} limits passed, {exchange.connections} connections so far"
            )

        await client.apply([entry(exchange.url, LISTED)])
        await check(f"{len(LISTED)} symbols are followed", LISTED)

        delisted, *followed = [*LISTED, "NEWUSDT"]
        exchange.delist(delisted)
        await client.remove_items("trades", stream(delisted))
        await client.add_items("trades", stream("NEWUSDT"))
        exchange.list("NEWUSDT")
        await check("One is delisted, and another is listed", followed)

        exchange.cut("NEWUSDT", most=1)
        await asyncio.sleep(0.1)
        await check("The exchange cuts a socket", followed)

        victim, _ = await client.services()
        os.kill(victim.pid, signal.SIGKILL)
        await asyncio.sleep(0.5)
        await check("A service is killed", followed)


run(main)
