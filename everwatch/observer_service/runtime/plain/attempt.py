"""One attempt of a plain function, as the coroutine that a copy runs.

The copy and its real context stay in this process, so retries, stalls, fencing and every method of
`Context` are those of an async observer.
"""

import asyncio
import inspect
import itertools
import logging
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from everwatch.common.util.units import format_duration
from everwatch.observer_service.api.context import Context, log
from everwatch.observer_service.api.errors import Crashed, Fatal
from everwatch.observer_service.ipc.wire import Forked
from everwatch.observer_service.runtime.plain import child
from everwatch.observer_service.runtime.plain.frames import HEADER, Reference, Verb, begin_by, frame
from everwatch.observer_service.runtime.plain.parent import ATTEMPT, CONTEXT, STATE
from everwatch.observer_service.runtime.spawning import family

# The part of the grace after which it is killed. The rest is for what it has left behind.
PATIENCE = 0.8
# A signal that comes just before a blocking call does not interrupt it, so it is repeated.
ASK_EVERY = 0.05


async def run(function: Callable[..., Any], context: Context, *arguments: Any) -> None:
    if not hasattr(os, "fork"):
        raise Fatal("a plain function needs a process of its own, and so Linux or macOS")
    near, far = socket.socketpair()
    near.setblocking(False)
    far.setblocking(True)
    with near:
        with far:
            child.flush()
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            try:
                if (pid := family.fork()) == 0:
                    near.close()
                    child.live(lambda ctx: function(ctx, *arguments), context, far)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
        await _Attempt(context, pid, near).outcome()


class _Attempt:
    def __init__(self, context: Context, pid: int, connection: socket.socket) -> None:
        self._copy, self._pid, self._socket = context._copy, pid, connection
        self._loop = asyncio.get_running_loop()
        self._targets: dict[str | int, Any] = {
            CONTEXT: context,
            STATE: context.state,
            ATTEMPT: self,
        }
        self._numbers = itertools.count(1)
        self._answering: dict[int, asyncio.Task[None]] = {}
        self._asked: dict[int, asyncio.Future[tuple[int, bytes]]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._copy.supervisor.send(Forked(pid))

    async def outcome(self) -> None:
        """Return or raise as the function did, once its process is gone."""
        listening, cancelled = asyncio.create_task(self._listen()), None
        try:
            await asyncio.wait([listening])
        except asyncio.CancelledError as error:
            cancelled = error
            await self._urge(listening)
        finally:
            listening.cancel()
            status = self._reap()
            # Leaves the blocks that a killed process was in.
            self._targets.clear()
        ending = listening.result() if listening.done() and not listening.cancelled() else None
        if ending is None:
            raise cancelled or Crashed(_death(status))
        if raised := pickle.loads(ending) or cancelled:
            raise raised

    async def _urge(self, listening: asyncio.Task[bytes | None]) -> None:
        supervisor, began = self._copy.supervisor, self._loop.time()
        patience = PATIENCE * supervisor.grace
        # A cleanup that waits on us through an outage has its clock put back.
        while self._loop.time() < supervisor.ending.get(self._copy.id, began) + patience:
            os.kill(self._pid, signal.SIGTERM)
            if (await asyncio.wait([listening], timeout=ASK_EVERY))[0]:
                return
        log.warning("it did not end within %s, and is killed", format_duration(patience))

    def _reap(self) -> int:
        # A process that is exiting keeps its own status.
        os.kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    async def _listen(self) -> bytes | None:
        """Serve it, and give its last word, if it has one."""
        reader, self._writer = await asyncio.open_connection(sock=self._socket.dup())
        try:
            while True:
                verb, number, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                body = await reader.readexactly(size)
                if verb == Verb.END:
                    return body
                self._received(verb, number, body)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        finally:
            self._writer.transport.abort()

    def _received(self, verb: int, number: int, body: bytes) -> None:
        if verb == Verb.ASK:
            try:
                self._begin(number, *pickle.loads(body))
            except Exception as error:
                self._fail(number, error)
        elif verb == Verb.FORGET:
            self._targets.pop(number, None)
            if task := self._answering.pop(number, None):
                task.cancel()
        elif (asked := self._asked.get(number)) and not asked.done():
            asked.set_result((verb, body))

    def _begin(
        self, number: int, target: str | int, name: str, arguments: Any, keywords: dict[str, Any]
    ) -> None:
        value = getattr(self._targets[target], name)
        if callable(value):
            named = {key: self._borrow(each) for key, each in keywords.items()}
            value = value(*map(self._borrow, arguments), **named)
        if inspect.isawaitable(value):
            self._answering[number] = asyncio.create_task(self._finish(number, value))
        elif isinstance(value, AsyncIterator | AbstractContextManager):
            self._targets[number] = value
            self._send(Verb.VALUE, number, Reference(number))
        elif number:
            self._send(Verb.VALUE, number, value)

    async def _finish(self, number: int, call: Awaitable[Any]) -> None:
        try:
            self._send(Verb.VALUE, number, await call)
        except Exception as error:
            self._fail(number, error)
        finally:
            self._answering.pop(number, None)

    def _fail(self, number: int, error: Exception) -> None:
        # Our own frames would tell its author nothing.
        self._send(Verb.ERROR, number, error.with_traceback(None))

    def _borrow(self, value: Any) -> Any:
        """A handler of the function's becomes an async one, which runs it on a thread there."""
        if type(value) is not Reference:
            return value

        async def handler(*arguments: Any) -> Any:
            number = next(self._numbers)
            asked = self._asked[number] = self._loop.create_future()
            try:
                self._send(Verb.ASK, number, (value.number, arguments, begin_by.get()))
                verb, body = await asked
            finally:
                del self._asked[number]
            if verb == Verb.ERROR:
                raise pickle.loads(body)
            return pickle.loads(body)

        return handler

    def _send(self, verb: Verb, number: int, value: Any) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(verb, number, value))

    def log(self, logger: str, level: int, text: str) -> None:
        logging.getLogger().handle(logging.LogRecord(logger, level, "", 0, text, None, None))

    def leave(self, block: int, failed: bool) -> None:
        """The error stays in the function's process. The block only learns that there was one."""
        raised = (Exception, Exception(), None) if failed else (None, None, None)
        self._targets[block].__exit__(*raised)

    def guard(self) -> None:
        """It is about to start a process."""
        family.guard()


def _death(status: int) -> str:
    if status >= 0:
        return f"its process ended with exit status {status}"
    with suppress(ValueError):
        return f"its process died of {signal.Signals(-status).name}"
    return f"its process died of signal {-status}"
