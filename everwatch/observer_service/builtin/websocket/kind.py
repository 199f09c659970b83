"""The observer: one task reads and emits, and another logs in and subscribes."""

import asyncio
import importlib

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.websocket import handshake, templates
from everwatch.observer_service.builtin.websocket.asker import Asker
from everwatch.observer_service.builtin.websocket.connection import Connection
from everwatch.observer_service.builtin.websocket.params import Params
from everwatch.observer_service.builtin.websocket.reader import Reader, Refused


async def websocket(ctx: Context, params: Params) -> None:
    """Stay connected to a WebSocket, and emit each message."""
    params = templates.shielded(ctx, params)
    with ctx.connecting():
        connection = Connection(await handshake.connect(ctx, params), params)
    reader, asking = Reader(ctx, params, connection), None
    try:
        if params.login is None:
            await refusals.admitted(ctx)
        if params.login is not None or params.subscribe is not None:
            asking = Asker(ctx, params, connection, reader).start()
            # So that the first message is read knowing what has been asked.
            await asyncio.sleep(0)
        while True:
            await _emit(ctx, connection, reader, *await connection.read())
    except Refused as refusal:
        if reader.login:
            raise await refusals.forbidden(ctx, str(refusal)) from None
        raise
    finally:
        if asking is not None:
            asking.cancel()
        await connection.close()


def load() -> None:
    """Do now what would delay the first connection."""
    importlib.import_module("everwatch.observer_service.builtin.websocket.client")
    web.tls()


async def _emit(
    ctx: Context, connection: Connection, reader: Reader, frames: list[bytes], binary: bool
) -> None:
    connection.held = True
    for topic, bodies, ids in reader.runs(frames, binary):
        await ctx.emit_many(topic, bodies, ids)
