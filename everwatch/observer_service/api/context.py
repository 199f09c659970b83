"""The `ctx` that an observer is given."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar, overload

from everwatch.common.model.batches import check_bodies, check_ids
from everwatch.common.model.calls import check_method
from everwatch.common.model.events import (
    MAX_COMMIT_BYTES,
    MAX_STATE_BYTES,
    MAX_VALUE_BYTES,
    Event,
    dump_changes,
    dump_value,
)
from everwatch.common.model.spec import WORD
from everwatch.common.model.topics import check_topic
from everwatch.common.util import masking
from everwatch.observer_service.api.calls.caller import Caller
from everwatch.observer_service.api.calls.emitter import NEW
from everwatch.observer_service.api.calls.handlers import Handler, Handlers
from everwatch.observer_service.api.calls.inbox import Inbox
from everwatch.observer_service.api.calls.items import Items
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.api.standby.lead import HEAD_START, HOLD
from everwatch.observer_service.ipc.wire import Done

T = TypeVar("T")

log = logging.getLogger("everwatch.observer")


class Json(bytes):
    """Event data that is known to be JSON on one line, and goes out as it is."""


class Context:
    """One attempt's view of its observer. During an outage its calls wait; they do not raise."""

    __slots__ = (
        "_copy",
        "_handlers",
    )

    def __init__(self, copy: Caller) -> None:
        self._copy = copy
        self._handlers: Handlers | None = None

    @property
    def name(self) -> str:
        return self._copy.name

    @property
    def epoch(self) -> int:
        """Higher for each new copy: a fencing token for outside systems."""
        return self._copy.epoch

    @property
    def attempt(self) -> int:
        """Tries since it was last healthy, this one included: 1 at first."""
        return self._copy.failures + 1

    @property
    def log(self) -> logging.Logger:
        """Lines carry observer, epoch and service, are masked, and reach `everwatch logs`."""
        return log

    @property
    def state(self) -> Mapping[str, Any]:
        return self._copy.state

    @property
    def state_version(self) -> int:
        """The version that wrote the state. The kind's own, once a commit has changed a key."""
        return self._copy.state._version or self._copy.kind.info.version

    @property
    def budget(self) -> str | None:
        """The budget that its starts draw on, if it has one."""
        return self._copy.run_options.budget

    @property
    def items(self) -> frozenset[str]:
        """Its share of its group's items, as it is now."""
        items = self._copy.supervisor.items.get(self._copy.id)
        return items.now if items else frozenset()

    async def item_changes(self) -> AsyncIterator[tuple[frozenset[str], frozenset[str]]]:
        """(added, removed) since this iterator's last. The first adds them all."""
        copy = self._current()
        items = copy.supervisor.items.get(copy.id) or Items()
        if copy.pair and copy.pair.second and copy.blind == NEW and len(items.now) > 1:
            # Subscribing in step, each copy would be the first for some items, and the first
            # events of the one that holds would be sent behind the leader's.
            await copy.wait(asyncio.sleep(HEAD_START))
            copy.fence(self)
        seen = items.now
        yield seen, frozenset()
        while True:
            while items.now == seen:
                await items.changed.wait()
            before, seen = seen, items.now
            if copy.pair and not copy.pair.lead.leads and not seen <= before:
                # Or it would hold an item's first events, and send them behind the leader's.
                await asyncio.sleep(HOLD)
            copy.fence(self)
            yield seen - before, before - seen

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Its data is incomplete meanwhile: a gap lasts, and its other copy is not taken away."""
        copy = self._current()
        warming = copy.supervisor.warming
        warming.append(copy.id)
        try:
            yield
        except BaseException:
            copy.supervisor.beats.pop(copy.id, None)
            raise
        finally:
            warming.remove(copy.id)
        if copy.context is self and copy.id not in warming:
            copy.sighted()

    def report(self, text: str, ok: bool = True) -> None:
        """Its own word on its health, shown as its reason. It costs little, even in a loop.

        After `ok=False` it is failing, until it reports that it is well. Any thread may call it.
        """
        copy, text, ok = self._copy, str(text), bool(ok)
        if asyncio._get_running_loop() is not copy.supervisor.loop:
            if copy.context is self:
                copy.supervisor.loop.call_soon_threadsafe(self.report, text, ok)
        elif copy.context is self and not (health := copy.watched()).has_said(text, ok):
            health.report(text, ok)

    @contextmanager
    def connecting(self) -> Iterator[None]:
        """It is not working yet, however long this takes. A slow connection shows as a gap."""
        health, well = self._current().watched(), False
        health.connect()
        try:
            yield
            well = True
        finally:
            if self._copy.context is self:
                health.connected(well=well)

    def hide(self, secret: str) -> None:
        """Treat a value as a secret, such as a token that a login has returned."""
        self._copy.hide(secret, given=False)

    def mask(self, text: str, *, shortest: int = 8, cut: bool = False) -> str:
        """Text for an event or the state, without this observer's own secrets.

        Shorter ones stay, since they occur in honest data by chance. In text that was `cut`
        short, the beginning of one at its end is masked too.
        """
        forms = self._copy.hidden
        for form in forms:
            if len(form) >= shortest:
                text = text.replace(form, masking.MASK)
        for form in forms if cut else ():
            if size := next((n for n in range(len(form), 0, -1) if text.endswith(form[:n])), 0):
                text = text[:-size] + masking.MASK
        return text

    def beat(self) -> None:
        """Say that data is flowing. Once the attempt has ended, this does nothing."""
        if self._copy.context is self:
            self._copy.beat()

    async def commit(
        self,
        changes: Mapping[str, Any] | None = None,
        events: Iterable[tuple[str, Any]] = (),
        ack: Event | None = None,
    ) -> None:
        """Store keys (None deletes), send events and consume `ack`: all of it or none.

        Returns once that is durable. If the caller is cancelled meanwhile, it may still happen.
        """
        copy = self._current()
        if pair := copy.pair:
            if pair.from_start:
                raise Fatal(
                    "`commit` is refused with `standby`, since the two copies share no state; "
                    "use `emit` with an id, or leave `standby` out"
                )
            # `standby` has been turned on or off under it, and it may hold what it emitted.
            await copy.wait(pair.until(lambda: not pair.busy))
        dumped = dump_changes(changes or {})
        outgoing = [
            event
            for topic, run in groupby(events, itemgetter(0))
            for event in copy.envelopes(check_topic(topic), [_body(*e) for e in run], None)
        ]
        size = sum(map(len, filter(None, dumped.values()))) + sum([len(e.body) for e in outgoing])
        if size > MAX_COMMIT_BYTES:
            raise ValueError(f"the commit takes {size} bytes; the limit is {MAX_COMMIT_BYTES}")
        growth = copy.state._growth(dumped)
        if growth > 0 and copy.state._size + growth > MAX_STATE_BYTES:
            raise ValueError(f"the state would pass its limit of {MAX_STATE_BYTES} bytes")
        await copy.confirmed()
        copy.fence(self)
        seq = None if ack is None else self._inbox().consume(ack)
        copy.accept(await copy.wait(copy.commit(dumped, outgoing, seq)), Done)
        self.beat()

    async def _remember(self, key: str, value: Any) -> None:
        """Store what concerns this copy alone, which `standby` allows."""
        copy = self._current()
        copy.accept(await copy.wait(copy.commit(dump_changes({key: value}), [], None)), Done)

    async def emit(self, topic: str, data: Any, id: str | None = None) -> None:
        """Send an event without storing it first. Waits only while the buffer is full.

        `id` is the feed's own for it: the same from every copy, and unique on this topic.
        """
        copy = self._current()
        bodies = (_body(check_topic(topic), data),)
        if ids := None if id is None else [id]:
            check_ids(ids)
        if copy.full:
            await self._room()
        copy.emit(topic, bodies, ids)
        copy.beat()

    async def emit_many(
        self, topic: str, bodies: Sequence[bytes], ids: Sequence[str] | None = None
    ) -> None:
        """Like `emit` for each of `bodies`, which are JSON on one line already, but far cheaper."""
        copy = self._current()
        check_topic(topic)
        bodies, ids = tuple(bodies), None if ids is None else tuple(ids)
        check_bodies(bodies)
        if ids is not None:
            check_ids(ids)
            if len(ids) != len(bodies):
                raise ValueError(f"there are {len(ids)} ids for {len(bodies)} bodies")
        if copy.full:
            await self._room()
        if bodies:
            copy.emit(topic, bodies, ids)
            copy.beat()

    def serve(self, method: str, handler: Handler) -> None:
        """Answer calls of `method` with `await handler(data)`, for the rest of this attempt.

        Calls run side by side. A handler's exception goes to its caller, and the attempt goes on.
        """
        if not callable(handler):
            raise TypeError("a handler is a function that takes the call's data")
        self._current()
        self._handlers = self._handlers or Handlers()
        self._handlers.by_method[check_method(method)] = handler, contextvars.copy_context()

    async def acquire(self, budget: str, cost: int = 1) -> None:
        """Wait until the fleet-wide budget allows `cost` more, then act at once."""
        if not isinstance(cost, int) or not 1 <= cost < 2**31:
            raise ValueError("a cost is a whole number, 1 or more")
        if not isinstance(budget, str) or not WORD.fullmatch(budget):
            raise ValueError(f"{budget!r} is not the name of a budget")
        await self._current().acquire(budget, int(cost))

    @overload
    async def shared(self, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T: ...
    @overload
    async def shared(self, factory: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    async def shared(self, factory: Callable[[], T]) -> T: ...
    async def shared(self, factory: Callable[[], Any]) -> Any:
        """What `factory` makes, once a runner. A context manager stays entered until its end."""
        if "<locals>" in getattr(factory, "__qualname__", ""):
            raise ValueError(
                "ctx.shared needs a module-level function or class: a local one is a new "
                "factory at each call, so nothing would be shared"
            )
        return await self._copy.supervisor.shared(factory, self._copy.kind.info.name)

    @overload
    def inbox(self, idle: None = None) -> AsyncIterator[Event]: ...
    @overload
    def inbox(self, idle: float) -> AsyncIterator[Event | None]: ...
    def inbox(self, idle: float | None = None) -> AsyncIterator[Event | None]:
        """The subscribed events, and None after each `idle` seconds without one.

        Asking for the next event acknowledges the last, from this iterator or a new one.
        """
        return _Reader(self, idle)

    def _params_with(self, sign: str, stand_in: str) -> Any:
        """For built-in templates: the parameters as JSON values, with `stand_in` for each `sign`
        in a secret. None if no secret has one."""
        if not any(sign in form for form in self._copy.hidden):
            return None
        return self._copy.resolved(lambda secret: secret.replace(sign, stand_in))

    async def _room(self) -> None:
        await self._copy.wait(self._copy.room())
        self._copy.fence(self)

    def _inbox(self) -> Inbox:
        copy = self._current()
        if copy.inbox is None:
            copy.inbox = Inbox()
        return copy.inbox

    def _current(self) -> Caller:
        if self._copy.context is not self:
            self._copy.fence(self)
        return self._copy


def _body(topic: str, data: Any) -> bytes:
    if type(data) is Json and len(data) <= MAX_VALUE_BYTES:
        return data
    return dump_value(data, f"the data of {topic!r}")


class _Reader:
    __slots__ = ("_context", "_idle")

    def __init__(self, context: Context, idle: float | None) -> None:
        self._context, self._idle = context, idle

    def __aiter__(self) -> _Reader:
        return self

    async def __anext__(self) -> Event | None:
        return await self._context._copy.next_event(self._context._inbox(), self._idle)
