"""An open socket: what arrives on it, the pace of what is sent, and pings."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.units import format_duration
from everwatch.observer_service.api.errors import Returned
from everwatch.observer_service.builtin.websocket.params import Params
from everwatch.observer_service.builtin.websocket.patterns import text_of

if TYPE_CHECKING:
    from everwatch.observer_service.builtin.websocket.client import Socket

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10
# Feeds count pings and pongs against their limits too, but would not wait long for a pong.
LONGEST_GAP = 0.25
CLOSE_TIMEOUT = 1.0
_NORMAL_CLOSES = (0, 1000, 1001)
_TOO_BIG = 1009


class TooBig(EverwatchError):
    """A message is over its limit."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"message too big: the limit is {limit} bytes")


class Connection:
    """Between pings it costs one timer, and no task."""

    __slots__ = (
        "_error",
        "_free_at",
        "_params",
        "_replies",
        "_socket",
        "_timer",
        "_turn",
        "_unanswered",
        "held",
        "pongs_due",
    )

    def __init__(self, socket: "Socket", params: Params) -> None:
        self._socket, self._params = socket, params
        self._turn, self._free_at = asyncio.Lock(), 0.0
        self._replies: dict[int, Any] = {}
        self._error: Exception | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._unanswered = False
        # While we are not reading, no answer to a ping is expected.
        self.held = False
        # How many of our ping messages the feed has yet to answer.
        self.pongs_due = 0
        self._plan_ping()

    async def read(self) -> tuple[list[bytes], bool]:
        """The messages that have arrived, at least one, and whether they are binary."""
        if self.held:
            self.held = self._unanswered = False
        while True:
            sort, received = await self._socket.receive_all()
            self._unanswered = False
            if sort in (TEXT, BINARY):
                return received, sort == BINARY
            if sort == PING:
                self.reply(received.data, PONG)
            elif sort != PONG:
                raise self._error or self._ending(sort, received.data, received.extra)

    async def send(self, message: Any, opcode: int = TEXT) -> None:
        """Frames leave in the order of asking, evenly spaced: a burst would trip a limit."""
        async with self._turn:
            await self._pause()
            await self._write(message, opcode)

    def reply(self, message: Any, opcode: int = TEXT) -> None:
        """Answer a ping. Of those that come faster than we may send, the latest counts."""
        if opcode not in self._replies:
            # The copy keeps hold of its tasks.
            asyncio.create_task(self._reply(opcode))  # noqa: RUF006
        self._replies[opcode] = message

    def fail(self, error: Exception) -> None:
        """End the connection. `read` raises the error after the messages that have arrived."""
        self._error = error
        self._socket.abort()

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._socket.close()
        self._socket.abort()

    def _ending(self, sort: int, cause: Any, words: str | None) -> Exception:
        if sort == CLOSE:
            why = f"{cause or 1005}: {words}" if words else cause or 1005
            ending = Returned if cause in _NORMAL_CLOSES else ConnectionError
            return ending(f"the server closed the connection ({why})")
        if getattr(cause, "code", None) == _TOO_BIG:
            return TooBig(self._params.max_size)
        return ConnectionError("the connection was lost" + (f": {cause}" if cause else ""))

    async def _pause(self) -> None:
        if (wait := self._free_at - asyncio.get_running_loop().time()) > 0:
            await asyncio.sleep(wait)

    async def _write(self, message: Any, opcode: int) -> None:
        payload = text_of(message).encode() if opcode == TEXT else message
        # `read` tells why a connection has ended.
        with suppress(ConnectionError):
            await self._socket.send_frame(payload, opcode)  # type: ignore[arg-type]
        gap = min(self._params.frame_every, LONGEST_GAP)
        self._free_at = asyncio.get_running_loop().time() + gap

    async def _reply(self, opcode: int) -> None:
        async with self._turn:
            await self._pause()
            await self._write(self._replies.pop(opcode), opcode)

    def _plan_ping(self) -> None:
        if self._params.ping_every and not self._socket.closed:
            self._timer = asyncio.get_running_loop().call_later(self._params.ping_every, self._tick)

    def _tick(self) -> None:
        if self._unanswered and not self.held:
            wait = format_duration(self._params.ping_every)
            self.fail(TimeoutError(f"no answer to a ping within {wait}"))
        else:
            asyncio.create_task(self._ping())  # noqa: RUF006

    async def _ping(self) -> None:
        self._unanswered = True
        if self._params.ping_message is not None:
            self.pongs_due += 1
            await self.send(self._params.ping_message)
        await self.send(b"", PING)
        self._plan_ping()
