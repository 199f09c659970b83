"""The supervisor's handle on one runner process."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, get_args

import msgspec
import psutil

from everwatch.common.settings import ServiceSettings
from everwatch.common.util.units import format_duration
from everwatch.observer_service.ipc import marks
from everwatch.observer_service.ipc.kernel import ENDS, SAMPLE, Lifeline, exit_notice
from everwatch.observer_service.ipc.pipe import Pipe
from everwatch.observer_service.ipc.wire import (
    Begin,
    Deal,
    Forked,
    Hello,
    Ping,
    Pulse,
    Up,
    deadline_format,
)
from everwatch.observer_service.supervisor.runners import blame
from everwatch.observer_service.supervisor.runners.blame import Cause
from everwatch.observer_service.supervisor.runners.forks import Fork, Forks
from everwatch.observer_service.supervisor.runners.launch import launch

EXIT_GRACE = 2.0

# hung: importing takes too long. broken: its code did not load. retired: no longer needed.
Phase = Literal["booting", "hung", "up", "broken", "retired"]


def advance(phase: Phase, to: Phase) -> Phase:
    """A runner may skip phases but never goes back, however late the news comes."""
    return max(phase, to, key=get_args(Phase).index)


class Handle:
    """It can be given copies from the moment it is made. They are kept here until it is up."""

    def __init__(
        self,
        settings: ServiceSettings,
        received: Callable[["Handle", Up], None],
        *,
        solo: bool,
        forks: Forks | None = None,
    ) -> None:
        self._settings, self._forward = settings, received
        self._loop = asyncio.get_running_loop()
        self._pipe = Pipe(Up, self._received, self._pipe_closed)
        self.send, self.buffered = self._pipe.send, self._pipe.buffered
        self.solo = solo
        self._mark = marks.new_family()
        self.observers: set[int] = set()
        # Of those that belong to a group or a pair: which, and how many of each there are.
        self._family_of: dict[int, int] = {}
        self.kin: Counter[int | None] = Counter()
        self.suspect_until = self.started_at = 0.0
        self.kills = 0
        self.phase: Phase = "booting"
        # Each with the time when it was given.
        self.unsent: dict[int, tuple[Begin, float]] = {}
        self.hello: asyncio.Future[Hello | None] = self._loop.create_future()
        self.cause: Cause | None = None
        self.stats: psutil.Process | None = None
        # For a plain function: where the runner comes from, and the process of its last attempt.
        self.forks = forks
        self.attempt: psutil.Process | None = None
        self._child: subprocess.Popen[bytes] | Fork | None = None
        self._status: int | None = None
        self._side: socket.socket | None = None
        self._deadline = 0.0
        self._pinged = False
        self._samples: list[tuple[int | None, str] | None] = []

    @property
    def over(self) -> bool:
        return self.phase == "retired" or self.cause is not None

    def measure(self) -> tuple[float, int]:
        """Its processor use and its size. A fork's size includes what it shares with the runner."""
        if self.attempt and not self.attempt.is_running():
            self.attempt = None
        cpu, size = 0.0, 0
        for process in filter(None, (self.stats, self.attempt)):
            with suppress(psutil.Error):
                cpu, size = cpu + process.cpu_percent(), max(size, process.memory_info().rss)
        return cpu, size

    def begin(self, begin: Begin) -> None:
        self.observers.add(begin.id)
        if begin.family is not None:
            self._family_of[begin.id] = begin.family
            self.kin[begin.family] += 1
        if self.phase == "up":
            self.send(begin)
        else:
            self.unsent[begin.id] = (begin, time.monotonic())

    def deal(self, deal: Deal) -> None:
        if deal.id in self.unsent:
            begin, _ = self.unsent[deal.id]
            begin.items, begin.partner = deal.items, deal.partner
        else:
            self.send(deal)

    def vacate(self, observer: int) -> None:
        self.observers.discard(observer)
        if (family := self._family_of.pop(observer, None)) is not None:
            self.kin[family] -= 1
            if not self.kin[family]:
                del self.kin[family]

    def recall(self, observer: int) -> bool:
        """Take back a copy that has not been sent, and so has nothing to end."""
        return self.unsent.pop(observer, None) is not None

    def admit(self) -> None:
        """Its code has loaded."""
        self.phase = advance(self.phase, "up")
        for begin, since in self.unsent.values():
            begin.wait = max(0.0, begin.wait - (time.monotonic() - since))
            self.send(begin)
        self.unsent = {}

    def reject(self, problem: str) -> None:
        self.phase = advance(self.phase, "broken")
        self.kill(Cause(problem))

    async def run(self, booting: asyncio.Semaphore) -> Cause:
        """Start it, and return once it and the processes that it started are gone."""
        lifeline, exited = Lifeline(), asyncio.Event()
        self._side, far_side = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._side.setblocking(False)
        pidfd = None
        try:
            # Many interpreters starting at once would starve the supervisor.
            async with booting:
                if self.over:
                    return self.cause or Cause("was not needed")
                near, far = socket.socketpair()
                with far, far_side, lifeline.far:
                    child = await self._spawn([far, far_side, lifeline.far])
                    if child is None:
                        near.close()
                        return self.cause or Cause("was not needed")
                    self._child, self.stats = child, psutil.Process(child.pid)
                    lifeline.tie(child.pid)
                if self.cause:
                    self.kill()
                pidfd = exit_notice(child.pid)
                self._loop.add_reader(pidfd, self._exited, pidfd, exited)
                self.extend(self._deadline)
                await self._loop.connect_accepted_socket(lambda: self._pipe, near)
                await self._await_hello(self._side)
            await exited.wait()
            # Also those that have left its group must be gone before its observers start again.
            await asyncio.to_thread(marks.sweep, self._mark)
            self._collect_sample()
            return self.cause or blame.death(await self._reap(), self._samples)
        finally:
            await self._reap()
            if pidfd is not None:
                self._loop.remove_reader(pidfd)
                os.close(pidfd)
            for end in (self._pipe, self._side, far_side):
                end.close()
            lifeline.cut()

    async def _await_hello(self, side: socket.socket) -> None:
        self.started_at, limit = time.monotonic(), self._settings.import_timeout
        await asyncio.wait([self.hello], timeout=limit)
        if self.hello.done() or self._child is None:
            return
        self.phase = advance(self.phase, "hung")
        problem = f"importing took more than {format_duration(limit)}"
        os.kill(self._child.pid, SAMPLE)
        with suppress(OSError, msgspec.DecodeError):
            async with asyncio.timeout(self._settings.tick):
                _, stack = msgspec.msgpack.decode(await self._loop.sock_recv(side, 65536))
            for file, line in re.findall(r'File "(.*)", line (\d+), in <module>', stack)[-1:]:
                problem += f" ({file}, line {line})"
        if not self.hello.done():
            self.hello.set_result(Hello([], f"{problem}; fix that, or raise `import_timeout`"))

    async def _spawn(self, ends: list[socket.socket]) -> subprocess.Popen[bytes] | Fork | None:
        descriptors = [end.fileno() for end in ends]
        if self.forks and (fork := await self.forks.fork(descriptors, self._mark)):
            return fork
        if self.over:
            return None
        return launch(self._settings, dict(zip(ENDS, descriptors, strict=True)), self._mark)

    def _exited(self, pidfd: int, exited: asyncio.Event) -> None:
        self._loop.remove_reader(pidfd)
        exited.set()
        self._greet(None)

    def _greet(self, hello: Hello | None) -> None:
        if not self.hello.done() and self.phase != "hung":
            self.hello.set_result(hello)

    async def _reap(self) -> int:
        self.kill()
        if self._status is None and (child := self._child):
            # From here on, its id may be another's.
            self._status = 0
            self._status = await child.reap() if isinstance(child, Fork) else child.wait()
        return self._status or 0

    def kill(self, cause: Cause | None = None) -> None:
        """Without grace. The group cannot be another's: its leader is not yet reaped."""
        self.cause = self.cause or cause
        if self._child is not None and self._status is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def retire(self) -> None:
        """Let an empty runner close its shared resources and exit."""
        self.phase = advance(self.phase, "retired")
        self._pipe.close()
        self._loop.call_later(EXIT_GRACE, self.kill)

    def extend(self, deadline: float) -> None:
        self._deadline = deadline
        if self._side is not None and self._child is not None:
            with suppress(OSError):
                self._side.send(deadline_format.pack(deadline))

    def check(self, *, outage: bool) -> None:
        """Once a tick: ping it, or if the last ping is unanswered, ask whose code holds it."""
        if self._child is None or self.phase != "up" or self.cause or self._status is not None:
            return
        if not self._pinged:
            self._pinged = True
            self.send(Ping(outage))
            return
        self._collect_sample()
        limit = max(2, round(self._settings.block_timeout / self._settings.tick))
        if cause := blame.blocker(self._samples, limit):
            self.kill(cause)
        else:
            self._samples = [*self._samples[-3 * limit :], None]
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, SAMPLE)

    def _collect_sample(self) -> None:
        with suppress(OSError):
            while self._side and (answer := self._side.recv(65536)):
                if self._samples:
                    owner, stack = msgspec.msgpack.decode(answer)
                    self._samples[-1] = (owner, stack)

    def _received(self, message: Up) -> None:
        if type(message) is Hello:
            self._greet(message)
            return
        if type(message) is Forked:
            with suppress(psutil.Error):
                self.attempt = psutil.Process(message.pid)
            return
        if type(message) is Pulse:
            self._pinged = False
            self._samples = []
        self._forward(self, message)

    def _pipe_closed(self) -> None:
        # Most often it is exiting, and its own status says more than our SIGKILL would.
        self._loop.call_later(EXIT_GRACE, self.kill)
