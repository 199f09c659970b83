"""`--demo`: a made-up exchange, and observers that listen to it."""

from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from everwatch.cli.client.client import Client, Unfinished
from everwatch.cli.local.exchange import Exchange, stream
from everwatch.cli.local.ports import kept_port
from everwatch.cli.local.process import Child
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.common.model.spec import Entry

SELECTOR = "demo=prices"
COINS = ("btc", "eth", "sol", "xrp", "ada", "dot", "ltc", "bch", "xlm", "uni", "atom", "link")
# The prefix keeps `apply` away from any observer of the user's own.
GROUP, TOPIC = "demo-trades", "demo.trade"


async def start_exchange(folder: Path, exits: AsyncExitStack, *, demo: bool) -> Exchange | None:
    """The demo's observers outlive a restart, so their exchange comes back too, on its old port."""
    record = folder / "feed-port"
    if not demo and not record.exists():
        return None
    port = kept_port(record)
    exchange = Exchange([coin.upper() for coin in COINS], 2 * len(COINS), port=port.number)
    return await exits.enter_async_context(exchange)


def _entry(name: str, topic: str, url: str, streams: str, **fields: object) -> Entry:
    params = {
        "url": url,
        "subscribe": {"method": "SUBSCRIBE", "params": [streams], "id": 1},
        "ignore": {"result": None},
        "id": ["s", "t"],
        "topic": topic,
    }
    given = {"name": name, "kind": "websocket", "params": params, "labels": {"demo": "prices"}}
    return Entry.model_validate(given | fields)


def _entries(url: str) -> list[Entry]:
    """One observer for each coin, and all the coins again in a group with a standby."""
    group = {"items": list(map(stream, COINS)), "per_observer": 6, "standby": True, "batch": True}
    singles = [_entry(f"demo-{coin}", f"price.{coin}", url, stream(coin)) for coin in COINS]
    return [*singles, _entry(GROUP, TOPIC, url, "${item}", **group)]


async def start_demo(stack: Stack, exchange: Exchange) -> Child:
    """Create the observers. Returns the service whose death would move the most of them."""
    async with Client(stack.url, stack.token) as client:
        await client.apply(_entries(exchange.url), allow_pending=True)
        # If the user's own observers leave no room, `list` says so; that need not end dev.
        with suppress(Unfinished):
            await client.wait(selector=SELECTOR, timeout=20)
        load = Counter(each.service for each in await client.list(SELECTOR) if each.name != GROUP)
    return stack.nodes[max(SERVICES, key=load.__getitem__)]
