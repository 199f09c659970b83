"""The side of a copy that its `ctx` acts on: fenced calls that wait for the supervisor."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from everwatch.common.model.events import Envelope, Event
from everwatch.common.model.messages import Live
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.known_secrets import Forms, Secrets
from everwatch.observer_service.api.calls.emitter import Emitter
from everwatch.observer_service.api.calls.health import Health
from everwatch.observer_service.api.calls.inbox import Inbox
from everwatch.observer_service.api.calls.state import State
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.errors import Fenced
from everwatch.observer_service.api.kinds import Kind, RunOptions
from everwatch.observer_service.ipc import kernel, wire

T = TypeVar("T")
A = TypeVar("A", bound=wire.Answer)

# A wait in `ctx.acquire` that is longer than this becomes the observer's reason.
NOTABLE_WAIT = 2.0
# Repeats are better than a copy that does not start.
LISTEN_WAIT = 1.0


class Caller(Emitter):
    """The base of `Copy`, which adds its life. One object for both keeps an observer small."""

    __slots__ = (
        "_secrets",
        "_state",
        "attempts",
        "began",
        "committing",
        "context",
        "epoch",
        "failures",
        "health",
        "inbox",
        "last_beat",
        "waiting",
    )  # fmt: skip

    def __init__(
        self, supervisor: SupervisorClient, kind: Kind, begin: wire.Begin, run_options: RunOptions
    ) -> None:
        Emitter.__init__(self, supervisor, kind, begin, run_options)
        self.epoch = begin.epoch
        self.failures = begin.attempt
        self._state = State(begin.state, begin.state_version) if begin.state else None
        self._secrets: Secrets | None = None
        # The `ctx` of the attempt under way. Any other is fenced.
        self.context: object = None
        self.inbox: Inbox | None = None
        self.committing: asyncio.Future[wire.Answer] | None = None
        self.last_beat = self.began = 0.0
        self.health: Health | None = None
        if begin.failing or begin.attempt:
            # The row learns of a failure later than its count does.
            self.health = Health(self, failing=begin.failing or not begin.announced)
        self.waiting = self.attempts = 0

    @property
    def stopping(self) -> bool:
        raise NotImplementedError

    @property
    def under_way(self) -> bool:
        """Whether an attempt is running, and has not been asked to end."""
        raise NotImplementedError

    def scope(self) -> contextvars.Context:
        """A context in which text is masked and logged as this copy's."""
        raise NotImplementedError

    def resolved(self, spell: Callable[[str], str] = str) -> Any:
        """Its parameters as JSON values, with each secret as `spell` gives it."""
        raise NotImplementedError

    def watched(self) -> Health:
        self.health = self.health or Health(self)
        return self.health

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = State({})
        return self._state

    @property
    def hidden(self) -> Forms:
        return self._secrets.forms if self._secrets else ()

    def hide(self, secret: str, *, given: bool = True) -> None:
        self._secrets = self._secrets or Secrets()
        self._secrets.add(secret, given=given)

    def fence(self, context: object) -> None:
        """Refuse a call of an ended attempt. One from a task that is not ours to cancel may have
        waited through that end, so each call comes here again after each wait."""
        if self.context is not context:
            raise Fenced(f"this attempt of {self.name} has ended")

    def accept(self, answer: wire.Answer, wanted: type[A]) -> A:
        if isinstance(answer, wanted):
            return answer
        if isinstance(answer, wire.Denied):
            raise EverwatchError(answer.error)
        raise Fenced(f"epoch {self.epoch} of {self.name} is no longer the current copy")

    def beat(self, *, worked: bool = True) -> None:
        if self.health is not None and worked:
            self.health.worked()
        self.seen = self.supervisor.beats[self.id] = time.time()
        self.last_beat = self.supervisor.loop.time()

    async def wait(self, call: Awaitable[T]) -> T:
        """Wait on Everwatch itself, with the stall clock stopped."""
        self.waiting += 1
        began, attempt = self.supervisor.loop.time(), self.attempts
        try:
            return await call
        finally:
            # What an ended attempt still waits for does not stop the next one's clock.
            if attempt == self.attempts:
                self.waiting -= 1
                now = self.supervisor.loop.time()
                self.last_beat = min(now, self.last_beat + now - began)

    async def listen(self) -> None:
        """Have its partner's notes brought here, or it would repeat what they name."""
        await asyncio.wait([self._listen()], timeout=LISTEN_WAIT)

    def _listen(self) -> asyncio.Future[wire.Answer]:
        return self.supervisor.call(wire.Listen(next(self.supervisor.numbers), self.id, self.epoch))

    def pair_with(self, partner: int | None) -> None:
        """`standby` may have been turned on or off while it runs."""
        if self.pair is not None:
            self.pair.change(partner)
        elif partner is not None:
            self.pair = self._new_pair(partner, second=False)
            self.pair.from_start = False
            if self.blind is None:
                self.pair.carry_on()
            self._listen()

    async def confirmed(self) -> None:
        """Wait until the broker has what was emitted, so that nothing durable runs ahead of it."""
        if self.emitted is not None and not self.emitted.done():
            await self.wait(asyncio.shield(self.emitted))

    def commit(
        self, changes: dict[str, bytes | None], events: list[Envelope], ack: int | None
    ) -> asyncio.Future[wire.Answer]:
        """Cancelling what it returns leaves the commit alone, at half the cost of `shield`."""
        answered = self.supervisor.loop.create_future()

        def stored(future: asyncio.Future[wire.Answer]) -> None:
            if type(answer := future.result()) is wire.Done:
                self.state._apply(changes)
            if not answered.done():
                answered.set_result(answer)

        number = next(self.supervisor.numbers)
        commit = wire.Commit(number, self.id, self.epoch, changes, events, ack)
        self.committing = self.supervisor.call(commit)
        self.committing.add_done_callback(stored)
        return answered

    async def acquire(self, budget: str, cost: int) -> None:
        context, shown, call = self.context, False, None
        try:
            while True:
                number = next(self.supervisor.numbers)
                call = self.supervisor.call(wire.Acquire(number, self.id, self.epoch, budget, cost))
                await self.wait(asyncio.wait([call], timeout=NOTABLE_WAIT))
                self.fence(context)
                # Before a first attempt, the claim has already given this reason.
                if not (call.done() or shown) and (context or self.failures):
                    shown = True
                    reason = f"waiting for budget {budget}"
                    status = self.health.status if self.health else "processing"
                    self.tell("throttled", status if context else "retrying", reason)
                answer = await self.wait(asyncio.shield(call))
                self.fence(context)
                # A permit used late would crowd the ones that follow it.
                if kernel.now() <= self.accept(answer, wire.Permit).until:
                    return
        finally:
            if call is not None and not call.done():
                self.supervisor.send(wire.Withdraw(number, budget))
            if shown and context and context is self.context and not self.stopping:
                self.tell_running("unthrottled")

    def tell(self, event: str, status: Live, reason: str) -> None:
        failing = self.health is not None and self.health.failing and status != "inactive"
        self.supervisor.send(wire.Told(self.id, self.epoch, event, status, reason, failing))

    def tell_running(self, event: str) -> None:
        if self.health is None:
            self.tell(event, "processing", "running")
        else:
            self.tell(event, self.health.status, self.health.reason)

    async def acknowledge(self) -> None:
        """Consume the inbox event that is in hand, if there is one."""
        inbox, context = self.inbox, self.context
        if inbox is None or inbox.in_hand is None:
            return
        await self.confirmed()
        self.fence(context)
        if inbox.in_hand is not None:
            stored, inbox.in_hand = self.commit({}, [], inbox.in_hand[0]), None
            if self.health is not None and context is not None:
                self.health.worked()
            if self.failures:
                # A crash counts against the oldest pending event, which must be the one in hand.
                await self.wait(stored)

    async def next_event(self, inbox: Inbox, idle: float | None) -> Event | None:
        """It fetches only when it has none left and has sent every acknowledgement. The supervisor
        keeps that order, so a fetch never returns an event that was already handed out."""
        context = self.context
        await self.acknowledge()
        self.fence(context)
        while not inbox.ready:
            fetch = inbox.fetch = inbox.fetch or self._fetch()
            await self.wait(asyncio.wait([fetch], timeout=idle))
            self.fence(context)
            if not fetch.done():
                return None
            if inbox.fetch is fetch:
                inbox.fetch = None
                inbox.ready.extend(self.accept(fetch.result(), wire.Fetched).events)
        inbox.in_hand = inbox.ready.popleft()
        # It may be the very event that it fails on.
        self.beat(worked=False)
        return inbox.in_hand[1].open()

    async def behind(self, seq: int) -> list[tuple[int, Envelope]]:
        """The next few events that wait behind this inbox row. They stay where they are."""
        return self.accept(await self.wait(asyncio.shield(self._fetch(seq))), wire.Fetched).events

    def _fetch(self, after: int = 0) -> asyncio.Future[wire.Answer]:
        number = next(self.supervisor.numbers)
        return self.supervisor.call(wire.Fetch(number, self.id, self.epoch, after))
