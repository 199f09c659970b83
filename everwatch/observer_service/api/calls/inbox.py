"""What a copy holds of its durable inbox."""

import asyncio
from collections import deque

from everwatch.common.model.events import Envelope, Event
from everwatch.observer_service.ipc.wire import Answer


class Inbox:
    """The events that are fetched, and the one among them that the observer has been given."""

    __slots__ = ("fetch", "in_hand", "ready")

    def __init__(self) -> None:
        self.ready: deque[tuple[int, Envelope]] = deque()
        self.fetch: asyncio.Future[Answer] | None = None
        self.in_hand: tuple[int, Envelope] | None = None

    def consume(self, event: Event) -> int:
        """The row that a commit with `ack=event` is to mark."""
        if self.in_hand is None or self.in_hand[1].id != event.id:
            raise ValueError("ack takes the event that the inbox gave last, and only once")
        seq, self.in_hand = self.in_hand[0], None
        return seq

    def fail(self) -> int | None:
        """The attempt is over: forget what was fetched, and name the event that it failed on."""
        held, self.in_hand = self.in_hand, None
        self.ready.clear()
        return held[0] if held else None
