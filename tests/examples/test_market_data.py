"""The market data example through every fault, judged by its table and by the exchange."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest

from everwatch.cli.local.exchange import Exchange, stream, symbols
from examples.market_data.audit import audit
from examples.market_data.consumer import consuming
from examples.market_data.manifest import entry
from tests.examples.test_commands import prints_what_the_page_says
from tests.harness import eventually
from tests.harness.fleet import TERM


class Market:
    def __init__(self, fleet, exchange, consumer, listed):
        self.fleet, self.exchange, self.consumer, self.listed = fleet, exchange, consumer, listed
        self.services, self._numbers = [], itertools.count()

    async def add_service(self):
        self.services.append(await self.fleet.service(f"s{next(self._numbers)}"))

    async def flows(self):
        """Until every symbol has traded again, and the table has every trade."""
        last = self.exchange.last
        before = {symbol: last[symbol] for symbol in self.listed}
        await eventually(lambda: all(last[symbol] > n for symbol, n in before.items()))
        found = await audit(self.exchange, self.consumer.database)
        assert (found.missing, found.out_of_order, self.exchange.breaches) == (0, 0, [])
        return found

    async def whole(self):
        """Until each symbol has two sockets, on two services."""

        async def doubled():
            assert {self.exchange.audience(symbol) for symbol in self.listed} == {2}
            names = {service.name for service in self.services}
            for observer in await self.fleet.client.list(group="trades"):
                assert len(set(observer.services) & names) == 2, observer
            return True

        await eventually(doubled, 90, interval=0.2)
        return await self.flows()

    async def change_listings(self, count):
        before = self.exchange.connections, self.consumer.repeats
        new = symbols(count, start=10_000 * next(self._numbers))
        step = len(self.listed) // count
        gone = self.listed[::step]
        self.exchange.delist(*gone)
        await self.fleet.client.change_items(
            "trades", add=map(stream, new), remove=map(stream, gone)
        )
        self.exchange.list(*new)
        self.listed = [symbol for symbol in self.listed if symbol not in gone] + new
        await eventually(lambda: not any(map(self.exchange.audience, gone)))
        await self.whole()
        assert (self.exchange.connections, self.consumer.repeats) == before

    async def cut(self):
        """One socket of each observer, and so never both of a symbol's."""
        spared, before = set(), self.exchange.connections
        for listener in list(self.exchange.listeners):
            if spared.isdisjoint(listener.symbols):
                spared |= listener.symbols
            else:
                listener.transport.abort()
        await eventually(lambda: self.exchange.connections > before)
        await self.whole()

    async def kill(self):
        await self.services.pop(0).kill()
        await self.add_service()
        await self.whole()

    async def freeze(self, service, seconds):
        service.freeze()
        await asyncio.sleep(seconds)
        service.thaw()
        await self.flows()
        await self.whole()

    async def deploy(self):
        """As a rolling update does it: a new one is ready, an old one ends, and on at once."""
        for _ in range(2):
            await self.add_service()
            await self.services.pop(0).terminate(60)
        await self.whole()


@asynccontextmanager
async def opened(fleet, count, rate, **changes):
    await fleet.manager()
    listed = symbols(count)
    async with (
        Exchange(listed, rate) as exchange,
        consuming(fleet.broker_url, fleet.database_url, fleet.prefix) as consumer,
    ):
        market = Market(fleet, exchange, consumer, listed)
        await asyncio.gather(market.add_service(), market.add_service())
        await fleet.client.apply([entry(exchange.url, listed) | changes])
        await market.whole()
        yield market


async def test_no_trade_is_lost_to_a_listing_a_cut_or_a_crash(fleet):
    async with opened(fleet, 40, 200, per_observer=20) as market:
        await market.change_listings(2)
        await market.cut()
        await market.services[0].kill()
        await market.flows()


@pytest.mark.slow
async def test_3000_symbols_lose_no_trade_to_any_fault(fleet, record_property):
    async with opened(fleet, 3000, 3000) as market:
        services, repeats = market.services, {"the start": market.consumer.repeats}
        assert market.exchange.connections == 30
        faults = {
            "listings": lambda: market.change_listings(30),
            "cut sockets": market.cut,
            "a short freeze of one": lambda: market.freeze(services[0], 2),
            "a short freeze of the other": lambda: market.freeze(services[1], 2),
            "a freeze past the term": lambda: market.freeze(services[0], 2 * TERM),
            "a kill of one": market.kill,
            "a kill of the other": market.kill,
            "a rolling deploy": market.deploy,
            "later listings": lambda: market.change_listings(30),
        }
        for title, fault in faults.items():
            await fault()
            repeats[title] = market.consumer.repeats - sum(repeats.values())
            found = await market.flows()
            print(f"{title}: {repeats[title]} repeats, longest delay yet {found.longest_delay} s")
            assert market.consumer.repeats == sum(repeats.values()), f"repeats go on after {title}"
    assert repeats["the start"] == 0
    record_property("trades", found.stored)
    record_property("repeats", repeats)
    record_property("longest delay", found.longest_delay)
    print(f"{found.stored} trades, {sum(repeats.values())} repeats")


@pytest.mark.slow
def test_the_command_prints_what_the_page_says(tmp_path):
    prints_what_the_page_says("market_data", tmp_path)
