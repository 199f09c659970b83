"""Opening a socket: credentials, redirects and refusals."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from yarl import URL

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.websocket.params import Params

if TYPE_CHECKING:
    from everwatch.observer_service.builtin.websocket.client import Socket

_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}


async def connect(ctx: Context, params: Params) -> "Socket":
    from everwatch.observer_service.builtin.websocket.client import NotUpgraded

    url, given = web.target(ctx, params.url, params.headers or {})
    cookies = web.Cookies()
    for _ in range(web.MAX_REDIRECTS + 1):
        try:
            return await _upgrade(ctx, params, url, cookies.added(url, given))
        except NotUpgraded as reply:
            status, told = reply.status, reply.headers
        if status not in web.REDIRECTS or "Location" not in told:
            known = refusals.has_credentials(ctx, url, given)
            raise await refusals.refused(ctx, status, told, known)
        cookies.keep(url, told.getall("Set-Cookie", ()))
        before, url = url, redirected(url, told["Location"])
        given = given if web.trusts(before, url) else {}
    raise web.HttpError(f"more than {web.MAX_REDIRECTS} redirects")


def redirected(url: URL, location: str) -> URL:
    """A web server in front of a feed names http:// or https://."""
    target = url.join(web.parse(location))
    scheme = _SCHEMES.get(target.scheme)
    if scheme not in ("wss", url.scheme):
        raise web.HttpError(f"a redirect from {url.scheme}:// to {target.scheme}:// is refused")
    return target.with_scheme(scheme)


async def _upgrade(ctx: Context, params: Params, url: URL, headers: Mapping[str, str]) -> "Socket":
    import aiohttp

    from everwatch.observer_service.builtin.websocket import client

    session = await ctx.shared(client.session)
    try:
        async with asyncio.timeout(params.timeout):
            socket = await session.ws_connect(
                url,
                headers=headers,
                protocols=params.subprotocols or (),
                proxy=params.proxy,
                ssl=web.tls(),
                compress=15 if params.compression else 0,
                # aiohttp refuses a message of exactly its limit.
                max_msg_size=params.max_size + 1,
                decode_text=False,
                autoping=False,
                autoclose=False,
            )
    except TimeoutError:
        raise TimeoutError(f"no answer to the handshake within {params.timeout:g}s") from None
    # These would quote a whole URL.
    except aiohttp.ClientHttpProxyError as error:
        raise web.HttpError(f"the proxy answered {error.status}") from None
    except aiohttp.ClientResponseError as error:
        raise web.HttpError(f"the handshake failed: {error.message}") from None
    assert isinstance(socket, client.Socket)
    socket.forget_handshake()
    return socket
