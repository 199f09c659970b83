"""The supervisor's side of the fork server, from which plain functions get their runners."""

import asyncio
import json
import logging
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from everwatch.common.settings import ServiceSettings
from everwatch.observer_service.ipc import marks
from everwatch.observer_service.ipc.kernel import Lifeline
from everwatch.observer_service.supervisor.runners.launch import launch

log = logging.getLogger("everwatch")


class _Server:
    """One process. It runs no observer, so it needs a lifeline but no deadline."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._lifeline, self._mark = settings, Lifeline(), marks.new_family()
        self._control, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with far, self._lifeline.far:
            ends = {"control": far.fileno(), "lifeline": self._lifeline.far.fileno()}
            self._process: subprocess.Popen[bytes] = launch(settings, ends, self._mark)
            self._lifeline.tie(self._process.pid)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def ask(self, order: dict[str, int] | None, descriptors: Sequence[int] = ()) -> Any:
        """Any failure ends it, since a late answer would be taken for the next one."""
        try:
            if order:
                socket.send_fds(self._control, [json.dumps(order).encode()], descriptors)
            async with asyncio.timeout(self._settings.import_timeout):
                return json.loads(await asyncio.get_running_loop().sock_recv(self._control, 8192))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._lifeline.cut()
        self._control.close()


class Fork:
    """A runner that is the fork server's child."""

    def __init__(self, pid: int, server: _Server, turn: asyncio.Lock) -> None:
        self.pid, self._server, self._turn = pid, server, turn

    async def reap(self) -> int:
        """The status of one that has exited. It is lost if the server has died first."""
        if self._server.alive:
            async with self._turn:
                with suppress(OSError, ValueError):
                    return int(await self._server.ask({"reap": self.pid}))
        return -signal.SIGKILL


class Forks:
    """Starts the server at first need, and again after its death, which its forks outlive."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._turn = asyncio.Lock()
        self._server: _Server | None = None
        self._usable = True

    async def fork(self, descriptors: Sequence[int], family: int) -> Fork | None:
        """None if the runner must be started afresh, which also tells what is wrong."""
        async with self._turn:
            with suppress(OSError, ValueError):
                if server := await self._ready():
                    pid = await server.ask({"family": family}, descriptors)
                    return Fork(pid, server, self._turn)
        return None

    async def _ready(self) -> _Server | None:
        if self._usable and not (self._server and self._server.alive):
            self.discard()
            self._server = _Server(self._settings)
            if obstacle := await self._server.ask(None):
                log.warning("each plain function repeats the imports, since they %s", obstacle)
                self.close()
        return self._server

    def discard(self) -> None:
        """Have the next fork come from new imports."""
        if self._server:
            self._server.close()
        self._server = None

    def close(self) -> None:
        self._usable = False
        self.discard()
