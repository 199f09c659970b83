"""The kind `webhook`."""

import base64
import hmac
import time
from dataclasses import dataclass
from string import punctuation
from urllib.parse import quote

import msgspec
from pydantic import Field

from everwatch.common.model.events import Envelope, Event
from everwatch.common.model.spec import Strict
from everwatch.common.model.topics import LIFECYCLE
from everwatch.common.util.units import Duration
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal, RetryAfter
from everwatch.observer_service.builtin import refusals, web
from everwatch.observer_service.builtin.params import Headers, HttpUrl

# Refusals of one event before those behind it are tried. What looks like an outage takes more, so
# that a receiver which fails at random keeps its order.
PATIENCE, OUTAGE_PATIENCE = 3, 20
# How many of those are tried after one refusal, and after how many refusals they are tried anew.
TRIES_BEHIND, RETRY_BEHIND_EVERY = 20, 10
_JAM = "jam"
# The lifecycle events that a delivery can itself cause, again and again.
_ECHOES = {"error", "running", "started", "stalled", "throttled", "unthrottled", "waiting"}


class Params(Strict):
    url: HttpUrl = Field(description="Where each event is posted.")
    secret: str | None = Field(
        None,
        min_length=1,
        description="The key that signs each request.",
        json_schema_extra={"writeOnly": True},
    )
    headers: Headers | None = Field(None, description="Sent with each request.")
    timeout: Duration = Field(30.0, gt=0, description="For a whole request.")
    park_on: list[int] = Field(
        [400, 409, 413, 415, 422, 500],
        description="Statuses that blame the event. Others do once a later event is taken.",
    )
    proxy: HttpUrl | None = Field(None, description="An HTTP proxy to connect through.")


async def webhook(ctx: Context, params: Params) -> None:
    """Post each event that it subscribes to, in order, until the receiver has taken it."""
    sender = _Sender(ctx, params)
    async for event in ctx.inbox():
        if not _is_echo(event, ctx.name):
            await sender.deliver()
            await ctx.commit({_JAM: None} if sender.past_jam() else None, ack=event)


@dataclass(frozen=True, slots=True)
class _Undelivered:
    """Why a request did not deliver its event."""

    # What to raise if the receiver is to blame. Only `RetryAfter` never parks an event.
    error: Exception
    # After so many in a row, the event itself is suspected. None if it cannot be the cause.
    patience: int | None = None
    # Whether more requests of this kind cost the receiver or its account nothing.
    harmless: bool = False


class _Jam(msgspec.Struct):
    """What is known of an event that is refused again and again. Numbers are inbox rows."""

    row: int
    refusals: int = 0
    # The last event behind it that has been tried.
    tried: int = 0
    # One that the receiver took out of turn, while it refused all those ahead of it.
    taken: int = 0


