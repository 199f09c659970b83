"""A made-up exchange on loopback: `python exchange.py [PORT]`.

It numbers its trades, replays those after `?after=N`, and hangs up after every twenty.
"""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress

from aiohttp import web


async def stream(request):
    after = int(request.query.get("after", 0))
    socket = web.WebSocketResponse()
    with suppress(ConnectionError):
        await socket.prepare(request)
        sender = asyncio.create_task(send_trades(socket, after))
        await socket.receive()
        await sender
    return socket


async def send_trades(socket, after):
    with suppress(ConnectionError):
        for seq in range(after + 1, after + 21):
            await socket.send_json({"seq": seq, "price": 100 + seq * 7 % 13})
            await asyncio.sleep(0.1)
        await socket.close()


@asynccontextmanager
async def serving(port=0):
    """Gives its URL."""
    runner = web.ServerRunner(web.Server(stream), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"ws://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def main(port="8765"):
    async with serving(int(port)):
        await asyncio.Event().wait()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
