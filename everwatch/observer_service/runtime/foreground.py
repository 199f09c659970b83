"""`everwatch run`: one observer in this process, with its events on standard output."""

import asyncio
import faulthandler
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from everwatch.common.model import numbers
from everwatch.common.model.calls import TIMEOUT
from everwatch.common.model.events import Envelope
from everwatch.common.model.lifecycle import REPORTED
from everwatch.common.model.spec import Spec
from everwatch.common.util import logs
from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.context import log
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.runtime import local_calls, signals
from everwatch.observer_service.runtime.standalone import STOP_GRACE, Standalone, find_kind

Calls = Sequence[tuple[str, Any]]
_UNESCAPED = re.compile("[^ -~]+")


class _Foreground(Standalone):
    def publish(self, events: list[Envelope], *, committed: bool) -> None:
        try:
            sys.stdout.writelines(map(_line, events))
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has seen enough, as `head` does. Python flushes once more at its exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.copy.cancel()

    def handle(self, message: wire.Up) -> None:
        # The copy itself logs what goes wrong.
        if isinstance(message, wire.Told) and message.event in (REPORTED, "recovered"):
            log.info("%s: %s", message.event, message.reason)
        super().handle(message)

    def failed(self, error: BaseException) -> None:
        # There is no `show` to ask for it, but once in a run of failures is enough.
        if self.failures == 0 and not isinstance(error, EverwatchError | OSError):
            log.warning("it raised an exception", exc_info=error)

    async def _call(self, calls: Calls) -> None:
        for method, data in calls:
            reply = await local_calls.call(self, method, data, TIMEOUT)
            print(_ascii(numbers.encode({"method": method, "reply": reply})), end="", flush=True)

    async def run(self, calls: Calls) -> int:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        @cache
        def interrupted() -> None:
            # A blocked loop or a thread that never ends must not outlast the grace either.
            faulthandler.dump_traceback_later(STOP_GRACE + 2, exit=True)
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)

        signals.on_ending(interrupted)
        try:
            async with self.running():
                ends = [asyncio.create_task(event.wait()) for event in (stop, self.client.ended)]
                calling = [asyncio.create_task(self._call(calls))] if calls else []
                await asyncio.wait([*ends, *calling], return_when=asyncio.FIRST_COMPLETED)
            if calling and not stop.is_set():
                await calling[0]
        except EverwatchError:
            # What would not end for us would keep Python from exiting too.
            faulthandler.dump_traceback_later(2, exit=True)
            raise
        if self.status == "completed":
            log.info("completed")
        return int(self.status == "failed")


def _line(envelope: Envelope) -> str:
    """The data is not decoded."""
    data, time = msgspec.Raw(envelope.body), datetime.fromtimestamp(envelope.time, UTC)
    fields = {"id": envelope.id, "topic": envelope.topic, "data": data, "source": envelope.source}
    return _ascii(msgspec.json.encode(fields | {"time": time.isoformat()}))


def _ascii(value: bytes) -> str:
    """So that users' text never steers the terminal."""
    line = msgspec.json.format(value, indent=0)
    return _UNESCAPED.sub(lambda match: json.dumps(match[0])[1:-1], line.decode()) + "\n"


def run_foreground(
    kind: str,
    params: dict[str, Any],
    *,
    name: str,
    secrets_dir: Path | None,
    active: list[str] | None = None,
    items: Iterable[str] = (),
    calls: Calls = (),
) -> int:
    """Run a registered kind until it ends or is interrupted, and return the exit code."""
    observer = _Foreground(find_kind(kind), name, Spec(params=params, active=active), secrets_dir)
    try:
        observer.deal(items)
    except ValueError as error:
        raise EverwatchError(str(error)) from None
    logs.configure("info", lambda: {"observer": name})
    with asyncio.Runner(loop_factory=signals.Loop) as runner:
        return runner.run(observer.run(calls))
