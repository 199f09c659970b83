"""aiohttp's WebSocket client, with what it lacks. Importing this imports aiohttp."""

import asyncio
import base64
from typing import Any

import aiohttp
from aiohttp import ClientRequest, ClientResponse, WSMsgType
from aiohttp.client_proto import ResponseHandler

from everwatch.observer_service.builtin import web

_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)


class NotUpgraded(Exception):
    """The server's answer to the handshake was an ordinary response."""

    def __init__(self, response: ClientResponse) -> None:
        self.status, self.headers = response.status, response.headers


class Socket(aiohttp.ClientWebSocketResponse):
    def forget_handshake(self) -> None:
        """The response and its parser are a quarter of a quiet socket's memory."""
        assert self._conn is not None and self._conn.protocol is not None
        self._conn.protocol._parser = self._response._connection = None
        # All that is asked of the response from here on is to close the connection.
        self._response = self._conn  # type: ignore[assignment]

    async def receive_all(self) -> tuple[WSMsgType, Any]:
        """A list of the data messages that have arrived, or else one message of another type."""
        first = await self.receive()
        sort = first.type
        if sort not in _DATA:
            return sort, first
        # Only the queue can tell that the next would have to be waited for.
        payloads, waiting, read = [first.data], self._reader._buffer, self._reader.read
        while waiting and waiting[0][0][0] is sort:
            payloads.append((await read())[1])
        return sort, payloads

    def abort(self) -> None:
        assert self._conn is not None
        if self._conn.transport is not None:
            self._conn.transport.abort()
        self._conn.close()


class _Connector(aiohttp.TCPConnector):
    """Tunnels ws:// as well as wss://. A proxy that is sent the handshake itself drops Upgrade."""

    async def _create_connection(self, req: ClientRequest, *rest: Any) -> ResponseHandler:
        proxy = req.proxy
        if proxy is None or req.is_ssl():
            return await super()._create_connection(req, *rest)
        target = f"{req.url.host_subcomponent}:{req.url.port}"
        head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if proxy.user is not None or proxy.password is not None:
            token = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode())
            head += f"Proxy-Authorization: Basic {token.decode()}\r\n"
        tls = web.tls() if proxy.scheme == "https" else None
        transport, protocol = await asyncio.get_running_loop().create_connection(
            self._factory, proxy.raw_host or "", proxy.port or 0, ssl=tls
        )
        try:
            protocol.set_response_params(skip_payload=True)
            transport.write(f"{head}\r\n".encode())
            reply, _ = await protocol.read()
            if reply.code != 200:
                raise web.HttpError(f"the proxy answered {reply.code}")
        except BaseException:
            transport.abort()
            raise
        req.proxy = None
        return protocol


async def _one_request(request: ClientRequest, send: aiohttp.ClientHandlerType) -> ClientResponse:
    """aiohttp would take headers along any redirect, and try again without asking the budget."""
    try:
        response = await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise web.HttpError("the server hung up during the handshake") from None
    if response.status != 101:
        response.close()
        raise NotUpgraded(response)
    return response


def session() -> aiohttp.ClientSession:
    """For `ctx.shared`."""
    return web.session(_Connector, ws_response_class=Socket, middlewares=[_one_request])
