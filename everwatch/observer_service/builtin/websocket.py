"""The kind `websocket`."""

import asyncio
import base64
import functools
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import Field
from yarl import URL

from everwatch.common.model import numbers
from everwatch.common.model.events import MAX_VALUE_BYTES
from everwatch.common.util.http_limits import MAX_HEADER_BYTES, MAX_HEADERS
from everwatch.common.util.units import Duration, format_duration
from everwatch.observer_service.api.context import Context, Json
from everwatch.observer_service.api.errors import Returned
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.params import Emitting, Headers, HttpUrl, SocketUrl

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection, connect

Message = str | dict[str, Any]


class Params(Emitting):
    url: SocketUrl = Field(description="A ws:// or wss:// URL.")
    headers: Headers | None = Field(None, description="Sent with the handshake.")
    subscribe: Message | list[Message] | None = Field(
        None, description="Sent on each connection: text, an object as JSON, or a list of those."
    )
    ping_every: Duration = Field(
        20.0, description="Between pings, and the wait for an answer. 0 sends none."
    )
    ping_message: Message | None = Field(None, description="Sent along with each ping.")
    max_size: int = Field(2**20, ge=1, le=MAX_VALUE_BYTES, description="Of a message, in bytes.")
    compression: bool = Field(False, description="Offer deflate, which costs memory.")
    proxy: HttpUrl | None = Field(None, description="An HTTP proxy to connect through.")


async def websocket(ctx: Context, params: Params) -> None:
    """Stay connected to a WebSocket, and emit each message."""
    topic = params.topic_for("websocket", ctx.name)
    socket = await _connect(ctx, params)
    pinger = _Pinger(socket, params)
    try:
        await _subscribe(socket, params.subscribe)
        async for message in socket:
            pinger.held = True
            await ctx.emit(topic, _data(ctx, message))
            pinger.held = pinger.unanswered = False
            del message
    except Exception:
        if pinger.gave_up:
            wait = format_duration(params.ping_every)
            raise TimeoutError(f"no answer to a ping within {wait}") from None
        raise
    finally:
        pinger.stop()
        await socket.close()
    raise Returned(f"the server closed the connection ({socket.close_code})")


async def _connect(ctx: Context, params: Params) -> "ClientConnection":
    from websockets.exceptions import InvalidStatus

    url, headers = web.target(ctx, params.url, params.headers or {})
    try:
        socket = await _connector()(
            str(url),
            additional_headers=headers,
            user_agent_header=web.USER_AGENT,
            ssl=web.tls() if url.scheme == "wss" else None,
            proxy=params.proxy,
            compression="deflate" if params.compression else None,
            max_size=params.max_size,
            ping_interval=None,
            close_timeout=1,
        )
    except InvalidStatus as error:
        told = {name.lower(): value for name, value in error.response.headers.raw_items()}
        known = refusals.has_credentials(ctx, url, headers)
        raise await refusals.refused(ctx, error.response.status_code, told, known) from None
    await refusals.admitted(ctx)
    return socket


def load() -> None:
    """Do now what would delay the first connection."""
    _connector()
    web.tls()


@functools.cache
def _connector() -> "type[connect]":
    from websockets import http11
    from websockets.asyncio.client import connect
    from websockets.exceptions import InvalidStatus

    # The library has these limits only for the whole process.
    http11.MAX_LINE_LENGTH = max(http11.MAX_LINE_LENGTH, MAX_HEADER_BYTES)
    http11.MAX_NUM_HEADERS = max(http11.MAX_NUM_HEADERS, MAX_HEADERS)

    class Careful(connect):
        redirected: tuple[web.Cookies, dict[str, str]] | None = None

        def process_redirect(self, exc: Exception) -> Exception | str:
            cookies, headers = self.redirected or (
                web.Cookies(),
                dict(self.additional_headers or {}),
            )
            before, result = URL(self.uri), super().process_redirect(exc)
            if isinstance(result, str) and isinstance(exc, InvalidStatus):
                # The library drops only the headers that it knows to be credentials.
                headers = headers if web.trusts(before, URL(result)) else {}
                cookies.keep(before, exc.response.headers.get_all("Set-Cookie"))
                self.additional_headers = cookies.added(URL(result), headers)
                self.redirected = cookies, headers
            return result

    return Careful


async def _subscribe(socket: "ClientConnection", given: Message | list[Message] | None) -> None:
    for message in [] if given is None else given if isinstance(given, list) else [given]:
        await socket.send(_text(message))


def _text(message: Message) -> str:
    return message if isinstance(message, str) else numbers.dump(message)


def _data(ctx: Context, message: str | bytes) -> Any:
    """JSON goes out as it came, with every digit of its numbers."""
    try:
        text = ctx.mask(message if isinstance(message, str) else message.decode())
    except UnicodeDecodeError as binary:
        return {"base64": base64.b64encode(binary.object).decode()}
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
    # In valid JSON, a line break can only be space between values.
    return Json(text.replace("\n", " ").replace("\r", " ").encode())


class _Pinger:
    """A timer, where the library keeps a task. While we are not reading, it expects no answer."""

    __slots__ = ("_params", "_socket", "_timer", "gave_up", "held", "unanswered")

    def __init__(self, socket: "ClientConnection", params: Params) -> None:
        self._socket, self._params = socket, params
        self.held = self.unanswered = self.gave_up = False
        self._timer = socket.loop.call_later(params.ping_every, self._tick)
        if not params.ping_every:
            self.stop()

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        if self.unanswered and not self.held:
            self.gave_up = True
            self._socket.transport.abort()
            return
        self.unanswered = True
        self._timer = self._socket.loop.call_later(self._params.ping_every, self._tick)
        # The copy keeps hold of its tasks.
        asyncio.create_task(self._ping())  # noqa: RUF006

    async def _ping(self) -> None:
        from websockets.exceptions import ConnectionClosed

        with suppress(ConnectionClosed):
            if self._params.ping_message is not None:
                await self._socket.send(_text(self._params.ping_message))
            pong = asyncio.ensure_future(await self._socket.ping())
            # A server that sends data but no pongs must not collect a waiting task for each.
            await asyncio.wait([pong], timeout=self._params.ping_every)
            self.unanswered &= not pong.done()
