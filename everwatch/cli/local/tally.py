"""The demo's proof: the trades that its group has published, against those that were made."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from everwatch.cli.client.client import Client
from everwatch.cli.local.demo import GROUP, TOPIC
from everwatch.cli.local.exchange import Exchange
from everwatch.cli.local.guide import say
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.common.util.errors import EverwatchError

# How long after a service's end trades are counted, and how long they then have to arrive.
AFTER, PATIENCE = 2.0, 2.0


class Tally:
    """It counts each symbol from the first trade that it hears. Its size grows only with holes."""

    def __init__(self) -> None:
        self.heard = self.repeats = 0
        self._latest: dict[str, int] = {}
        self._holes: dict[str, set[int]] = defaultdict(set)

    def hear(self, symbol: str, number: int) -> None:
        latest, holes = self._latest.get(symbol, number - 1), self._holes[symbol]
        if number <= latest and number not in holes:
            self.repeats += 1
            return
        self.heard += 1
        holes.discard(number)
        holes.update(range(latest + 1, number))
        self._latest[symbol] = max(latest, number)

    def missing(self, made: Mapping[str, int]) -> int:
        """`made` is the number of each symbol's latest trade."""
        behind = (max(0, last - self._latest.get(symbol, 0)) for symbol, last in made.items())
        return sum(behind) + sum(map(len, self._holes.values()))


async def keep_tally(stack: Stack, exchange: Exchange) -> None:
    """Say what is missing each time that a service ends."""
    while True:
        tally = Tally()
        telling = asyncio.create_task(_tell(stack, exchange, tally))
        try:
            # What passes while the manager or the broker is away cannot be counted: begin again.
            with suppress(EverwatchError):
                async with Client(stack.url, stack.token) as client:
                    async for event in client.tail(TOPIC):
                        if str(event.source).startswith(f"{GROUP}."):
                            tally.hear(event.data["s"], event.data["t"])
        finally:
            telling.cancel()
        await asyncio.sleep(1)


async def _tell(stack: Stack, exchange: Exchange, tally: Tally) -> None:
    while True:
        alive = [node for name in SERVICES if (node := stack.nodes[name]).returncode is None]
        await asyncio.sleep(0.25)
        if any(node.returncode is not None for node in alive):
            await asyncio.sleep(AFTER)
            made = dict(exchange.last)
            await asyncio.sleep(PATIENCE)
            say(
                f"{GROUP} has published {tally.heard:,} trades: "
                f"{tally.missing(made):,} missing, {tally.repeats:,} repeated."
            )
