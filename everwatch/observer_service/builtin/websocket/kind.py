"""The observer: one task reads and emits, and another logs in and subscribes."""

import asyncio
import importlib
import time

from everwatch.observer_service.api.context import Context, Json
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.websocket import handshake
from everwatch.observer_service.builtin.websocket.connection import Connection
from everwatch.observer_service.builtin.websocket.params import Message, Params, listed
from everwatch.observer_service.builtin.websocket.reader import Reader, Refused

LOGIN_TIMEOUT = 10.0
# Without items, events may well look like refusals. So only these next messages are searched
# after a request: a greeting, and the answer.
ANSWERS = 2


async def websocket(ctx: Context, params: Params) -> None:
    """Stay connected to a WebSocket, and emit each message."""
    connection = Connection(await handshake.connect(ctx, params), params)
    reader, asking = Reader(ctx, params, connection), None
    try:
        if params.login is None:
            await refusals.admitted(ctx)
        if params.login is not None or params.subscribe is not None:
            asking = asyncio.create_task(_ask(ctx, params, connection, reader))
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
    for topic, bodies, _ in reader.runs(frames, binary):
        for body in bodies:
            await ctx.emit(topic, Json(body))


async def _ask(ctx: Context, params: Params, connection: Connection, reader: Reader) -> None:
    try:
        if reader.login is not None:
            await _log_in(params, connection, reader.login)
            await refusals.admitted(ctx)
        messages = listed(params.subscribe)
        for message in messages:
            await _request(params, connection, reader, message)
    except Exception as error:
        connection.fail(error)


async def _log_in(params: Params, connection: Connection, answered: asyncio.Event) -> None:
    await connection.send(params.login)
    try:
        await asyncio.wait_for(answered.wait(), LOGIN_TIMEOUT)
    except TimeoutError:
        raise TimeoutError(f"no answer to the login within {LOGIN_TIMEOUT:g}s") from None


async def _request(
    params: Params, connection: Connection, reader: Reader, message: Message, adds: bool = True
) -> None:
    await connection.send(message)
    reader.answers_due = max(reader.answers_due, ANSWERS)
    if adds:
        reader.subscribed_at = time.monotonic()
    else:
        reader.unsubscribed_at = time.monotonic()
    # Changes that come meanwhile share the next message.
    await asyncio.sleep(params.frame_every)
