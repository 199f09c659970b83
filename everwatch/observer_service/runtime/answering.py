"""Carries out a call: a task of the attempt's, whose error is the caller's alone."""

import asyncio
import inspect
from collections.abc import Callable
from typing import cast

from everwatch.common.model import calls, numbers
from everwatch.common.model.call_errors import (
    Busy,
    CallError,
    HandlerError,
    Interrupted,
    NotRunning,
    UnknownMethod,
)
from everwatch.common.model.calls import Reply, Request
from everwatch.common.model.events import dump_value
from everwatch.common.model.messages import MALFORMED
from everwatch.common.util.errors import nearest
from everwatch.observer_service.api.calls.handlers import Handler, Handlers
from everwatch.observer_service.api.context import Context, log
from everwatch.observer_service.api.retry import summarise
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.runtime.copy import Copy
from everwatch.observer_service.runtime.plain.frames import Late, begin_by

Outcome = tuple[str, bytes]


def answer(copy: Copy | None, request: Request, reply: Callable[[Reply], None]) -> None:
    """Calls `reply` once."""
    if copy is None or copy.epoch != request.epoch or copy.phase in ("stopping", "ended"):
        return reply(Reply(request.number, calls.GONE))
    if copy.phase != "running" or copy.context is None:
        return reply(Reply(request.number, NotRunning.code))
    handlers = cast(Context, copy.context)._handlers
    if handlers is None or request.method not in handlers.by_method:
        hint = nearest(request.method, handlers.by_method) if handlers else ", nor any other"
        said = f"{copy.name} serves no method {request.method!r}{hint}"
        return reply(Reply(request.number, UnknownMethod.code, said.encode()))
    if handlers.running >= calls.MOST_AN_OBSERVER:
        said = f"{copy.name} is answering {calls.MOST_AN_OBSERVER:,} calls already"
        return reply(Reply(request.number, Busy.code, said.encode()))
    return _Call(copy, handlers, request, reply).start()


class _Call:
    __slots__ = ("_begun", "_copy", "_handlers", "_reply", "_request")

    def __init__(
        self, copy: Copy, handlers: Handlers, request: Request, reply: Callable[[Reply], None]
    ) -> None:
        self._copy, self._handlers, self._request, self._reply = copy, handlers, request, reply
        self._begun = False

    def start(self) -> None:
        copy, (handler, variables) = self._copy, self._handlers.by_method[self._request.method]
        # Not through the loop's factory: even a shared resource's method ends with the attempt.
        work = self._run(handler, copy.context)
        task = asyncio.Task(work, loop=copy.supervisor.loop, context=variables.copy())
        copy.children = copy.children or set()
        copy.children.add(task)
        self._handlers.running += 1
        task.add_done_callback(self._done)

    def _done(self, task: asyncio.Task[Outcome]) -> None:
        self._copy.forget(task)
        self._handlers.running -= 1
        if not task.cancelled():
            outcome = task.result()
        elif self._begun:
            said = f"the attempt of {self._copy.name} ended during {self._request.method!r}"
            outcome = Interrupted.code, said.encode()
        else:
            outcome = calls.GONE, b""
        self._reply(Reply(self._request.number, *outcome))

    async def _run(self, handler: Handler, attempt: object) -> Outcome:
        copy, request = self._copy, self._request
        try:
            data = numbers.load(request.data)
        except MALFORMED as error:
            return CallError.code, f"the data is not JSON: {error}".encode()
        if copy.context is not attempt or copy.phase != "running":
            return calls.GONE, b""
        # Here, since the handler before this one may have blocked the loop.
        if kernel.now() >= request.until:
            return calls.LATE, b""
        begin_by.set(request.until)
        self._begun = True
        try:
            value = handler(data)
            value = await value if inspect.isawaitable(value) else value
            return calls.OK, dump_value(value, "the reply", calls.MAX_BYTES)
        except Late:
            return calls.LATE, b""
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and copy.context is not attempt:
                raise
            log.warning("its handler of %r failed", request.method, exc_info=error)
            return HandlerError.code, summarise(error).encode()
