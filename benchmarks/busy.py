"""Ten busy sockets into a durable queue: the most a second, and the delay at two rates."""

import asyncio
from contextlib import asynccontextmanager
from time import monotonic

import aiormq
import msgspec

from benchmarks import usage
from benchmarks.authoring import sink
from benchmarks.workers.trades import SOCKETS, sent_at
from everwatch.cli.local.ports import LOOPBACK, Port
from tests.harness import eventually

SCRIPT, BATCH, STANDBY = "`websockets` and aio-pika", "`batch`", "`batch`, ids and `standby`"
UNICORN = "unicorn-binance-websocket-api and aio-pika"
RATES = 1000, 100_000
WARM_UP, WINDOW = 3, 3


class Trade(msgspec.Struct, gc=False):
    s: str
    t: int


_trades = msgspec.json.Decoder(list[Trade]).decode


async def run(rig):
    rig.table.title = "Ten sockets of 150-byte trades into a durable queue"
    rates = [rig.options.size] if rig.options.size else RATES
    for _ in rig.runs():
        for way in (SCRIPT, UNICORN, BATCH, STANDBY):
            await rig.attempt(most, way)
            for rate in rates:
                await rig.attempt(delay, way, rate)
    rig.table.ratios(BATCH, SCRIPT, "`batch` ÷ script", ["Trades a second"])
    rig.table.ratios(STANDBY, SCRIPT, "`standby` ÷ script", ["Trades a second"])
    rig.table.ratios(BATCH, UNICORN, "`batch` ÷ unicorn", ["Trades a second"])
    rig.table.notes.append(
        "Trades are counted in the queue, each once. With `standby` two services each read "
        "every trade. The delay is from the feed's write to a consumer's receipt."
    )


async def _start(site, way, rate):
    port = Port()
    site.helpers["feed"] = feed = site.script("feed", "trades", "serve", port, rate)
    await feed.until(port.is_open)
    url = f"ws://{LOOPBACK}:{port}"
    if way == SCRIPT:
        site.workers["script"] = site.script("script", "trades", "follow", url)
        return
    if way == UNICORN:
        site.workers["unicorn"] = site.script("unicorn", "unicorn", url)
        return
    await site.start(2 * SOCKETS, ["a", "b"] if way == STANDBY else ["a"], "authoring_kinds")
    ids, standby = ({"id": ["s", "t"]}, {"standby": True}) if way == STANDBY else ({}, {})
    await site.client.apply(
        {"name": f"o{n}", "kind": "websocket", "batch": True, **standby}
        | {"params": {"url": f"{url}/{n}", "topic": "bench.trades", **ids}}
        for n in range(SOCKETS)
    )


@asynccontextmanager
async def _reading(site, arrived):
    async def hear(message):
        arrived(_trades(message.body))
        await channel.basic_ack(message.delivery.delivery_tag)

    connection = await aiormq.connect(site.broker_url)
    try:
        channel = await connection.channel()
        await channel.basic_qos(prefetch_count=500)
        await channel.basic_consume(f"{site.prefix}.sink", hear)
        yield
    finally:
        await connection.close()


async def most(site, table, way):
    note, seen, counts = table.column(way), set(), []

    def arrived(trades):
        within = trades if first <= len(counts) < last else []
        seen.update([hash((each.s, each.t)) for each in within])
        counts.append(len(within))

    async with sink(site) as depth:
        await _start(site, way, 0)
        await eventually(depth, 30)
        await asyncio.sleep(WARM_UP)
        meter = usage.Meter(site.groups())
        first = await depth()
        await asyncio.sleep(WINDOW)
        last = await depth()
        spent, elapsed = meter.seconds(), monotonic() - meter.began
        memory = usage.memory(site.workers.values())
        await asyncio.gather(*(worker.kill() for worker in site.workers.values()))
        async with _reading(site, arrived):
            await eventually(lambda: len(counts) >= last, 120)
    note("Trades a second", len(seen) / elapsed)
    note("Worker's processor time a trade (µs)", 1e6 * spent["workers"] / len(seen))
    note("RabbitMQ's (µs)", 1e6 * spent["RabbitMQ"] / len(seen))
    note("The feed's (µs)", 1e6 * spent["feed"] / len(seen))
    note("Worker's memory (MiB)", memory / usage.MIB)
    note("Repeats", sum(counts) - len(seen))


async def delay(site, table, way, rate):
    note, delays = table.column(way), []

    def arrived(trades):
        now = monotonic()
        delays.extend([now - sent_at(each.t) for each in trades])

    async with sink(site), _reading(site, arrived):
        await _start(site, way, rate)
        await eventually(lambda: delays, 30)
        await asyncio.sleep(WARM_UP)
        delays.clear()
        await asyncio.sleep(WINDOW)
        ordered = sorted(delays)
    for title, share in (("Median", 0.5), ("99th percentile", 0.99)):
        at = int(share * len(ordered))
        note(f"{title} of the delay at {rate:,} a second (ms)", 1000 * ordered[at])
