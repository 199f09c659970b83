"""The few shapes of background work: retry until it works, repeat, and batch by load."""

import asyncio
import logging
import random
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import contextmanager, suppress
from typing import Any, Generic, NoReturn, TypeVar

from everwatch.common.util.errors import Unavailable
from everwatch.common.util.logs import Outage

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))


async def ahead(source: AsyncIterator[T]) -> AsyncGenerator[T]:
    """Asks for the next item before it gives this one, so that a server works meanwhile."""
    coming = asyncio.ensure_future(anext(source, None))
    try:
        while (item := await coming) is not None:
            coming = asyncio.ensure_future(anext(source, None))
            await asyncio.sleep(0)
            yield item
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)


def chunks_by(items: Iterable[T], weigh: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Each chunk ends with the item that takes its weight to the limit."""
    chunk, weight = [], 0
    for item in items:
        chunk.append(item)
        if (weight := weight + weigh(item)) >= limit:
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk


def pauses() -> Iterator[float]:
    """The waits between retries of our own calls."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, LONGEST_PAUSE)


@contextmanager
def cancellable() -> Iterator[None]:
    """Raise a cancellation that a driver dropped or replaced, as it may when its socket ends.

    A retry loop would otherwise go on, and whoever cancelled it would wait for ever.
    """
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    except Exception:
        if task.cancelling() <= before:
            raise
    if task.cancelling() > before:
        raise asyncio.CancelledError


async def persist(
    what: str,
    call: Callable[[], Awaitable[T]],
    *,
    only: type[Exception] = Exception,
    unless: type[Exception] | tuple[type[Exception], ...] = (),
) -> T:
    """Repeat an idempotent call until it succeeds.

    By default that includes errors that look like bugs of ours: a service that exits takes its
    observers with it, which is worse than one that keeps saying what is wrong.
    """
    outage, waits = Outage(what), pauses()
    while True:
        try:
            result = await call()
        except unless:
            raise
        except only as error:
            outage.failed(error)
            await asyncio.sleep(next(waits))
        else:
            outage.over()
            return result


async def together(*work: Coroutine[Any, Any, object]) -> None:
    """Run these side by side. The first that fails ends the others."""
    async with asyncio.TaskGroup() as tasks:
        for each in work:
            tasks.create_task(each)


class Bell:
    """Wakes one waiter. A ring while nobody waits is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._rung.wait()
        self._rung.clear()


async def repeat(
    what: str, call: Callable[[], Awaitable[object]], every: float | None, bell: Bell | None = None
) -> NoReturn:
    """Run a chore after each `every` seconds or ring. One that fails waits for its next turn."""
    outage, bell = Outage(what), bell or Bell()
    while True:
        await bell.wait(every)
        try:
            await call()
        except Unavailable as error:
            # The connections say when a server is away; each chore need not.
            logging.getLogger("everwatch").debug("%s: %s", what, error)
        except Exception as error:
            outage.failed(error)
        else:
            outage.over()


class Batcher(Generic[T]):
    """Hands whatever has arrived to one handler at a time: no timer, so a lone item is prompt."""

    def __init__(
        self,
        handle: Callable[[list[T]], Awaitable[object]],
        limit: int = 1000,
        weigh: Callable[[T], int] | None = None,
    ) -> None:
        self._handle, self._limit, self._weigh = handle, limit, weigh
        self._items: list[T] = []
        self._arrived = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._since: float | None = None

    def __len__(self) -> int:
        return len(self._items)

    @property
    def idle(self) -> bool:
        return self._idle.is_set()

    @property
    def delay(self) -> float:
        """How long the batch in hand has taken so far."""
        return 0.0 if self._since is None else asyncio.get_running_loop().time() - self._since

    def add(self, item: T) -> None:
        if not self._items:
            self._arrived.set()
            self._idle.clear()
        self._items.append(item)

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.add(item)

    async def drained(self) -> None:
        await self._idle.wait()

    async def run(self) -> NoReturn:
        while True:
            await self._arrived.wait()
            self._since = asyncio.get_running_loop().time()
            await self._handle(self._take())
            self._since = None
            if self._items:
                await asyncio.sleep(0)
            else:
                self._arrived.clear()
                self._idle.set()

    def _take(self) -> list[T]:
        if self._weigh is None:
            batch = self._items[: self._limit]
        else:
            batch = next(chunks_by(self._items, self._weigh, self._limit))
        del self._items[: len(batch)]
        return batch
