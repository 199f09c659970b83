"""The kind `command`."""

import asyncio
import errno
import os
import re
import signal
import subprocess
import termios
import tty
from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.units import Duration
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Returned
from everwatch.observer_service.api.kinds import Body
from everwatch.observer_service.builtin.access import Folders, Programs
from everwatch.observer_service.builtin.lines import LineParams, Lines, split
from everwatch.observer_service.ipc.kernel import Lifeline, exit_notice

# A program that sees a terminal is told that nobody sits at it.
_PLAIN = {"TERM": "dumb", "NO_COLOR": "1"} | dict.fromkeys(
    ("PAGER", "GIT_PAGER", "SYSTEMD_PAGER"), "cat"
)


class Params(LineParams):
    command: list[str] = Field(min_length=1, description="The program, then its arguments.")
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str] | None = Field(
        None, description="Added to its environment."
    )
    cwd: str | None = Field(None, description="The folder to run it in.")
    grace: Duration = Field(5.0, description="Between SIGTERM and SIGKILL.")
    terminal: bool = Field(
        True, description="Its output is a terminal, so that it does not hold lines back."
    )


class Exited(EverwatchError):
    """The program ended with a status other than 0."""


def among(programs: Programs, folders: Folders) -> Body:
    async def command(ctx: Context, params: Params) -> None:
        """Keep a program running. Its output is emitted line by line, and its errors are logged."""
        arguments = [str(programs.find(params.command[0])), *params.command[1:]]
        env, cwd = programs.environment(params.env or {}), params.cwd and Path(params.cwd)
        if cwd and not programs.unlimited:
            # Many programs load code or settings from where they stand.
            cwd = folders.check(cwd)
        env |= (_PLAIN if params.terminal else {}) | {"PYTHONUNBUFFERED": "1"} | (params.env or {})
        async with _running(arguments, env, cwd or None, params) as (child, out, err):
            relay = _Relay(ctx, params.topic_for("command", ctx.name), child, out, err)
            try:
                await relay.run()
            except asyncio.CancelledError:
                await relay.wind_down(params.grace)
                raise
        complaint = relay.complaint
        if (status := child.process.returncode) == 0:
            raise Returned("the program exited with 0")
        how = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        raise Exited(f"the program {how}{complaint and ': '}{complaint}")

    return command


class _Child:
    """A process in a group of its own, which the kernel kills if this runner dies."""

    def __init__(self, process: "subprocess.Popen[bytes]", lifeline: Lifeline) -> None:
        self.process, self._lifeline = process, lifeline
        lifeline.tie(process.pid)
        # Readable once it has ended, though its own children may keep its pipes open.
        self.handle = exit_notice(process.pid)

    def ended(self) -> bool:
        if self.process.poll() is not None:
            self._lifeline.cut()
        return self.process.returncode is not None

    def terminate(self) -> None:
        if not self.ended():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGTERM)

    async def kill(self) -> None:
        if not self.ended():
            self._lifeline.cut()
            await _readable(self.handle)
            self.process.wait()


class _Output:
    """One of the program's two streams, where LF, CR LF and CR alone each end a line."""

    def __init__(self, file: int, limit: int) -> None:
        os.set_blocking(file, False)
        self.file, self._limit = file, limit
        self.open = True
        self._rest, self._skipping, self._previous = b"", False, b"\n"

    def lines(self, *, ended: bool) -> list[Lines]:
        """Those that can be had without waiting. Once the process has ended, none will follow."""
        self._rest += self._plain(self._read(ended)) if self.open else b""
        found: list[Lines] = []
        while True:
            lines, used, self._skipping = split(
                self._rest, self._limit, skipping=self._skipping, last=not self.open
            )
            if not used:
                return found
            self._rest = self._rest[used:]
            found.append(lines)

    def _read(self, ended: bool) -> bytes:
        try:
            chunk = os.read(self.file, 2**16)
        except BlockingIOError:
            self.open = not ended
            return b""
        except OSError as error:
            # This is how a terminal says that its other end is closed.
            if error.errno != errno.EIO:
                raise
            chunk = b""
        self.open = bool(chunk)
        return chunk

    def _plain(self, chunk: bytes) -> bytes:
        """With LF for every line's end. A CR ends its line at once, whatever may follow."""
        if self._previous != b"\r" and b"\r" not in chunk:
            self._previous = chunk[-1:] or self._previous
            return chunk
        # A CR with nothing before it on the line, as progress bars begin, ends nothing.
        data = re.sub(rb"(?<=[\r\n])\r+", b"", self._previous + chunk)
        self._previous = data[-1:]
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")[1:]


@asynccontextmanager
async def _running(
    arguments: list[str], env: dict[str, str], cwd: Path | None, params: Params
) -> AsyncIterator[tuple[_Child, _Output, _Output]]:
    with ExitStack() as exits:
        lifeline = Lifeline()
        exits.callback(lifeline.cut)
        with ExitStack() as theirs:
            out, stdout = _channel(exits, theirs, terminal=params.terminal)
            err, stderr = _channel(exits, theirs, terminal=False)
            # Not asyncio's own, which yields to the loop before the process can be tied.
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        child = _Child(process, lifeline)
        exits.callback(os.close, child.handle)
        try:
            yield child, _Output(out, params.max_line), _Output(err, params.max_line)
        finally:
            await child.kill()


def _channel(ours: ExitStack, theirs: ExitStack, *, terminal: bool) -> tuple[int, int]:
    """The end to read and the end to write. Most programs buffer a pipe, and no terminal."""
    near, far = os.openpty() if terminal else os.pipe()
    ours.callback(os.close, near)
    theirs.callback(os.close, far)
    if terminal:
        tty.setraw(far)
        # Some programs cut their lines to the width, or repeat a header for each screen.
        termios.tcsetwinsize(far, (2**15 - 1, 2**15 - 1))
    return near, far


class _Relay:
    """Passes on all that the program writes. What it has read outlasts a cancellation."""

    def __init__(self, ctx: Context, topic: str, child: _Child, out: _Output, err: _Output) -> None:
        self._ctx, self._topic, self._child, self._out, self._err = ctx, topic, child, out, err
        self._events: deque[tuple[str, Any]] = deque()
        self._errors: deque[str] = deque()
        #: The last line on standard error.
        self.complaint = ""

    async def run(self) -> None:
        out, err = self._out, self._err
        while True:
            await self._flush()
            if not (out.open or err.open) and self._child.ended():
                return
            await _readable(self._child.handle, *(each.file for each in (out, err) if each.open))
            ended = self._child.ended()
            for lines in out.lines(ended=ended):
                self._events += lines.events(self._ctx, self._topic)
            for lines in err.lines(ended=ended):
                self._errors += lines.texts

    async def wind_down(self, grace: float) -> None:
        """Stop the program, and pass on its last words."""
        self._child.terminate()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await self.run()
        await self._child.kill()
        # Only a broker that is away, or a process that has left the group, makes this last.
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self.run()

    async def _flush(self) -> None:
        while self._events:
            await self._ctx.emit(*self._events[0])
            self._events.popleft()
        while self._errors:
            text = self._errors.popleft()
            self.complaint = text.strip() or self.complaint
            self._ctx.log.info("%s", text)
            # Logging is slow, and a flood of it must not hold the loop.
            await asyncio.sleep(0)


async def _readable(*files: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    for file in files:
        loop.add_reader(file, ready.set)
    try:
        await ready.wait()
    finally:
        for file in files:
            loop.remove_reader(file)
