"""Marks each process as it is started, and has this process's family swept after its death."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from everwatch.observer_service.ipc import marks
from everwatch.observer_service.ipc.kernel import exit_notice


class Family:
    """The processes that this one has started. A child inherits the mark that we wear just then."""

    def __init__(self) -> None:
        self.number = marks.new_family()
        self._attempts = itertools.count(1)
        # In a runner, also what belongs to no attempt is of the family.
        self._whole = self._has_sweeper = False
        self._lock = threading.RLock()
        self._guard: Callable[[], object] | None = None
        # For each spawn under way: the mark to put back, if we have changed it.
        self._worn: list[int | None] = []
        self._scans: dict[asyncio.AbstractEventLoop, asyncio.Future[dict[int, list[int]]]] = {}

    def found(self, number: int) -> None:
        """Call it first thing in a runner, with the number that its supervisor will sweep."""
        self.number, self._whole = number, True
        marks.put(number)

    def new_mark(self) -> int:
        return self.number + next(self._attempts)

    def fork(self) -> int:
        """For a process of our own, which dies with us anyway and is not worth a sweeper."""
        with self._lock:
            had, self._has_sweeper = self._has_sweeper, True
            pid = None
            try:
                return (pid := os.fork())
            finally:
                if pid != 0:
                    self._has_sweeper = had

    def rely_on(self, guard: Callable[[], object]) -> None:
        """In such a process: how to have its parent `guard`, before it first starts another."""
        self._guard = guard

    def guard(self) -> None:
        with self._lock:
            if not self._has_sweeper:
                self._start_sweeper()

    def before_spawn(self, mark: int | None) -> None:
        self._lock.acquire()
        if self._guard:
            guard, self._guard = self._guard, None
            guard()
        elif mark or self._whole:
            self.guard()
        self._worn.append(None if mark is None else marks.put(mark))

    def after_spawn(self) -> None:
        if (before := self._worn.pop()) is not None:
            marks.put(before)
        self._lock.release()

    def forked(self) -> None:
        """In the child, which keeps its mark."""
        if self._worn and self._worn[-1] is not None:
            # With the handler of `everwatch run`, our SIGTERM would stop the parent instead.
            with suppress(ValueError):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._lock, self._worn = threading.RLock(), []
        self.number, self._whole, self._has_sweeper = marks.new_family(), False, False

    def _start_sweeper(self) -> None:
        """If this fails, the caller's own process may still start, and the next tries again."""
        self._has_sweeper, started = True, False
        with suppress(OSError), os.fdopen(exit_notice(os.getpid())) as notice:
            arguments = (marks.__file__, str(notice.fileno()), str(self.number))
            started = not subprocess.call(
                [sys.executable, "-I", "-S", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[notice.fileno()],
                cwd="/",
                start_new_session=True,
            )
        self._has_sweeper = started

    async def members(self, mark: int) -> list[int]:
        """Attempts that end together share one look through the machine's processes."""
        loop = asyncio.get_running_loop()
        if loop not in self._scans:
            self._scans[loop] = loop.create_future()
            loop.call_soon(lambda: self._scans.pop(loop).set_result(marks.scan(self.number)))
        return (await asyncio.shield(self._scans[loop])).get(mark, [])


family = Family()
