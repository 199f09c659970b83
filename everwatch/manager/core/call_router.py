"""Takes each call to the service that runs its observer, and brings back what comes of it.

A call is sent again only if its service has said that it was not begun, or if it went with a
deadline that no clock can meet. So it is carried out at most once.
"""

import asyncio
import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from everwatch.common.fleet.installation import Installation
from everwatch.common.model import call_errors as errors
from everwatch.common.model import calls
from everwatch.common.model.calls import FarClock, Reply, Request, Requests
from everwatch.common.postgres.database import Database
from everwatch.common.rabbitmq.call_link import CallLink, key_of
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Batcher, repeat, together
from everwatch.manager.store import whereabouts
from everwatch.manager.store.whereabouts import Found, Place

# A known place is used without a query while its service has been heard from this recently.
FRESH = 0.1
MOST_PLACES = 250_000
# How often the rows of unanswered calls are read, to notice that their copy is gone.
REVIEW_EVERY = 0.25
ASK_AGAIN = 0.02
_DECLINED = (calls.GONE, errors.NotRunning.code, errors.UnknownMethod.code)


def now() -> float:
    """Unlike the loop's clock, it is fine-grained and counts through a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Call:
    """It may begin until `until` on our clock. `done` gets an outcome and its body, once."""

    __slots__ = (
        "armed", "data", "declined", "done", "method", "name", "number", "over", "place", "sent_at",
        "timer", "until",
    )  # fmt: skip

    timer: asyncio.TimerHandle
    place: Place

    def __init__(
        self, name: str, method: str, data: bytes, until: float, done: Callable[[str, bytes], None]
    ) -> None:
        self.name, self.method, self.data, self.until, self.done = name, method, data, until, done
        self.number, self.sent_at = 0, 0.0
        self.armed = self.over = False
        # What its last place said instead of beginning it.
        self.declined: Reply | None = None


class CallRouter:
    def __init__(self, installation: Installation, database: Database) -> None:
        self.clock = secrets.token_hex(8)
        self._names, self._database = installation.names, database
        self._link = CallLink(installation.dial, self._names, None, self._received, self._lost)
        self._lookups = Batcher(self._look_up, 5000)
        self._outgoing: Batcher[Call] = Batcher(
            self._send, calls.BATCH_BYTES, lambda call: len(call.data) + calls.OVERHEAD
        )
        self._places: dict[str, Place] = {}
        self._clocks: defaultdict[int, FarClock] = defaultdict(FarClock)
        self._sent: dict[int, Call] = {}
        self._numbers = itertools.count(1)
        self._count = self._bytes = 0

    async def run(self) -> None:
        review = repeat("reviewing calls", self._review, REVIEW_EVERY)
        await together(self._link.run(), self._lookups.run(), self._outgoing.run(), review)

    @property
    def connected(self) -> bool:
        return self._link.up.is_set()

    def forget_places(self) -> None:
        """So that a call that follows an order cannot overtake it."""
        self._places = {}

    def put(self, call: Call, timeout: float) -> None:
        """Wait for its outcome for `timeout`. Raises `CallError` if it is not taken at all."""
        calls.check(call.method, len(call.data), timeout)
        if self._count >= calls.MOST_A_MANAGER:
            raise errors.Busy(f"this manager has {self._count:,} calls in flight; add a manager")
        if self._bytes + len(call.data) > calls.MOST_BYTES_A_MANAGER:
            raise errors.Busy(f"this manager has {self._bytes >> 20} MiB of calls in flight")
        if self._link.blocked:
            raise errors.Busy("RabbitMQ takes no messages; it is short of memory or disk")
        self._count, self._bytes = self._count + 1, self._bytes + len(call.data)
        call.timer = asyncio.get_running_loop().call_later(timeout, self._expire, call, timeout)
        place = self._places.get(call.name)
        if place and self._clocks[place.service].heard > now() - FRESH:
            call.place = place
            self._outgoing.add(call)
        else:
            self._lookups.add(call)

    def _expire(self, call: Call, timeout: float) -> None:
        # The loop's timers may be early, and the call could still begin.
        if (left := call.until - now()) > 0:
            loop = asyncio.get_running_loop()
            call.timer = loop.call_later(left + 0.001, self._expire, call, timeout)
        else:
            self._fail(call, errors.timed_out(call.name, call.method, timeout))

    def _fail(self, call: Call, error: errors.CallError) -> None:
        self._finish(call, error.code, str(error).encode())

    def _finish(self, call: Call, outcome: str, body: bytes) -> None:
        if not call.over:
            self._count, self._bytes = self._count - 1, self._bytes - len(call.data)
            call.over, call.data = True, b""
            call.timer.cancel()
            self._sent.pop(call.number, None)
            call.done(outcome, body)

    async def _look_up(self, batch: list[Call]) -> None:
        if len(self._places) > MOST_PLACES:
            self.forget_places()
        # What is read before an order must not be remembered after it.
        places, batch = self._places, [call for call in batch if not call.over]
        try:
            rows = await whereabouts.find(self._database, {call.name for call in batch})
        except Unavailable as error:
            for call in batch:
                self._go(call, places.get(call.name) or errors.Busy(str(error)))
            return
        for call in batch:
            where = whereabouts.destination(call.name, row := rows.get(call.name))
            if isinstance(where, errors.CallError):
                places.pop(call.name, None)
            elif row and call.declined and where == call.place:
                self._declined(call, call.declined, row)
                continue
            else:
                places[call.name] = where
            self._go(call, where)

    def _go(self, call: Call, where: Place | errors.CallError) -> None:
        if isinstance(where, errors.CallError):
            self._fail(call, where)
        else:
            call.place, call.declined = where, None
            self._outgoing.add(call)

    def _declined(self, call: Call, reply: Reply, row: Found) -> None:
        """By the very copy that the row names."""
        starting = row.status == "processing" and row.age < calls.STARTING
        if starting and call.until - now() > 5 * ASK_AGAIN:
            asyncio.get_running_loop().call_later(ASK_AGAIN, self._go, call, call.place)
        elif reply.outcome == errors.UnknownMethod.code:
            self._finish(call, reply.outcome, reply.body)
        elif reply.outcome == errors.NotRunning.code and row.status == "processing":
            self._fail(call, errors.NotRunning(f"{call.name} is between two attempts"))
        else:
            self._fail(call, whereabouts.absence(call.name, row))

    async def _send(self, batch: list[Call]) -> None:
        at, by_service = now(), defaultdict(list)
        for call in batch:
            if not self.connected:
                self._fail(call, errors.Busy("RabbitMQ is unreachable"))
            elif at >= call.until:
                self._finish(call, calls.LATE, b"")
            elif not call.over:
                by_service[call.place.service].append(self._request(call, at))
        messages = [
            (key_of(service), calls.encode(Requests(self._link.queue, service, requests)))
            for service, requests in by_service.items()
        ]
        if messages:
            with suppress(Unavailable):
                await self._link.send(self._names.stop, messages)

    def _request(self, call: Call, at: float) -> Request:
        """For a service whose clock we have not read, it only asks for a reading."""
        id, epoch, service = call.place
        until = calls.deadline(self._clocks[service].at_least(at), call.until - at)
        call.number, call.sent_at, call.armed = next(self._numbers), at, until > 0
        self._sent[call.number] = call
        return Request(call.number, id, epoch, call.method, call.data * call.armed, until)

    def _received(self, body: bytes) -> None:
        batch = calls.decode_replies(body)
        self._clocks[batch.service].read(batch.now, now())
        for reply in batch.replies:
            if (call := self._sent.pop(reply.number, None)) is None:
                continue
            if reply.outcome == calls.LATE:
                self._outgoing.add(call)
            elif reply.outcome in _DECLINED:
                self._places.pop(call.name, None)
                call.declined = reply
                self._lookups.add(call)
            else:
                self._finish(call, reply.outcome, reply.body)

    def _lost(self) -> None:
        for call in list(self._sent.values()):
            kind = errors.Interrupted if call.armed else errors.Busy
            self._fail(call, kind("the connection to RabbitMQ was lost during the call"))

    async def _review(self) -> None:
        before = now() - REVIEW_EVERY
        slow = {number: call for number, call in self._sent.items() if call.sent_at < before}
        if not slow:
            return
        rows = await whereabouts.find(self._database, {call.name for call in slow.values()})
        for number in slow.keys() & self._sent.keys():
            row = rows.get((call := slow[number]).name)
            if not call.armed:
                self._lookups.add(self._sent.pop(number))
            elif row is None or row.place != call.place:
                self._places.pop(call.name, None)
                said = f"{call.name} ended, or its service died, during {call.method!r}"
                self._fail(call, errors.Interrupted(said))
