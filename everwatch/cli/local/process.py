"""Child processes that never outlive this one.

Nothing here is tied to an event loop, so one loop may start a child and another stop it.
"""

import asyncio
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from everwatch.cli.client.errors import Faults
from everwatch.cli.local import reaper

POLL = 0.02


@cache
def _reaper() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


def is_alive(process: psutil.Process) -> bool:
    """Whether it can still act. A zombie's other threads hold its files until they end too."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Child:
    """A program in a session of its own, so that Ctrl-C reaches only us and we order the stops."""

    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path | None, **options: Any
    ) -> None:
        self.name = name
        self.log = log
        orders = _reaper().stdin
        assert orders
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        if log is None:
            self._popen = subprocess.Popen(command, **options)
        else:
            log.touch(mode=0o600)
            with log.open("ab") as file:
                self._popen = subprocess.Popen(command, stdout=file, stderr=file, **options)
        self.pid = self._popen.pid
        orders.write(b"%d\n" % self.pid)
        self._process = psutil.Process(self.pid)

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    def family(self) -> list[psutil.Process]:
        """The process, then all of its descendants."""
        return reaper.family(self._process)

    def tail(self, lines: int = 15) -> str:
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log else ""
        return "\n".join(text.splitlines()[-lines:])

    def failure(self, what: str) -> Faults:
        where = f"; the end of {self.log}:" if self.log else ""
        said = [f"  {line.removeprefix('error: ')}" for line in self.tail().splitlines()]
        return Faults([f"{self.name} {what}{where}", *said])

    async def wait(self) -> int:
        while (code := self.returncode) is None:
            await asyncio.sleep(POLL)
        return code

    async def until(self, ready: Callable[[], Awaitable[object]], timeout: float = 120) -> None:
        """Wait for the program to be ready, and say why if it never is."""
        deadline = time.monotonic() + timeout
        while not await ready():
            if self.returncode is not None:
                raise self.failure(f"ended with status {self.returncode} before it was ready")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:g} s")
            await asyncio.sleep(0.05)

    async def kill(self) -> None:
        """SIGKILL, to the whole family. Returns once they are gone."""
        # Stopped first, so that it starts no process that the list would miss.
        self._popen.send_signal(signal.SIGSTOP)
        await self._finish(self.family())

    async def terminate(self, timeout: float = 30, by: signal.Signals = signal.SIGTERM) -> int:
        """Ask it to end, kill what is left after `timeout`, and return its exit status."""
        members = self.family()
        send(members, signal.SIGCONT)
        self._popen.send_signal(by)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), timeout)
        finally:
            await self._finish([*self.family(), *members])
        return await self.wait()

    async def _finish(self, members: list[psutil.Process]) -> None:
        send(members, signal.SIGKILL)
        await self.wait()
        while any(map(is_alive, members)):
            await asyncio.sleep(POLL)
