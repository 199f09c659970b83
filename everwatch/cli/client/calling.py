"""A client's calls to observers. Those that are made together travel in one request."""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec

from everwatch.cli.client.errors import Unreachable
from everwatch.cli.client.transport import Transport
from everwatch.common.model import calls, numbers
from everwatch.common.model.call_errors import UnknownObserver, error_for, timed_out
from everwatch.common.util.loops import chunks_by

# Requests under way. Further calls wait for one to end, and then go together.
MOST_REQUESTS = 256
# A request costs as much as twenty calls in it, so under load requests are kept apart: by this
# much for each other call in flight, up to a limit. A lone call never waits.
GAP_A_CALL, LONGEST_GAP = 25e-6, 0.004
# Behind one address there may be several managers, and new ones after each deploy.
MOST_CLOCKS = 32


class _Call(NamedTuple):
    name: str
    method: str
    data: bytes
    until: float
    result: asyncio.Future[tuple[str, msgspec.Raw]]


class Calling:
    def __init__(self, http: Transport) -> None:
        self._http = http.another(MOST_REQUESTS, 2 * calls.MAX_TIMEOUT)
        self._clocks: defaultdict[str, calls.FarClock] = defaultdict(calls.FarClock)
        self._waiting: list[_Call] = []
        self._in_flight, self._flushed_at = 0, 0.0
        self._requests: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        self._abandon(self._waiting, Unreachable("the client was closed"))
        for request in self._requests:
            request.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)
        await self._http.close()

    async def call(self, name: str, method: str, data: bytes, timeout: float) -> Any:
        calls.check(method, len(data), timeout)
        # One such name would have the whole request refused.
        if not (isinstance(name, str) and name.isprintable() and len(name) < 1000):
            raise UnknownObserver(f"{name!r:.220} is not a name")
        loop = asyncio.get_running_loop()
        call = _Call(name, method, data, time.monotonic() + timeout, loop.create_future())
        timer = loop.call_later(timeout, _expire, call, timeout)
        self._add(call)
        self._in_flight += 1
        try:
            outcome, body = await call.result
        finally:
            self._in_flight -= 1
            timer.cancel()
        if outcome != calls.OK:
            raise error_for(outcome, numbers.load(body))
        return numbers.load(body)

    def _add(self, call: _Call) -> None:
        if not self._waiting:
            gap = min(self._in_flight * GAP_A_CALL, LONGEST_GAP)
            wait = self._flushed_at + gap - time.monotonic()
            asyncio.get_running_loop().call_later(max(wait, 0), self._flush)
        self._waiting.append(call)

    def _flush(self) -> None:
        self._flushed_at = time.monotonic()
        waiting, self._waiting = [call for call in self._waiting if not call.result.done()], []
        for batch in chunks_by(waiting, lambda c: len(c.data) + calls.OVERHEAD, calls.BATCH_BYTES):
            if len(self._requests) < MOST_REQUESTS:
                self._requests.add(request := asyncio.create_task(self._request(batch)))
                request.add_done_callback(self._ended)
            else:
                self._waiting += batch

    def _ended(self, request: asyncio.Task[None]) -> None:
        was_full = len(self._requests) >= MOST_REQUESTS
        self._requests.discard(request)
        if was_full:
            self._flush()

    async def _request(self, batch: list[_Call]) -> None:
        now = time.monotonic()
        batch = [call for call in batch if call.until > now and not call.result.done()]
        if not batch:
            return
        asked = [calls.Asked(c.name, c.method, c.until - now, msgspec.Raw(c.data)) for c in batch]
        clocks = {name: clock.at_least(now) for name, clock in self._clocks.items()}
        unanswered = dict(enumerate(batch))
        error: Exception = Unreachable("the manager's answer ended early, or the client was closed")
        try:
            body = msgspec.json.encode(calls.Batch(asked, clocks))
            async with aclosing(self._http.stream("POST", "calls", body)) as lines:
                async for line in lines:
                    self._settle(calls.decode_results(line), unanswered)
        except Exception as failure:
            error = failure
        finally:
            self._abandon([*unanswered.values()], error)

    def _settle(self, line: calls.Results, unanswered: dict[int, _Call]) -> None:
        self._clocks[line.clock].read(line.now, time.monotonic())
        if len(self._clocks) > MOST_CLOCKS:
            del self._clocks[min(self._clocks, key=lambda name: self._clocks[name].heard)]
        for index, outcome, body in line.results:
            call = unanswered.pop(index)
            if outcome == calls.LATE:
                self._add(call)
            elif not call.result.done():
                call.result.set_result((outcome, body))

    def _abandon(self, batch: list[_Call], error: Exception) -> None:
        for call in batch:
            if not call.result.done():
                call.result.set_exception(error)


def _expire(call: _Call, timeout: float) -> None:
    # A loop's timer may be early, and the call could still begin.
    if (left := call.until - time.monotonic()) > 0:
        asyncio.get_running_loop().call_later(left + 0.001, _expire, call, timeout)
    elif not call.result.done():
        call.result.set_exception(timed_out(call.name, call.method, timeout))
