import asyncio

import pytest
from aiohttp import web


@pytest.fixture
async def api(fleet):
    """A fleet with a manager and a service of 100 slots, in that order in `nodes`."""
    await asyncio.gather(fleet.manager(read_token="only-reads"), fleet.service("a"))
    return fleet


@pytest.fixture
async def mute():
    """A server that accepts, and answers only once its event is set."""
    answering = asyncio.Event()

    async def handle(request):
        await answering.wait()
        if request.path == "/page":
            return web.Response(text="hello")
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.receive()
        return socket

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"127.0.0.1:{runner.addresses[0][1]}", answering
    await runner.cleanup()
