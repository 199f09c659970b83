"""Runs an observer in a test, with its real context and retries and no servers.

async with Trial(counter, state={"total": 1}) as trial:
    trial.deliver("add", 2)
    await trial.drained()
    assert trial.state == {"total": 3}
"""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from everwatch.common.model import calls, numbers
from everwatch.common.model.events import Envelope, Event, dump_changes, dump_value, load_value
from everwatch.common.model.items import flatten
from everwatch.common.model.spec import Spec, in_force
from everwatch.common.model.topics import check_topic, gap, matches
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.logs import render
from everwatch.observer_service import builtin
from everwatch.observer_service.api.context import log
from everwatch.observer_service.api.errors import RetryAfter, Returned, Stalled
from everwatch.observer_service.api.kinds import Body, Kind, registry
from everwatch.observer_service.api.retry import causes
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.runtime import local_calls
from everwatch.observer_service.runtime.copy import current
from everwatch.observer_service.runtime.standalone import Standalone, find_kind

__all__ = ["Trial", "connect"]

T = TypeVar("T")
Errors = type[BaseException] | tuple[type[BaseException], ...]


class Trial:
    """One observer, running for the length of an `async with`.

    `kind` is the decorated function or its name. `options` are those of a manifest entry, such as
    `retry`, `stall_after` or `subscribes`. An exception that is not of a type in `expect` fails
    the test; a return, a stall and `RetryAfter` do not.
    """

    def __init__(
        self,
        kind: Body | str,
        params: Mapping[str, Any] | BaseModel | None = None,
        *,
        name: str = "trial",
        state: Mapping[str, Any] | None = None,
        state_version: int | None = None,
        items: Iterable[str] = (),
        secrets: Mapping[str, str] | Iterable[str] | None = None,
        expect: Errors = (),
        skip_backoff: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(params, BaseModel):
            params = numbers.fields_of(params, reveal=True, by_alias=True)
        listed = None if secrets is None else [*secrets]
        spec = Spec.model_validate({"params": params or {}, "secrets": listed, **options})
        self._run = run = _Recorded(_kind_of(kind), name, spec, expect)
        run.stored = {k: v for k, v in dump_changes(state or {}).items() if v is not None}
        run.state_version = state_version or run.state_version
        run.deal(items)
        if skip_backoff:
            run.longest_wait = 0.002
        run.secrets = dict(secrets) if isinstance(secrets, Mapping) else {}
        self._running = run.trying()
        self.name = name
        #: Every event that has left it, in order, and the same by the way that it left.
        self.events, self.committed, self.emitted = run.events, run.committed, run.emitted
        #: The events that said when it was blind. They are in none of those.
        self.gaps = run.gaps
        #: Its masked log lines, what each attempt ended in, and each back-off in seconds.
        self.logs, self.errors, self.delays = run.logs, run.errors, run.delays
        #: Each (budget, cost) that it asked for.
        self.acquired = run.acquired

    async def __aenter__(self) -> Self:
        await self._running.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        await self._running.__aexit__(*raised)

    @property
    def state(self) -> dict[str, Any]:
        return {key: load_value(value) for key, value in self._run.stored.items()}

    @property
    def state_version(self) -> int:
        """The version that wrote its state: the kind's own, unless another was given."""
        return self._run.state_version

    @property
    def status(self) -> str:
        return self._run.status

    @property
    def reason(self) -> str:
        return self._run.reason

    @property
    def failing(self) -> bool:
        """From a failure, or its own report, until it has worked again."""
        return self._run.failing

    @property
    def epoch(self) -> int:
        return self._run.epoch

    @property
    def inbox(self) -> list[Event]:
        """The events that it has not yet acknowledged."""
        return [event.open(load_value) for event in self._run.inbox.waiting.values()]

    @property
    def parked(self) -> list[Event]:
        return [event.open(load_value) for event in self._run.inbox.parked]

    @property
    def items(self) -> frozenset[str]:
        return self._run.items.now

    def add_items(self, *items: str | Iterable[str]) -> None:
        """Give it more items as it runs. Each argument is an item or a list of them."""
        self._run.deal([*self.items, *flatten(items)])

    def remove_items(self, *items: str | Iterable[str]) -> None:
        self._run.deal(self.items.difference(flatten(items)))

    def data(self, pattern: str = "#") -> list[Any]:
        """The data of its events whose topic matches."""
        return [event.data for event in self.events if matches(pattern, event.topic)]

    def deliver(
        self, topic: str, data: Any = None, *, id: str | None = None, source: str = "test"
    ) -> None:
        """Put an event in its inbox. An id that the inbox has seen is dropped."""
        if not self._run.subscribes(check_topic(topic)):
            raise EverwatchError(f"{self.name} does not subscribe to {topic!r}")
        body = dump_value(data, "the data")
        self._run.receive(Envelope(id or uuid.uuid4().hex, topic, body, source, time.time()))

    async def call(self, method: str, data: Any = None, *, timeout: float = calls.TIMEOUT) -> Any:
        """The reply of one of its handlers, or the `CallError` that a client would get."""
        return await local_calls.call(self._run, method, data, timeout)

    async def until(self, condition: Callable[[], T], timeout: float = 10.0) -> T:
        """Wait for a true value, and return it. An unexpected exception ends the wait."""
        deadline = time.monotonic() + timeout
        while True:
            for run in self._run.peers:
                run.check()
            if value := condition():
                return value
            if time.monotonic() > deadline:
                raise AssertionError(
                    f"not true within {timeout:g}s; {self.name} is {self.status}: {self.reason}"
                )
            await asyncio.sleep(0.002)

    async def drained(self, timeout: float = 10.0) -> None:
        """Wait until it, and every trial connected to it, waits on an empty inbox."""
        await self.until(lambda: all(run.fetch is not None for run in self._run.peers), timeout)

    async def finished(self, timeout: float = 10.0) -> str:
        """Wait until it is `completed` or `failed`, and say which."""
        await self.until(lambda: self.status in ("completed", "failed"), timeout)
        return self.status

    async def crash(self) -> None:
        """Lose the copy now, and return once the next epoch has begun."""
        await self._run.crash()

    def crash_before_commit(self, skip: int = 0) -> None:
        """Lose the copy at its next commit but `skip`, which is not stored."""
        self._run.trap = ("before", skip)

    def crash_after_commit(self, skip: int = 0) -> None:
        """Lose the copy at its next commit but `skip`, which is stored and never returns."""
        self._run.trap = ("after", skip)


def connect(*trials: Trial) -> None:
    """From now on, send each one's events to those among them that subscribe."""
    for trial in trials:
        trial._run.peers.update(other._run for other in trials)


class _Recorded(Standalone):
    def __init__(self, kind: Kind, name: str, spec: Spec, expect: Errors) -> None:
        super().__init__(kind, name, spec, None)
        self.events: list[Event] = []
        self.committed: list[Event] = []
        self.emitted: list[Event] = []
        self.gaps: list[Event] = []
        self.logs: list[str] = []
        self.errors: list[BaseException] = []
        self.delays: list[float] = []
        self.acquired: list[tuple[str, int]] = []
        self.peers: set[_Recorded] = {self}
        self.trap: tuple[Literal["before", "after"], int] | None = None
        self._expect = (expect, RetryAfter, Returned, Stalled)
        self._unexpected: BaseException | None = None
        self._moving: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def trying(self) -> AsyncIterator[None]:
        handler = _LogHandler(self)
        logging.getLogger().addHandler(handler)
        if log.level == logging.NOTSET:
            log.setLevel(logging.DEBUG)
        try:
            async with self.running():
                try:
                    yield
                finally:
                    self.trap = None
                    if self._moving is not None:
                        await self._moving
        finally:
            logging.getLogger().removeHandler(handler)
        self.check()

    def check(self) -> None:
        error, self._unexpected = self._unexpected, None
        if error is not None:
            message = f"{self.name} raised {error!r}; if it should, name the type in `expect`"
            raise AssertionError(message) from error

    def subscribes(self, topic: str) -> bool:
        patterns = in_force(self.spec.subscribes, self.kind.info.options.subscribes)
        return any(matches(pattern, topic) for pattern in patterns or ())

    def receive(self, event: Envelope) -> None:
        self.inbox.add(event)
        self.serve()

    def publish(self, events: list[Envelope], *, committed: bool) -> None:
        for event in events:
            opened = event.open(load_value)
            if not committed and event.topic == gap(self.kind.info.name, self.name):
                self.gaps.append(opened)
            else:
                self.events.append(opened)
                (self.committed if committed else self.emitted).append(opened)
            for peer in self.peers:
                if peer.subscribes(event.topic):
                    peer.receive(event)

    def failed(self, error: BaseException) -> None:
        self.errors.append(error)
        if not any(isinstance(each, self._expect) for each in causes(error)):
            self._unexpected = self._unexpected or error

    def handle(self, message: wire.Up) -> None:
        if isinstance(message, wire.Tried) and message.wait is not None:
            self.delays.append(message.wait)
        elif isinstance(message, wire.Acquire):
            self.acquired.append((message.budget, message.cost))
        super().handle(message)

    def commit(self, commit: wire.Commit) -> None:
        if self.trap is None or self.trap[1] > 0:
            self.trap = self.trap and (self.trap[0], self.trap[1] - 1)
            return super().commit(commit)
        when, self.trap = self.trap[0], None
        self.crash()
        return self.store(commit) if when == "after" else None

    def crash(self) -> asyncio.Task[None]:
        if self._moving is None or self._moving.done():
            self.client.cut, self.fetch = True, None
            self.status, self.reason = "created", "its service died"
            self.copy.cancel()
            self._moving = asyncio.Task(self._move())
        return self._moving

    async def _move(self) -> None:
        await self.end()
        self.begin()


class _LogHandler(logging.Handler):
    def __init__(self, run: _Recorded) -> None:
        super().__init__()
        self._run = run

    def emit(self, record: logging.LogRecord) -> None:
        if (copy := current.get()) is not None and copy is self._run.copy:
            self._run.logs.append(render(record))


def _kind_of(kind: Body | str) -> Kind:
    if isinstance(kind, str):
        if kind not in registry:
            builtin.register((), ())
        return find_kind(kind)
    for known in registry.values():
        if known.function is kind:
            return known
    raise EverwatchError(f"{kind.__name__} is not a kind: decorate it with @observer()")
