"""Calls to an observer that runs in this process, with the errors that a manager would give."""

import asyncio
from typing import Any

from everwatch.common.model import calls, numbers
from everwatch.common.model.call_errors import (
    Moving,
    NotRunning,
    UnknownMethod,
    error_for,
    timed_out,
)
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.runtime.answering import answer
from everwatch.observer_service.runtime.standalone import Standalone


async def call(run: Standalone, method: str, data: Any, timeout: float) -> Any:
    """An attempt that has just begun gets a moment to offer the method."""
    body, began = calls.dump(data), kernel.now()
    calls.check(method, len(body), timeout)
    while True:
        replied: asyncio.Future[calls.Reply] = asyncio.Future()
        request = calls.Request(0, run.copy.id, run.epoch, method, body, began + timeout)
        answer(run.copy, request, replied.set_result)
        while not replied.done() and (left := request.until - kernel.now()) > 0:
            await asyncio.wait([replied], timeout=left)
        if not replied.done() or (reply := replied.result()).outcome == calls.LATE:
            raise timed_out(run.name, method, timeout)
        patient = kernel.now() < began + min(calls.STARTING, timeout / 2)
        if reply.outcome != UnknownMethod.code or not patient:
            return _open(run, reply)
        await asyncio.sleep(0.002)


def _open(run: Standalone, reply: calls.Reply) -> Any:
    if reply.outcome == calls.OK:
        return numbers.load(reply.body)
    if reply.outcome in (calls.GONE, NotRunning.code):
        error = Moving if run.status == "created" else NotRunning
        raise error(f"{run.name} is {run.status}: {run.reason}")
    raise error_for(reply.outcome, reply.body.decode())
