"""The kind `http`."""

import asyncio
import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from everwatch.common.masking import mask, mask_urls
from everwatch.common.units import Duration
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.params import Emitting, Headers, HttpUrl
from everwatch.observer_service.context import Context
from everwatch.observer_service.errors import Fatal, RetryAfter

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_REDIRECTS = 10
# Characters of a body that an event carries. Even escaped, they fit the limit on its data.
EXCERPT = 2**19
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Params(Emitting):
    url: HttpUrl = Field(description="An http:// or https:// URL.")
    watch: Literal["content", "status"] = Field(
        "content", description="Send an event when the body changes, or when it goes down or up."
    )
    every: Duration = Field(60.0, gt=0, description="Between two requests.")
    jitter: float = Field(0.1, ge=0, le=1, description="The part by which `every` varies.")
    headers: Headers | None = Field(None, description="Sent with each request.")
    timeout: Duration = Field(30.0, gt=0, description="For a whole request.")
    max_size: int = Field(
        10 * 2**20, ge=1, le=2**26, description="Of a body once decompressed, in bytes."
    )
    proxy: HttpUrl | None = Field(None, description="An HTTP proxy to connect through.")


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    charset: str | None


async def http(ctx: Context, params: Params) -> None:
    """Poll a URL, and send an event when its content changes, or when it goes down or up."""
    page = _Page(ctx, params)
    poll = page.poll_content if params.watch == "content" else page.poll_status
    while True:
        await poll()
        ctx.beat()
        await asyncio.sleep(params.every * (1 + params.jitter * random.uniform(-1, 1)))
        if ctx.budget:
            await ctx.acquire(ctx.budget)


class _Page:
    __slots__ = ("_ctx", "_headers", "_params", "_shown", "_url")

    def __init__(self, ctx: Context, params: Params) -> None:
        self._ctx, self._params = ctx, params
        self._url, self._headers = web.target(ctx, params.url, params.headers or {})
        self._shown: str = mask_urls(ctx.mask(params.url, shortest=1))

    async def poll_content(self) -> None:
        last = self._last()
        reply = await self._fetch(last.get("conditions", {}))
        if reply.status == 304 and last:
            return
        if not 200 <= reply.status < 300:
            raise await self._refused(reply)
        digest = hashlib.sha256(reply.body).hexdigest()
        conditions = {
            ask: self._ctx.mask(value)
            for told, ask in _VALIDATORS.items()
            if (value := reply.headers.get(told)) and value.isascii()
        }
        event = None
        if last and last["digest"] != digest:
            text = self._ctx.mask(_text(reply))
            event = {"event": "changed", "status": reply.status, "digest": digest}
            event |= {"body": text[:EXCERPT], "truncated": len(text) > EXCERPT}
        if (last.get("digest"), last.get("conditions")) != (digest, conditions):
            await self._note({"digest": digest, "conditions": conditions}, event)

    async def poll_status(self) -> None:
        try:
            reply = await self._fetch({})
        except web.HttpError as error:
            return await self._note_status(None, mask(str(error)))
        if reply.status < 400:
            return await self._note_status(reply.status, None)
        refusal = await self._refused(reply)
        # Being told to slow down says nothing about the site's health.
        if reply.status >= 500 or not isinstance(refusal, RetryAfter):
            await self._note_status(reply.status, f"the server answered {reply.status}")
        if isinstance(refusal, RetryAfter | Fatal):
            raise refusal
        return None

    async def _refused(self, reply: Reply) -> Exception:
        known = refusals.has_credentials(self._ctx, self._url, self._headers)
        return await refusals.refused(self._ctx, reply.status, reply.headers, known)

    async def _note_status(self, status: int | None, error: str | None) -> None:
        last, up = self._last(), error is None
        if last.get("up") != up:
            self._ctx.log.info("up" if up else f"down: {error}")
            event = {"event": "up" if up else "down", "status": status, "error": error}
            await self._note({"up": up}, event if last else None)

    def _last(self) -> dict[str, Any]:
        """What the last poll saw. Another URL starts from a new baseline."""
        last: dict[str, Any] = self._ctx.state.get(self._params.watch, {})
        return last if last.get("url") == self._shown else {}

    async def _note(self, seen: dict[str, Any], event: dict[str, Any] | None) -> None:
        topic, url = self._params.topic_for("http", self._ctx.name), {"url": self._shown}
        events = [(topic, url | event)] if event else []
        await self._ctx.commit({self._params.watch: url | seen}, events)

    async def _fetch(self, conditions: Mapping[str, str]) -> Reply:
        import aiohttp

        try:
            async with asyncio.timeout(self._params.timeout):
                return await self._follow(conditions)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise web.HttpError(web.explain(error)) from error

    async def _follow(self, conditions: Mapping[str, str]) -> Reply:
        """Redirects by hand: aiohttp would take a header such as X-Key to any other host."""
        session, url, headers = await self._ctx.shared(web.pool), self._url, self._headers
        for _ in range(MAX_REDIRECTS + 1):
            async with session.get(
                url,
                headers={**headers, **conditions},
                proxy=self._params.proxy,
                allow_redirects=False,
            ) as response:
                location = response.headers.get("Location")
                if response.status not in (301, 302, 303, 307, 308) or location is None:
                    body = await self._read(response)
                    return Reply(response.status, response.headers, body, response.charset)
            before, url = url, url.join(web.parse(location))
            headers = headers if web.trusts(before, url) else {}
        raise web.HttpError(f"more than {MAX_REDIRECTS} redirects")

    async def _read(self, response: "ClientResponse") -> bytes:
        body, limit = bytearray(), self._params.max_size
        if self._params.watch == "content" and response.ok:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > limit:
                    raise web.HttpError(f"the body is larger than max_size ({limit} bytes)")
        return bytes(body)


def _text(reply: Reply) -> str:
    try:
        return reply.body.decode(reply.charset or "utf-8", "replace")
    except (LookupError, UnicodeError):
        # The server names the character set, and may name one that does not exist.
        return reply.body.decode(errors="replace")
