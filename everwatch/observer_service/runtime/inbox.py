"""One copy's end of its durable inbox."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from everwatch.common.model.events import Envelope, Event
from everwatch.observer_service.ipc.wire import Answer, Fetch, Fetched

if TYPE_CHECKING:
    from everwatch.observer_service.runtime.copy import Copy


class Inbox:
    """Hands out one event at a time.

    It fetches only when it has none left and has sent every acknowledgement. The supervisor
    keeps that order, so a fetch never returns an event that was already handed out.
    """

    __slots__ = ("_copy", "_fetch", "_ready", "in_hand")

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._ready: deque[tuple[int, Envelope]] = deque()
        self._fetch: asyncio.Future[Answer] | None = None
        self.in_hand: tuple[int, Envelope] | None = None

    def consume(self, event: Event) -> int:
        """The row that a commit with `ack=event` is to mark."""
        if self.in_hand is None or self.in_hand[1].id != event.id:
            raise ValueError("ack takes the event that the inbox gave last, and only once")
        seq, self.in_hand = self.in_hand[0], None
        return seq

    async def acknowledge(self) -> None:
        if self.in_hand is not None:
            context = self._copy.context
            await self._copy.confirmed()
            self._copy.fence(context)
        if self.in_hand is not None:
            stored = self._copy.commit({}, [], self.in_hand[0])
            self.in_hand = None
            if self._copy.failures:
                # A crash counts against the oldest pending event, which must be the one in hand.
                await self._copy.wait(asyncio.shield(stored))

    def fail(self) -> int | None:
        """The attempt is over: forget what was fetched, and name the event that it failed on."""
        held, self.in_hand = self.in_hand, None
        self._ready.clear()
        return held[0] if held else None

    async def behind(self, seq: int) -> list[tuple[int, Envelope]]:
        """The next few events that wait behind this row. They stay where they are."""
        copy = self._copy
        call = copy.supervisor.call(Fetch(next(copy.supervisor.numbers), copy.id, copy.epoch, seq))
        answer = await copy.wait(asyncio.shield(call))
        return copy.accept(answer, Fetched).events

    async def next(self, idle: float | None) -> Event | None:
        copy, context = self._copy, self._copy.context
        await self.acknowledge()
        copy.fence(context)
        while not self._ready:
            if self._fetch is None:
                self._fetch = copy.supervisor.call(
                    Fetch(next(copy.supervisor.numbers), copy.id, copy.epoch)
                )
            fetch = self._fetch
            await copy.wait(asyncio.wait([fetch], timeout=idle))
            copy.fence(context)
            if not fetch.done():
                return None
            if self._fetch is fetch:
                self._fetch = None
                self._ready.extend(copy.accept(fetch.result(), Fetched).events)
        seq, envelope = self._ready.popleft()
        self.in_hand = (seq, envelope)
        copy.beat()
        return envelope.open()
