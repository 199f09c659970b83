"""Follows the busy feed with unicorn-binance-websocket-api: `... URL`.

It batches as the script in `trades` does. The library gives each socket a thread and a loop.
"""

import asyncio
import os
import sys

from benchmarks.workers.trades import MOST, SOCKETS, events_exchange, publish
from everwatch.cli.local.ports import LOOPBACK


def _loopback_only(event, arguments):
    """The library knows other hosts, for its version check and for account streams."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] != LOOPBACK:
        print(f"refused to look up {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(1)


def _receiver():
    waiting, arrived, taken, publishing = [], asyncio.Event(), asyncio.Event(), None

    async def receive(text):
        nonlocal publishing
        if publishing is None:
            exchange = await events_exchange()
            publishing = asyncio.create_task(publish(exchange, waiting, arrived, taken))
        waiting.append(text.encode())
        arrived.set()
        if len(waiting) >= MOST:
            taken.clear()
            await taken.wait()

    return receive


def follow(url):
    os.environ["no_proxy"] = "*"
    sys.addaudithook(_loopback_only)
    from unicorn_binance_websocket_api import BinanceWebSocketApiManager

    manager = BinanceWebSocketApiManager(
        websocket_base_uri=f"{url}/", warn_on_update=False, high_performance=True
    )
    for number in range(SOCKETS):
        manager.create_stream("trade", str(number), process_stream_data_async=_receiver())
    manager.join()


if __name__ == "__main__":
    follow(*sys.argv[1:])
