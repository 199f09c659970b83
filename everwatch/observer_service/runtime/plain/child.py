"""The life of the forked process. The function has its main thread, which a signal interrupts."""

import asyncio
import inspect
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from everwatch.common.util import logs, masking
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.ipc.kernel import disown
from everwatch.observer_service.runtime import signals
from everwatch.observer_service.runtime.plain.context import PlainContext
from everwatch.observer_service.runtime.plain.frames import Verb
from everwatch.observer_service.runtime.plain.parent import ATTEMPT, Parent
from everwatch.observer_service.runtime.spawning import family


class _Forward(logging.Handler):
    """The parent writes each line as the observer's, and keeps it for `everwatch logs`."""

    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._parent.tell(ATTEMPT, "log", record.name, record.levelno, logs.render(record))
        except Exception:
            self.handleError(record)


def live(function: Callable[[Any], Any], real: Context, connection: socket.socket) -> NoReturn:
    """Call it just after the fork, with SIGTERM blocked. Threads that are left end with it."""
    status = 1
    try:
        parent = _settle_in(real, connection)
        try:
            error = _call(function, real, parent)
            parent.cancelled = True
        except asyncio.CancelledError as late:
            error = late
        flush()
        parent.send(Verb.END, 0, error)
        status = 0
    finally:
        os._exit(status)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def _call(function: Callable[[Any], Any], real: Context, parent: Parent) -> BaseException | None:
    try:
        with ExitStack() as exits:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            if inspect.isawaitable(function(PlainContext(real, parent, exits))):
                raise Fatal("it returned an awaitable: make it an `async def`")
    except BaseException as error:
        return error
    return None


def _settle_in(real: Context, connection: socket.socket) -> Parent:
    asyncio._set_running_loop(None)
    signal.set_wakeup_fd(-1)
    _drop_servers()
    # A fork of the function's own must not hide this process's death.
    os.register_at_fork(after_in_child=lambda: disown(connection.fileno()))
    parent = Parent(connection)
    signals.on_ending(parent.cancel)
    # Ctrl-C reaches the parent too, which decides.
    signal.signal(signal.SIGINT, lambda *_: None)
    signals.reserve()
    family.rely_on(lambda: parent.ask(ATTEMPT, "guard"))
    masking.writers_secrets = lambda: real._copy.hidden
    logging.getLogger().handlers = [_Forward(parent)]
    return parent


def _drop_servers() -> None:
    """A test's stand-in server must be able to close its ports and connections without us."""
    listening, addresses = set(), {}
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            found = socket.socket(fileno=descriptor)
            try:
                if found.family in (socket.AF_INET, socket.AF_INET6):
                    addresses[descriptor] = found.getsockname()[1]
                    if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        listening.add(addresses[descriptor])
            finally:
                found.detach()
    disown(*(descriptor for descriptor, port in addresses.items() if port in listening))
