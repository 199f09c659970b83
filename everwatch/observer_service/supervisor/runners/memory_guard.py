"""Kills the runner that fills a container, before the kernel kills every process in it.

A resource limit cannot do this: it counts addresses that threads and libraries reserve and never
use, misses shared memory, and binds each process alone. So a thread watches the container's real
use, the more often the less room is left.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from everwatch.observer_service.supervisor.resources import Container
from everwatch.observer_service.supervisor.runners.blame import Cause
from everwatch.observer_service.supervisor.runners.handle import Handle

# Bytes a second: more than a few cores can take from the kernel.
FASTEST = 8 * 2**30
SOONEST, LATEST = 0.005, 1.0
# What is kept free, to cover the time between two looks.
RESERVE, MOST_RESERVE = 0.15, 2**30


class MemoryGuard:
    def __init__(
        self, containers: list[Container], runners: Callable[[], Iterable[Handle]]
    ) -> None:
        self._containers, self._runners = containers, runners
        self._closed = threading.Event()

    def start(self) -> None:
        if self._containers:
            # Not a task: the loop may be busy for longer than a spike takes.
            threading.Thread(target=self._watch, name="memory guard", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                pause = min(map(self._look, self._containers))
            except OSError:
                # Such as no descriptor to spare just now.
                pause = LATEST

    def _look(self, container: Container) -> float:
        """Returns how long the next look can wait."""
        reserve = min(container.limit * RESERVE, MOST_RESERVE)
        room = container.limit - reserve - container.held()
        if room > 0:
            return min(max(room / FASTEST, SOONEST), LATEST)
        return SOONEST if self._relieve(container.limit) else LATEST

    def _relieve(self, limit: int) -> bool:
        runners = {runner: runner.stats for runner in self._runners() if runner.stats}
        # Finding their children takes long enough for a spike to use up the reserve.
        _signal(runners.values(), signal.SIGSTOP)
        try:
            sizes = {runner: _size(process) for runner, process in runners.items()}
            # If others fill a group that we share with them, no observer is to blame.
            if not sizes or sum(sizes.values()) + psutil.Process().memory_info().rss < limit / 2:
                return False
            largest = max(sizes, key=sizes.__getitem__)
            what = f"filled its container's memory limit of {limit // 2**20} MiB"
            family = _family(runners[largest])
            largest.kill(Cause(what, certain=True))
            _kill(family)
            return True
        finally:
            _signal(runners.values(), signal.SIGCONT)


def _signal(leaders: Iterable[psutil.Process], number: int) -> None:
    for leader in leaders:
        with suppress(OSError):
            if leader.is_running():
                os.killpg(leader.pid, number)


def _family(leader: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [leader, *leader.children(recursive=True)]
    return []


def _size(leader: psutil.Process) -> int:
    size = 0
    for process in _family(leader):
        with suppress(psutil.Error):
            size += process.memory_info().rss
    return size


def _kill(family: list[psutil.Process]) -> None:
    """Returns once their memory is free, or the next look would take an innocent too."""
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5 * LATEST
    for process in family:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(SOONEST)
