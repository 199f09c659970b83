"""Call the methods that observers serve."""

import asyncio
import math
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from everwatch.common.api import Reply
from everwatch.common.model import calls
from everwatch.common.model.call_errors import CallError, error_for, timed_out
from everwatch.common.model.spec import Strict
from everwatch.common.util.loops import chunks_by
from everwatch.common.util.units import Duration
from everwatch.manager.core.call_router import Call, CallRouter, now
from everwatch.manager.http import tail
from everwatch.manager.http.problems import problem
from everwatch.manager.http.route import MIB, QuickRoute, TheManager, reply, router
from everwatch.manager.util.problems import decode

_HEADERS = [
    (b"content-type", tail.MEDIA_TYPE.encode()),
    (b"cache-control", b"no-store"),
    # Or nginx would hold a quick reply back until a slow one is ready.
    (b"x-accel-buffering", b"no"),
]


class OneCall(Strict):
    method: str
    data: Any = None
    timeout: Duration = Field(calls.TIMEOUT, description="From when the manager reads the call.")


class Answered(Reply):
    reply: Any


class CallRoute(QuickRoute):
    limit = 8 * MIB

    def parse(self, request: Request, data: bytes) -> Any:
        """A batch's data goes on as the bytes that it came in."""
        return super().parse(request, data) if self.include_in_schema else decode(data, calls.Batch)


routes = router(CallRoute)


@routes.post("/v1/calls", include_in_schema=False)
async def call_many(manager: TheManager, body: Any) -> Response:
    """What `Client` uses."""
    return _Answers(manager.call_router, body)


@routes.post("/v1/observers/{name}/calls", response_model=Answered)
async def call(manager: TheManager, name: str, body: OneCall) -> Response:
    """Call a method of a running observer, at most once. A problem's `type` ends in its code."""
    ended: asyncio.Future[tuple[str, bytes]] = asyncio.Future()
    try:
        data, until = calls.dump(body.data), now() + body.timeout
        made = Call(name, body.method, data, until, lambda *outcome: ended.set_result(outcome))
        manager.call_router.put(made, body.timeout)
        outcome, said = await asyncio.shield(ended)
        if outcome == calls.LATE:
            raise timed_out(name, body.method, body.timeout)
        if outcome != calls.OK:
            raise error_for(outcome, said.decode())
    except CallError as error:
        return problem(error.status, str(error), type=f"urn:everwatch:call:{error.code}")
    return reply({"reply": Raw(said)})


class _Answers(Response):
    """Lines of results, each as soon as there are any, so that no call waits for another."""

    def __init__(self, call_router: CallRouter, batch: calls.Batch) -> None:
        self._clock, self._left = call_router.clock, len(batch.calls)
        self._ready: list[tuple[int, str, Raw]] = []
        self._arrived = asyncio.Event()
        at = now()
        sent = min(batch.clocks.get(self._clock, -math.inf), at)
        for index, asked in enumerate(batch.calls):
            done, until = partial(self._done, index), calls.deadline(sent, asked.timeout)
            if until <= at:
                done(calls.LATE, b"")
                continue
            try:
                made = Call(asked.name, asked.method, bytes(asked.data), until, done)
                call_router.put(made, asked.timeout)
            except CallError as error:
                done(error.code, str(error).encode())

    def _done(self, index: int, outcome: str, body: bytes) -> None:
        said = body if outcome == calls.OK else msgspec.json.encode(body.decode())
        self._ready.append((index, outcome, Raw(said)))
        self._arrived.set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        lines = await self._lines() if self._left else b""
        length = [] if self._left else [(b"content-length", b"%d" % len(lines))]
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS + length})
        while self._left:
            await send({"type": "http.response.body", "body": lines, "more_body": True})
            lines = await self._lines()
        await send({"type": "http.response.body", "body": lines})

    async def _lines(self) -> bytes:
        await self._arrived.wait()
        self._arrived.clear()
        ready, self._ready = self._ready, []
        self._left -= len(ready)
        parts = chunks_by(ready, lambda result: len(result[2]), calls.MAX_BYTES)
        return msgspec.json.Encoder().encode_lines(
            [calls.Results(self._clock, now(), part) for part in parts]
        )