class _Sender:
    """Posts the event in hand.

    A 404 may mean a wrong URL or an event that the receiver has no route for, and nothing in the
    reply says which. So an event is blamed only once the receiver has taken one behind it.
    """

    __slots__ = ("_ctx", "_headers", "_keys", "_known", "_params", "_row", "_url")

    def __init__(self, ctx: Context, params: Params) -> None:
        self._ctx, self._params, self._keys, self._row = ctx, params, _keys(params.secret), 0
        self._url, self._headers = web.target(ctx, params.url, params.headers or {})
        self._known = bool(self._keys) or refusals.has_credentials(ctx, self._url, self._headers)

    async def deliver(self) -> None:
        held = self._ctx._inbox().in_hand
        assert held is not None
        self._row, event = held
        jam = self._jam()
        if jam.taken == self._row or (refusal := await self._post(event)) is None:
            return
        if refusal.patience is None:
            raise refusal.error
        if not jam.taken:
            jam.refusals += 1
            if jam.refusals >= refusal.patience and (taken := await self._overtake(jam, refusal)):
                # The receiver may only just have come back. Then all go in their order.
                if (refusal := await self._post(event)) is None:
                    return
                jam.taken = taken if refusal.patience else 0
            await self._ctx.commit({_JAM: msgspec.to_builtins(jam)})
        if jam.taken:
            await refusals.admitted(self._ctx)
            raise web.HttpError(f"{refusal.error} to this event, and took a later one")
        raise refusal.error

    def past_jam(self) -> bool:
        """Whether, with the event in hand delivered, the stored jam has no more to say."""
        return _JAM in self._ctx.state and self._jam().taken <= self._row

    def _jam(self) -> _Jam:
        jam = _Jam(**self._ctx.state[_JAM]) if _JAM in self._ctx.state else None
        return jam if jam and self._row <= max(jam.row, jam.taken) else _Jam(self._row)

    async def _overtake(self, jam: _Jam, refusal: _Undelivered) -> int:
        """Try the next few events behind the jam. Gives the row of one that was taken, or 0."""
        copy = self._ctx._current()
        behind = await copy.behind(jam.tried or jam.row)
        if not behind and jam.tried and jam.refusals % RETRY_BEHIND_EVERY == 0:
            # They may have been tried while the receiver was down.
            behind = await copy.behind(jam.row)
        left = TRIES_BEHIND if refusal.harmless else 1
        for jam.tried, event in behind:
            if _is_echo(event.open(), self._ctx.name):
                continue
            if (other := await self._post(event)) is None:
                return jam.tried
            if other.patience is None and not other.harmless:
                raise other.error
            if not (left := left - 1) or not other.harmless:
                break
        return 0

    async def _post(self, event: Envelope) -> _Undelivered | None:
        import aiohttp

        ctx, params = self._ctx, self._params
        if ctx.budget:
            await ctx.acquire(ctx.budget)
        # The data goes on as it came, with every digit of its numbers.
        session, body = await ctx.shared(web.pool), msgspec.json.encode(event.open(msgspec.Raw))
        try:
            async with session.post(
                self._url,
                data=body,
                headers={**self._headers, **_describe(event.id, body, self._keys)},
                proxy=params.proxy,
                allow_redirects=False,
                # A shorter limit tells a host that is away from a request that hangs.
                timeout=aiohttp.ClientTimeout(params.timeout, connect=params.timeout * 0.9),
            ) as response:
                status, headers = response.status, response.headers
        except (aiohttp.ClientError, OSError) as error:
            unsent = isinstance(
                error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            )
            return _Undelivered(
                RetryAfter(0, web.explain(error)), None if unsent else OUTAGE_PATIENCE
            )
        if 200 <= status < 300:
            await refusals.admitted(ctx)
            return None
        if status in params.park_on:
            blame = web.HttpError(f"the receiver refused the event with {status}")
            return _Undelivered(blame, harmless=True)
        return _judge(status, await refusals.refused(ctx, status, headers, self._known))


def _judge(status: int, error: Exception) -> _Undelivered:
    if status == 410:
        return _Undelivered(Fatal("the receiver answered 410: it wants no more events"))
    if isinstance(error, refusals.Forbidden):
        return _Undelivered(error, PATIENCE)
    if not isinstance(error, web.HttpError):
        return _Undelivered(error)
    if status > 501:
        return _Undelivered(RetryAfter(0, str(error)), OUTAGE_PATIENCE)
    return _Undelivered(RetryAfter(0, str(error)), PATIENCE, harmless=True)


def _is_echo(event: Event, name: str) -> bool:
    """Whether to deliver it could start a loop, alone or with another webhook."""
    family, _, what = event.topic.rpartition(".")
    if family != LIFECYCLE:
        return False
    from_webhook = isinstance(event.data, dict) and event.data.get("kind") == "webhook"
    return event.source == name or (from_webhook and what in _ECHOES)


def _keys(secret: str | None) -> list[bytes]:
    """The Standard Webhooks libraries read any text as base64, so plain text has two keys."""
    if secret is None:
        return []
    try:
        decoded = base64.b64decode(secret.removeprefix("whsec_") + "==")
    except ValueError:
        decoded = b""
    if not secret.startswith("whsec_"):
        return [key for key in (secret.encode(), decoded) if key]
    if not decoded:
        raise Fatal("a secret that starts with whsec_ must go on in base64")
    return [decoded]


def _describe(id: str, body: bytes, keys: list[bytes]) -> dict[str, str]:
    """The headers of the Standard Webhooks specification."""
    # Any AMQP client may choose an id, and a header holds only some characters.
    id, now = quote(id, safe=punctuation.replace("%", "")), str(int(time.time()))
    headers = {"Content-Type": "application/json", "Idempotency-Key": id}
    headers |= {"Webhook-Id": id, "Webhook-Timestamp": now}
    if keys:
        digests = (hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in keys)
        headers["Webhook-Signature"] = " ".join(
            f"v1,{base64.b64encode(d).decode()}" for d in digests
        )
    return headers
