"""The observer: one task reads and emits, and another logs in and subscribes."""

import asyncio
import importlib
import math

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.websocket import handshake
from everwatch.observer_service.builtin.websocket.connection import Connection
from everwatch.observer_service.builtin.websocket.params import Message, Params, listed
from everwatch.observer_service.builtin.websocket.reader import Reader, Refused
from everwatch.observer_service.builtin.websocket.subscriptions import Subscriptions, names_items

LOGIN_TIMEOUT = 10.0


async def websocket(ctx: Context, params: Params) -> None:
    """Stay connected to a WebSocket, and emit each message."""
    with ctx.connecting():
        connection = Connection(await handshake.connect(ctx, params), params)
    reader, asking = Reader(ctx, params, connection), None
    try:
        if params.login is None:
            await refusals.admitted(ctx)
        if params.login is not None or params.subscribe is not None:
            asking = asyncio.create_task(_Asker(ctx, params, connection, reader).run())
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


class _Asker:
    """Logs in and subscribes, and then sends each difference in the items."""

    __slots__ = ("_connection", "_ctx", "_params", "_reader")

    def __init__(
        self, ctx: Context, params: Params, connection: Connection, reader: Reader
    ) -> None:
        self._ctx, self._params, self._connection, self._reader = ctx, params, connection, reader

    async def run(self) -> None:
        sent, changes = Subscriptions(self._params), self._ctx.item_changes()
        try:
            with self._ctx.warming_up():
                wanted, _ = await anext(changes)
                await self._begin(sent, wanted)
            if sent.follows_items:
                async for added, removed in changes:
                    wanted = (wanted | added) - removed
                    await self._catch_up(sent, wanted)
        except Exception as error:
            self._connection.fail(error)

    async def _begin(self, sent: Subscriptions, wanted: frozenset[str]) -> None:
        if sent.follows_items:
            if not wanted:
                raise Fatal("subscribe has ${item}, but the entry has no items")
            self._reader.answers_due = math.inf
        if self._reader.login is not None:
            with self._ctx.connecting():
                await self._log_in(self._reader.login)
        for message in listed(self._params.subscribe):
            if not names_items(message):
                await self._request(True, message)
        if sent.follows_items:
            await self._catch_up(sent, wanted)

    async def _log_in(self, answered: asyncio.Event) -> None:
        await self._connection.send(self._params.login)
        try:
            async with asyncio.timeout(LOGIN_TIMEOUT):
                await answered.wait()
        except TimeoutError:
            raise TimeoutError(f"no answer to the login within {LOGIN_TIMEOUT:g}s") from None
        await refusals.admitted(self._ctx)

    async def _catch_up(self, sent: Subscriptions, wanted: frozenset[str]) -> None:
        while step := sent.next(wanted):
            adds, messages = step
            for message in messages:
                await self._request(adds, message)

    async def _request(self, adds: bool, message: Message) -> None:
        await self._connection.send(message)
        self._reader.asked(adds)
        # Changes that come meanwhile share the next message.
        await asyncio.sleep(self._params.frame_every)
