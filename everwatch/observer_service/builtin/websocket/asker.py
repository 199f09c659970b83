"""The side of a connection that sends: the login, and whatever the wanted items call for."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.builtin import refusals
from everwatch.observer_service.builtin.websocket.connection import Connection
from everwatch.observer_service.builtin.websocket.params import Message, Params, listed
from everwatch.observer_service.builtin.websocket.patterns import Parsed
from everwatch.observer_service.builtin.websocket.reader import Reader, Refused, quoted
from everwatch.observer_service.builtin.websocket.subscriptions import Subscriptions
from everwatch.observer_service.builtin.websocket.templates import exposed, names_items

# Of the refused items, in the observer's reason.
SHOWN = 5


class Asker:
    """Logs in and subscribes, and then sends each difference in the items."""

    __slots__ = ("_connection", "_ctx", "_news", "_params", "_reader", "_said", "_sent", "_wanted")

    def __init__(
        self, ctx: Context, params: Params, connection: Connection, reader: Reader
    ) -> None:
        self._ctx, self._params, self._connection, self._reader = ctx, params, connection, reader
        self._sent, self._news = Subscriptions(params), asyncio.Event()
        self._wanted: frozenset[str] = frozenset()
        self._said = ""

    def start(self) -> asyncio.Task[None]:
        return asyncio.create_task(self._or_fail(self._run))

    async def _or_fail(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self._connection.fail(error)

    async def _run(self) -> None:
        changes = self._ctx.item_changes()
        with self._ctx.warming_up():
            self._wanted, _ = await anext(changes)
            await self._begin()
        if self._sent.follows_items:
            following = asyncio.create_task(self._or_fail(partial(self._follow, changes)))
            try:
                while True:
                    await self._wait(self._sent.retry_at)
                    await self._catch_up()
            finally:
                following.cancel()

    async def _begin(self) -> None:
        if self._sent.follows_items:
            if not self._wanted:
                raise Fatal("subscribe has ${item}, but the entry has no items")
            self._reader.answers_due, self._reader.on_refusal = math.inf, self._refused
        if self._reader.login is not None:
            with self._ctx.connecting():
                await self._log_in(self._reader.login)
        for message in listed(self._params.subscribe):
            if not names_items(message):
                await self._request(exposed(message))
        if self._sent.follows_items:
            await self._catch_up()

    async def _log_in(self, answered: asyncio.Event) -> None:
        await self._connection.send(self._params.login)
        try:
            async with asyncio.timeout(limit := self._params.timeout):
                await answered.wait()
        except TimeoutError:
            raise TimeoutError(f"no answer to the login within {limit:g}s") from None
        await refusals.admitted(self._ctx)

    async def _follow(self, changes: AsyncIterator[tuple[frozenset[str], frozenset[str]]]) -> None:
        async for added, removed in changes:
            self._wanted = (self._wanted | added) - removed
            self._news.set()

    async def _catch_up(self) -> None:
        """Until the feed has been asked for every item, and it is clear which it refuses."""
        while True:
            self._news.clear()
            messages = self._sent.next(self._wanted, time.monotonic())
            self._report()
            for message in messages:
                await self._request(message)
            if not messages:
                if not self._sent.in_doubt:
                    return
                await self._wait(self._sent.quiet_at)

    async def _wait(self, until: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(until and until - time.monotonic()):
                await self._news.wait()

    async def _request(self, message: Message) -> None:
        await self._connection.send(message)
        self._reader.asked()
        # Changes that come meanwhile share the next message.
        await asyncio.sleep(self._params.frame_every)

    def _refused(self, message: Parsed) -> None:
        """Raises, unless it concerns only some of the items."""
        words = quoted(message)
        if not self._sent.blame(message.value, words, time.monotonic()):
            raise Refused(f"the feed refused: {words}")
        self._ctx.log.warning("the feed refused a request: %s", words)
        self._news.set()

    def _report(self) -> None:
        said = _summary(self._sent.refused)
        if said != self._said:
            self._said = said
            self._ctx.report(said or "running", ok=not said)


def _summary(refused: dict[str, str]) -> str:
    if not refused:
        return ""
    items = sorted(refused)
    more = f" and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return f"the feed refused {', '.join(items[:SHOWN])}{more}: {refused[items[0]]}"
