"""Keeps a machine's flows in an observer's state, one key each, and fires their deadlines."""

from __future__ import annotations

import asyncio
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from everwatch.common.model.events import (
    DEADLINE_ERROR_LENGTH,
    FAILED_DEADLINE,
    PARK_AFTER,
    dump_value,
    load_value,
)
from everwatch.common.model.numbers import Number, dump, number
from everwatch.common.util.loops import Bell
from everwatch.common.util.masking import storable
from everwatch.flows.machine import TIMEOUT, Machine
from everwatch.flows.records import Flow, Refusal
from everwatch.flows.schedule import Schedule
from everwatch.observer_service.api.errors import Fatal, Fenced, RetryAfter

if TYPE_CHECKING:
    from everwatch.common.model.events import Event
    from everwatch.observer_service.api.context import Context

MAX_ID_LENGTH = 300
MAX_REFUSALS = 20
BATCH = 100
# Seconds until a deadline that has failed once is tried again. Each further failure doubles them.
FIRST_RETRY = 0.2

_load_flow = msgspec.json.Decoder(Flow, float_hook=number).decode

React = Callable[["Change", Flow], None]


class Flows:
    """All flows of one machine. Make it with `async with Flows.open(...)`."""

    def __init__(
        self, ctx: Context, machine: Machine, react: React | None, clock: Callable[[], float]
    ) -> None:
        self.machine = machine
        self._ctx, self._react, self._clock = ctx, react, clock
        self._strays = f"flow/{machine.name}"
        self._prefix = f"{self._strays}/"
        self._failed = f"{FAILED_DEADLINE}{machine.name}/"
        self._schedule = Schedule()
        self._sooner = Bell()
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[Any] | None = None
        self._storing: asyncio.Task[None] | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        ctx: Context,
        machine: Machine,
        react: React | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> AsyncIterator[Flows]:
        """Deadlines fire, and finished flows expire, for as long as the block runs.

        `react(change, flow)` follows every accepted event, timeouts included, in the same commit.
        """
        flows = cls(ctx, machine, react, clock)
        for count, id in enumerate(flows._ids(), 1):
            flows._schedule.set(id, ctx.state[flows._prefix + id].get("due"))
            if count % BATCH == 0:
                await asyncio.sleep(0)
        try:
            async with asyncio.TaskGroup() as group:
                timer = group.create_task(flows._keep_time())
                yield flows
                timer.cancel()
            return
        except BaseExceptionGroup as errors:
            error = errors.exceptions[0] if len(errors.exceptions) == 1 else errors
        raise error

    def get(self, id: str) -> Flow | None:
        """A flow as it was last committed."""
        return _flow(self._ctx.state.get(self._prefix + id))

    def __iter__(self) -> Iterator[Flow]:
        return (flow for id in self._ids() if (flow := self.get(id)))

    @property
    def strays(self) -> list[Refusal]:
        """The last refusals of events that belonged to no flow."""
        return msgspec.convert(self._ctx.state.get(self._strays, []), list[Refusal])

    @asynccontextmanager
    async def change(self, ack: Event | None = None) -> AsyncIterator[Change]:
        """One commit, made as the block ends; an exception stores nothing. Tasks take turns."""
        if self._holder is asyncio.current_task():
            raise RuntimeError("a change is already open in this task: use that one")
        async with self._lock:
            # A commit outlives a caller that is cancelled, and the next change must see it.
            if self._storing and not self._storing.done():
                await asyncio.wait([self._storing])
            change, self._holder = Change(self), asyncio.current_task()
            try:
                yield change
            finally:
                change._open, self._holder = False, None
            if change._changes or change._events or change._callbacks or ack:
                self._storing = asyncio.create_task(self._store(change, ack))
                # A cancelled caller leaves nobody to hear `Fenced`, and asyncio would log it.
                self._storing.add_done_callback(lambda task: task.cancelled() or task.exception())
                await asyncio.shield(self._storing)

    async def _store(self, change: Change, ack: Event | None) -> None:
        await self._ctx.commit(change._changes, change._events, ack)
        change._stored = True
        earliest = self._schedule.earliest()
        for id, due in change._due.items():
            self._schedule.set(id, due)
        if self._schedule.earliest() != earliest:
            self._sooner.ring()
        for callback in change._callbacks:
            callback()

    async def _keep_time(self) -> None:
        while True:
            due = self._schedule.earliest()
            wait = None if due is None else due - self._clock()
            if wait is None or wait > 0:
                await self._sooner.wait(wait)
            else:
                await self._fire(self._schedule.take(self._clock(), BATCH))

    async def _fire(self, ids: list[str]) -> None:
        """Fire deadlines in one commit. If that fails, each goes alone, to find the culprits."""
        try:
            async with self.change() as change:
                for id in ids:
                    change.get(id)
        except (Fatal, Fenced, RetryAfter):
            raise
        except Exception as error:
            if change._stored:
                raise
            if len(ids) == 1:
                await self._count_failure(ids[0], error)
            else:
                for id in ids:
                    await self._fire([id])

    async def _count_failure(self, id: str, error: Exception) -> None:
        key, about = self._failed + id, f"the deadline of {self.machine.name} {id!r}"
        detail = storable("".join(traceback.format_exception(error)), DEADLINE_ERROR_LENGTH)
        async with self.change() as change:
            failures = change.read(key, {}).get("failures", 0) + 1
            record = {"machine": self.machine.name, "flow": id, "failures": failures}
            change.set(key, record | {"error": detail})
            if failures < PARK_AFTER:
                change._due[id] = change.now + FIRST_RETRY * 2 ** (failures - 1)
        if failures < PARK_AFTER:
            self._ctx.log.warning("%s failed, and will be tried again: %r", about, error)
        else:
            self._ctx.log.error("%s is parked after %d failures: %s", about, failures, detail)

    def _ids(self) -> list[str]:
        prefix = self._prefix
        return [key.removeprefix(prefix) for key in self._ctx.state if key.startswith(prefix)]


