"""`--demo`: a price feed, and observers that listen to it."""

from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from everwatch.cli.client.client import Client, Unfinished
from everwatch.cli.local.feed import Feed
from everwatch.cli.local.process import Child
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.common.model.spec import Entry

SELECTOR = "demo=prices"
COINS = ("btc", "eth", "sol", "xrp", "ada", "dot", "ltc", "bch", "xlm", "uni", "atom", "link")


async def start_feed(folder: Path, exits: AsyncExitStack, *, demo: bool) -> Feed | None:
    """The demo's observers outlive a restart, so their feed comes back too, on its old port."""
    record = folder / "feed-port"
    if not demo and not record.exists():
        return None
    try:
        feed = Feed(int(record.read_text(encoding="utf-8")))
    except (OSError, ValueError):
        feed = Feed()
    if demo:
        record.write_text(str(feed.port), encoding="utf-8")
    return await exits.enter_async_context(feed)


def _entry(coin: str, feed: Feed) -> Entry:
    # The prefix keeps `apply` away from any observer of the user's own.
    name = f"demo-{coin}"
    params = {"url": feed.url(coin), "topic": f"price.{coin}"}
    return Entry(name=name, kind="websocket", params=params, labels={"demo": "prices"})


async def start_demo(stack: Stack, feed: Feed) -> Child:
    """Create the observers. Returns the service whose death would move the most of them."""
    async with Client(stack.url, stack.token) as client:
        await client.apply([_entry(coin, feed) for coin in COINS], allow_pending=True)
        # If the user's own observers leave no room, `list` says so; that need not end dev.
        with suppress(Unfinished):
            await client.wait(selector=SELECTOR, timeout=20)
        load = Counter(observer.service for observer in await client.list(SELECTOR))
    return stack.nodes[max(SERVICES, key=load.__getitem__)]
