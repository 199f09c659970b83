"""One page's requests: redirects, their cookies, validators and the size limit."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.http_params import Params

if TYPE_CHECKING:
    from aiohttp import ClientResponse

# Validators can be wrong, so they are left out of one request in so many, and once in so long.
FULL_EVERY, FULL_AFTER = 10, 900.0
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Reply(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    body: bytes
    redirected: bool
    # Whether a redirect on the way set a cookie.
    cookies: bool
    # Whether the observer's own headers reached the server that answered.
    trusted: bool


class Fetcher:
    __slots__ = ("_conditions", "_ctx", "_full_at", "_headers", "_left", "_params", "_url")

    def __init__(self, ctx: Context, params: Params) -> None:
        self._ctx, self._params = ctx, params
        self._url, self._headers = web.target(ctx, params.url, params.headers or {})
        # None once the server's validators have proved worthless.
        self._conditions: dict[str, str] | None = {}
        self._left, self._full_at = 0, 0.0

    async def fetch(self) -> Reply:
        import aiohttp

        self._left -= 1
        fresh = self._left > 0 and time.monotonic() < self._full_at + FULL_AFTER
        try:
            async with asyncio.timeout(self._params.timeout):
                reply = await self._follow((fresh and self._conditions) or {})
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise web.HttpError(web.explain(error)) from error
        if reply.status < 400:
            await refusals.admitted(self._ctx)
        return reply

    def stored(self, reply: Reply, changed: bool) -> None:
        """This reply's content is the baseline now, so later requests may be conditional."""
        told = {ask: reply.headers.get(name, "") for name, ask in _VALIDATORS.items()}
        # Behind a redirect, the next request may well end at another page.
        conditions = (
            {} if reply.redirected else {k: v for k, v in told.items() if v and v.isascii()}
        )
        if self._conditions is not None:
            wrong = changed and conditions and conditions == self._conditions
            self._conditions = None if wrong else conditions
        self._left, self._full_at = FULL_EVERY, time.monotonic()

    async def refusal(self, reply: Reply) -> EverwatchError:
        known = reply.trusted and refusals.has_credentials(self._ctx, self._url, self._headers)
        return await refusals.refused(self._ctx, reply.status, reply.headers, known)

    async def _follow(self, conditions: Mapping[str, str]) -> Reply:
        """Redirects by hand: aiohttp would take a header such as X-Key to any other host."""
        session, url, cookies = await self._ctx.shared(web.pool), self._url, web.Cookies()
        headers: Mapping[str, str] = {**self._headers, **conditions}
        trusted = True
        for hop in range(web.MAX_REDIRECTS + 1):
            async with session.get(
                url, headers=headers, proxy=self._params.proxy, allow_redirects=False
            ) as response:
                location = response.headers.get("Location")
                if response.status not in web.REDIRECTS or location is None:
                    body = await self._read(response)
                    return Reply(
                        response.status, response.headers, body, hop > 0, bool(cookies), trusted
                    )
            cookies.keep(url, response.headers.getall("Set-Cookie", ()))
            before, url = url, url.join(web.parse(location))
            trusted = trusted and web.trusts(before, url)
            headers = cookies.added(url, self._headers if trusted else {})
        raise web.HttpError(f"more than {web.MAX_REDIRECTS} redirects")

    async def _read(self, response: "ClientResponse") -> bytes:
        body, limit = bytearray(), self._params.max_size
        if self._params.watch == "content" and response.ok:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > limit:
                    raise web.HttpError(f"the body is larger than max_size ({limit} bytes)")
        return bytes(body)
