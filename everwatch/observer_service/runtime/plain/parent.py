"""The child's end of the socket to its parent, for any of its threads."""

import asyncio
import itertools
import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.runtime.plain.frames import HEADER, Late, Reference, Verb, frame

# Targets of a question, beside references.
CONTEXT, STATE, ATTEMPT = "context", "state", "attempt"


class Parent:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._numbers = itertools.count(1)
        self._waiting: dict[int, SimpleQueue[tuple[int, bytes]]] = {}
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._lock = threading.Lock()
        self._sender: int | None = None
        self._cancel_due = self.cancelled = False
        # References that were collected. A finaliser may run anywhere, so it must not send.
        self.dropped: list[int] = []
        threading.Thread(target=self._listen, name="everwatch parent", daemon=True).start()

    def cancel(self) -> None:
        """Raise in the main thread, once, and not half way through a frame."""
        if self._sender == threading.get_ident():
            self._cancel_due = True
        elif not self.cancelled:
            self.cancelled = True
            raise asyncio.CancelledError

    def send(self, verb: Verb, number: int, value: Any = None) -> None:
        data = frame(verb, number, value)
        with self._lock:
            self._sender = threading.get_ident()
            try:
                while self.dropped:
                    data += frame(Verb.FORGET, self.dropped.pop())
                self._socket.sendall(data)
            finally:
                self._sender = None
        if self._cancel_due and threading.current_thread() is threading.main_thread():
            self.cancel()

    def tell(self, target: str, name: str, *arguments: Any) -> None:
        self.send(Verb.ASK, 0, (target, name, arguments, {}))

    def ask(self, target: str | int, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call a method in the parent, or read an attribute, and wait for what comes of it."""
        number = next(self._numbers)
        named = {key: self._lend(value) for key, value in keywords.items()}
        answers = self._waiting[number] = SimpleQueue()
        try:
            self.send(Verb.ASK, number, (target, name, [*map(self._lend, arguments)], named))
            verb, body = answers.get()
        except BaseException:
            self.send(Verb.FORGET, number)
            raise
        finally:
            del self._waiting[number]
        value = pickle.loads(body)
        if verb == Verb.ERROR:
            raise value
        return _Remote(self, value.number) if type(value) is Reference else value

    def _lend(self, value: Any) -> Any:
        if not callable(value):
            return value
        self._handlers[number := next(self._numbers)] = value
        return Reference(number)

    def _listen(self) -> None:
        try:
            reader = self._socket.makefile("rb")
            while True:
                verb, number, size = HEADER.unpack(reader.read(HEADER.size))
                body = reader.read(size)
                if verb == Verb.ASK:
                    threading.Thread(target=self._answer, args=(number, body), daemon=True).start()
                elif answers := self._waiting.get(number):
                    answers.put((verb, body))
        finally:
            # Without its parent it has no right to run.
            os._exit(1)

    def _answer(self, number: int, body: bytes) -> None:
        # The programs that a handler starts would inherit this thread's mask.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        try:
            handler, arguments, until = pickle.loads(body)
            if kernel.now() >= until:
                raise Late
            self.send(Verb.VALUE, number, self._handlers[handler](*arguments))
        except BaseException as error:
            with suppress(OSError):
                self.send(Verb.ERROR, number, error)


class _Remote(Iterator[Any]):
    """An async iterator or a context manager of the parent's."""

    def __init__(self, parent: Parent, number: int) -> None:
        self._parent, self._number = parent, number

    def __next__(self) -> Any:
        try:
            return self._parent.ask(self._number, "__anext__")
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Any:
        return self._parent.ask(self._number, "__enter__")

    def __exit__(self, raised: object, *_: object) -> None:
        self._parent.ask(ATTEMPT, "leave", self._number, raised is not None)

    def __del__(self) -> None:
        self._parent.dropped.append(self._number)
