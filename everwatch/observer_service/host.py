"""What all the copies in one process share: the line to the supervisor, and buffers on it."""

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

from everwatch.common.events import Envelope
from everwatch.observer_service.wire import Answer, Call, Emit, Up

# Unconfirmed bytes at which `emit` starts to wait, and what an event costs beside its body.
EMIT_BUFFER = 2 * 2**20
EMIT_OVERHEAD = 200


class Host:
    """Carries calls from observers to whatever stands behind `send`."""

    def __init__(self, send: Callable[[Up], None], secrets_dir: Path | None = None) -> None:
        self.send = send
        self.secrets_dir = secrets_dir
        self.loop = asyncio.get_running_loop()
        self.rng = random.Random()
        self.beats: dict[int, float] = {}
        # Since when each copy has been asked to end an attempt, for those that have not yet.
        self.ending: dict[int, float] = {}
        self.numbers = itertools.count(1)
        # With a number, makes an event's id unique without a random draw for each.
        self.origin = secrets.token_hex(10)
        self._calls: dict[int, asyncio.Future[Answer]] = {}
        self._batch: tuple[list[Envelope], asyncio.Future[Answer]] | None = None
        self._unconfirmed = 0
        self._room = asyncio.Event()
        self._shared: dict[Callable[[], Any], asyncio.Task[Any]] = {}
        self._resources = AsyncExitStack()

    def call(self, message: Call) -> asyncio.Future[Answer]:
        future = self._calls[message.call] = self.loop.create_future()
        self.send(message)  # type: ignore[arg-type]
        return future

    def answered(self, answer: Answer) -> None:
        future = self._calls.pop(answer.call, None)
        if future is not None and not future.done():
            future.set_result(answer)

    def failed(self, error: BaseException) -> None:
        """An attempt has ended in this error. The wire carries only its text."""

    async def back_off(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    @property
    def full(self) -> bool:
        return self._unconfirmed >= EMIT_BUFFER

    async def room(self) -> None:
        while self.full:
            self._room.clear()
            await self._room.wait()

    def emit(self, event: Envelope) -> asyncio.Future[Answer]:
        """Add to this turn's batch. The future ends when the broker has confirmed the batch."""
        if self._batch is None:
            self._batch = ([], self.loop.create_future())
            self.loop.call_soon(self.flush)
        self._batch[0].append(event)
        self._unconfirmed += len(event.body) + EMIT_OVERHEAD
        return self._batch[1]

    def flush(self) -> None:
        """Send this turn's batch."""
        if self._batch is None:
            return
        (events, confirmed), self._batch = self._batch, None
        size = sum(len(event.body) + EMIT_OVERHEAD for event in events)

        def free(_: object) -> None:
            self._unconfirmed -= size
            self._room.set()

        confirmed.add_done_callback(free)
        number = next(self.numbers)
        self._calls[number] = confirmed
        self.send(Emit(number, events))

    async def shared(self, factory: Callable[[], Any]) -> Any:
        task = self._shared.get(factory)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            # An empty context, so that the resource's tasks belong to no observer.
            task = self.loop.create_task(self._open(factory), context=contextvars.Context())
            self._shared[factory] = task
        return task.result() if task.done() else await asyncio.shield(task)

    async def _open(self, factory: Callable[[], Any]) -> Any:
        resource = factory()
        if inspect.iscoroutine(resource):
            resource = await resource
        # Entering a lock would hold it for good.
        if isinstance(resource, asyncio.Lock | asyncio.Semaphore | asyncio.Condition):
            return resource
        if isinstance(resource, AbstractAsyncContextManager):
            return await self._resources.enter_async_context(resource)
        return await resource if inspect.isawaitable(resource) else resource

    async def close(self) -> None:
        await self._resources.aclose()