class Change:
    """Moves of flows, other state keys and outgoing events, all to be stored together."""

    def __init__(self, flows: Flows) -> None:
        self.now = flows._clock()
        self._flows = flows
        self._open, self._stored = True, False
        self._changes: dict[str, Any] = {}
        self._events: list[tuple[str, Any]] = []
        self._callbacks: list[Callable[[], object]] = []
        self._due: dict[str, float | None] = {}

    def get(self, id: str) -> Flow | None:
        """A flow as this change has it. A deadline or expiry that has passed takes effect first."""
        flow, machine = _flow(self.read(self._key(id))), self._flows.machine
        if flow is None or flow.due is None or flow.due > self.now or self._parked(id):
            return flow
        self._forget_failures(id)
        if flow.state in machine.final:
            self._put(id, None)
        elif isinstance(moved := machine.accept(flow, TIMEOUT, {}, self.now), Flow):
            self._move(moved)
        else:
            # The machine has been edited, and the state no longer has a deadline.
            self._put(id, replace(flow, due=None))
        return _flow(self.read(self._key(id)))

    def send(
        self,
        id: str,
        event: str,
        data: Mapping[str, Any] | None = None,
        *,
        event_id: str | None = None,
        turn: str | None = None,
    ) -> Flow | Refusal:
        """Give an event to a flow, which begins if the event leads out of the start state.

        It is refused if the log has its `event_id`, or if `turn` is not the flow's present one.
        """
        if not isinstance(data, Mapping | None):
            raise ValueError(f"the data of {event!r} must be a JSON object")
        # As it will be read back, so that `when` sees the same now as in a replay.
        stored = load_value(dump_value(dict(data or {}), f"the data of {event!r}"))
        machine, found = self._flows.machine, self.get(id)
        flow = found or machine.begin(id, self.now)
        stale = turn is not None and turn != flow.turn
        moved = "stale" if stale else machine.accept(flow, event, stored, self.now, event_id)
        if isinstance(moved, str):
            return self.refuse(id, event, moved if found else "no such flow", event_id=event_id)
        self._move(moved)
        return moved

    def refuse(self, id: str, event: str, reason: str, *, event_id: str | None = None) -> Refusal:
        """Record a refusal with the flow, or among the strays if there is no such flow."""
        flow = self.get(id) if 0 < len(id) <= MAX_ID_LENGTH else None
        cut = slice(MAX_ID_LENGTH)
        state, event_id = flow.state if flow else None, event_id and event_id[cut]
        refusal = Refusal(id[cut], event[cut], reason[cut], self.now, state, event_id)
        if flow:
            self._put(id, replace(flow, refused=(*flow.refused, refusal)[-MAX_REFUSALS:]))
        else:
            strays = [*self.read(self._flows._strays, ()), msgspec.to_builtins(refusal)]
            self.set(self._flows._strays, strays[-MAX_REFUSALS:])
        return refusal

    def read(self, key: str, default: Any = None) -> Any:
        """A state key, with what this change has set."""
        value = self._changes[key] if key in self._changes else self._flows._ctx.state.get(key)
        return default if value is None else value

    def set(self, key: str, value: Any) -> None:
        """Store a state key; None deletes it."""
        self._check_open()
        self._changes[key] = value

    def publish(self, topic: str, data: Any) -> None:
        self._check_open()
        self._events.append((topic, data))

    def then(self, callback: Callable[[], object]) -> None:
        """Call it once the change is durable. A crash may come between the two."""
        self._check_open()
        self._callbacks.append(callback)

    def _parked(self, id: str) -> bool:
        return bool(self.read(self._flows._failed + id, {}).get("failures", 0) >= PARK_AFTER)

    def _forget_failures(self, id: str) -> None:
        if (key := self._flows._failed + id) in self._flows._ctx.state:
            self.set(key, None)

    def _move(self, flow: Flow) -> None:
        self._put(flow.id, flow)
        self._forget_failures(flow.id)
        if self._flows._react:
            self._flows._react(self, flow)

    def _put(self, id: str, flow: Flow | None) -> None:
        self.set(self._key(id), msgspec.to_builtins(flow, builtin_types=[Number]))
        self._due[id] = flow.due if flow else None

    def _key(self, id: str) -> str:
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH:
            raise ValueError(f"a flow's id is text of 1 to {MAX_ID_LENGTH} characters")
        return self._flows._prefix + id

    def _check_open(self) -> None:
        if not self._open:
            raise RuntimeError("this change has ended: open another with `flows.change()`")


def _flow(stored: Any) -> Flow | None:
    try:
        return None if stored is None else msgspec.convert(stored, Flow)
    except msgspec.ValidationError:
        # One of its times may have been edited by hand, and so be a `Number`.
        return _load_flow(dump(stored))
