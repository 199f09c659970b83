"""What all the copies in one process share: the pipe to the supervisor, and buffers on it."""

import asyncio
import contextvars
import inspect
import itertools
import random
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Any

from everwatch.common.model import batches
from everwatch.common.model.events import Envelope
from everwatch.observer_service.api.calls.items import Items
from everwatch.observer_service.ipc.wire import Answer, Call, Emit, Up

# Unconfirmed bytes at which every `emit` waits, and what an event costs beside its body.
EMIT_BUFFER = 4 * 2**20
EMIT_OVERHEAD = 200
# Smaller shares would wake thousands of emitters for an event or two each. They take turns instead.
MOST_SHARES = 16


class SupervisorClient:
    """Carries calls from observers to whatever stands behind `send`."""

    def __init__(
        self, send: Callable[[Up], None], secrets_dir: Path | None = None, grace: float = 10.0
    ) -> None:
        self.send, self.grace = send, grace
        self.secrets_dir = secrets_dir
        self.loop = asyncio.get_running_loop()
        self.rng = random.Random()
        self.beats: dict[int, float] = {}
        # Of the copies that have items. And those that are inside `ctx.warming_up`.
        self.items: dict[int, Items] = {}
        self.warming: list[int] = []
        # Since when each copy has been asked to end an attempt, for those that have not yet.
        self.ending: dict[int, float] = {}
        # What `shared` has made, and the kinds that have asked for it.
        self.resources: list[Any] = []
        self.borrowers: set[str] = set()
        self.numbers = itertools.count(1)
        # With a number, makes an event's id unique without a random draw for each.
        self._origin = f"{secrets.token_hex(10)}-"
        self._calls: dict[int, asyncio.Future[Answer]] = {}
        self._batch: tuple[list[Envelope], asyncio.Future[Answer]] | None = None
        self._notes: list[tuple[int, bytes]] = []
        self._unconfirmed = 0
        self._by_source: dict[str, int] = {}
        # Those that wait for room, the longest waiting first.
        self._queue: dict[asyncio.Event, None] = {}
        self._shared: dict[Callable[[], Any], asyncio.Task[Any]] = {}
        self._exits = AsyncExitStack()

    def call(self, message: Call) -> asyncio.Future[Answer]:
        future = self._calls[message.call] = self.loop.create_future()
        self.send(message)  # type: ignore[arg-type]
        return future

    def answered(self, answer: Answer) -> None:
        future = self._calls.pop(answer.call, None)
        if future is not None and not future.done():
            future.set_result(answer)

    def take_beats(self) -> dict[int, float]:
        """When each copy last had data, if it has had any since the last call."""
        # No beat goes ahead of its events, or a gap could begin too late.
        self.flush()
        beats, self.beats = self.beats, {}
        for id in self.warming:
            beats.pop(id, None)
        return beats

    def failed(self, error: BaseException) -> None:
        """An attempt has ended in this error. The wire carries only its text."""

    async def back_off(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def new_id(self) -> str:
        return f"{self._origin}{next(self.numbers)}"

    def new_ids(self, count: int) -> list[str]:
        return list(map(self._origin.__add__, map(str, itertools.islice(self.numbers, count))))

    def full(self, source: str) -> bool:
        """Whether it holds its share of what is still free. So a flood leaves room for others."""
        shares = len(self._queue) + 1 if len(self._queue) < MOST_SHARES else MOST_SHARES
        return self._by_source.get(source, 0) * shares >= EMIT_BUFFER - self._unconfirmed

    async def room(self, source: str) -> None:
        """Keeps its place until it gets room, since one large event can take all there is."""
        freed = asyncio.Event()
        self._queue[freed] = None
        try:
            while self.full(source):
                freed.clear()
                await freed.wait()
        finally:
            del self._queue[freed]

    def emit(self, event: Envelope) -> asyncio.Future[Answer]:
        """Add to this turn's batch. The future ends when the broker has confirmed the batch."""
        events, confirmed = self._batch or self._open_batch()
        events.append(event)
        self._unconfirmed += (size := batches.size(event) + EMIT_OVERHEAD)
        self._by_source[event.source] = self._by_source.get(event.source, 0) + size
        return confirmed

    def note(self, partner: int, line: bytes) -> None:
        """It is sent once the broker has this turn's events."""
        if self._batch is None:
            self._open_batch()
        self._notes.append((partner, line))

    def _open_batch(self) -> tuple[list[Envelope], asyncio.Future[Answer]]:
        self._batch = ([], self.loop.create_future())
        self.loop.call_soon(self.flush)
        return self._batch

    def flush(self) -> None:
        """Send this turn's batch."""
        if self._batch is None:
            return
        (events, confirmed), self._batch = self._batch, None
        sizes: dict[str, int] = {}
        for event in events:
            sizes[event.source] = sizes.get(event.source, 0) + batches.size(event) + EMIT_OVERHEAD
        confirmed.add_done_callback(lambda _: self._free(sizes))
        number = next(self.numbers)
        self._calls[number] = confirmed
        notes, self._notes = self._notes, []
        self.send(Emit(number, batches.merge(events), notes))

    def _free(self, sizes: dict[str, int]) -> None:
        for source, size in sizes.items():
            self._unconfirmed -= size
            self._by_source[source] -= size
            if not self._by_source[source]:
                del self._by_source[source]
        for waiter in self._queue:
            waiter.set()

    async def shared(self, factory: Callable[[], Any], kind: str) -> Any:
        self.borrowers.add(kind)
        task = self._shared.get(factory)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            # An empty context, so that the resource's tasks belong to no observer.
            task = self.loop.create_task(self._open(factory), context=contextvars.Context())
            self._shared[factory] = task
        return task.result() if task.done() else await asyncio.shield(task)

    async def _open(self, factory: Callable[[], Any]) -> Any:
        self.resources.append(resource := await self._make(factory))
        return resource

    async def _make(self, factory: Callable[[], Any]) -> Any:
        resource = factory()
        if inspect.iscoroutine(resource):
            resource = await resource
        # Entering a lock would hold it for good.
        if isinstance(resource, asyncio.Lock | asyncio.Semaphore | asyncio.Condition):
            return resource
        if isinstance(resource, AbstractAsyncContextManager):
            return await self._exits.enter_async_context(resource)
        return await resource if inspect.isawaitable(resource) else resource

    async def close(self) -> None:
        await self._exits.aclose()
