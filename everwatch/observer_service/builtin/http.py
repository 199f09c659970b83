"""The kind `http`."""

import base64
import hashlib
import zlib
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from everwatch.common.util.masking import mask, mask_passwords, mask_urls
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import Fatal, RetryAfter
from everwatch.observer_service.builtin import content
from everwatch.observer_service.builtin.fetcher import Fetcher, Reply
from everwatch.observer_service.builtin.http_params import Params
from everwatch.observer_service.builtin.rhythm import Rhythm
from everwatch.observer_service.builtin.web import HttpError

# Characters of a body and of a diff that an event carries. Even escaped, they fit its limit.
EXCERPT, DIFF_EXCERPT = 2**19, 2**17


@dataclass(slots=True)
class _Outcome:
    """Of one poll: what to commit, and then what to raise."""

    changes: dict[str, Any] = field(default_factory=dict)
    event: dict[str, Any] | None = None
    error: Exception | None = None


async def http(ctx: Context, params: Params) -> None:
    """Poll a URL, and send an event when its content changes, or when it goes down or up."""
    page = (_Content if params.watch == "content" else _Status)(ctx, params)
    # After a failure, waiting for its turn does not show that it works.
    with ctx.connecting() if ctx.attempt > 1 else nullcontext():
        await page.rhythm.join()
    with ctx.connecting():
        await _poll(page)
    while True:
        ctx.beat()
        await page.rhythm.next()
        await _poll(page)


async def _poll(page: "_Page") -> None:
    try:
        await page.poll()
    except (HttpError, RetryAfter) as error:
        raise await page.rhythm.failed(error) from error
    except Fatal:
        await page.rhythm.forget()
        raise


class _Page:
    __slots__ = ("_ctx", "_fetcher", "_params", "_shown", "rhythm")

    def __init__(self, ctx: Context, params: Params) -> None:
        self._ctx, self._params, self._fetcher = ctx, params, Fetcher(ctx, params)
        self._shown = mask_passwords(ctx.mask(params.url, shortest=1))
        self.rhythm = Rhythm(ctx, params.every, params.jitter, self._fingerprint(None))

    async def poll(self) -> None:
        raise NotImplementedError

    def _fingerprint(self, fields: set[str] | None) -> str:
        """Of these parameters, or of all. A secret's new value does not change it."""
        given = self._params.model_dump_json(include=fields, exclude_defaults=True)
        return _digest(mask_passwords(self._ctx.mask(given, shortest=1)).encode())[:16]

    def _last(self) -> dict[str, Any]:
        """What the last poll saw. Another URL starts from a new baseline."""
        last: dict[str, Any] = self._ctx.state.get(self._params.watch, {})
        return last if last.pop("url", None) == self._shown else {}

    def _seen(self, last: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
        return {} if seen == last else {self._params.watch: {"url": self._shown} | seen}

    async def _conclude(self, outcome: _Outcome) -> None:
        changes = outcome.changes if outcome.error else outcome.changes | self.rhythm.changes()
        if changes:
            topic = self._params.topic_for("http", self._ctx.name)
            events = (
                [(topic, {"url": mask_urls(self._shown)} | outcome.event)] if outcome.event else []
            )
            await self._ctx.commit(changes, events)
        if outcome.error:
            raise outcome.error


class _Status(_Page):
    __slots__ = ()

    async def poll(self) -> None:
        try:
            reply = await self._fetcher.fetch()
        except HttpError as error:
            return await self._conclude(self._judge(None, mask(str(error))))
        if reply.status < 400:
            return await self._conclude(self._judge(reply.status, None))
        refusal = await self._fetcher.refusal(reply)
        # Being told to slow down says nothing about the site's health.
        if reply.status < 500 and isinstance(refusal, RetryAfter) and refusal.holds_budget:
            raise refusal
        outcome = self._judge(reply.status, f"the server answered {reply.status}", refusal)
        outcome.error = None if isinstance(refusal, HttpError) else refusal
        return await self._conclude(outcome)

    def _judge(
        self, status: int | None, error: str | None, why: Exception | None = None
    ) -> _Outcome:
        last, up = self._last(), error is None
        if last.get("up") == up:
            return _Outcome(self._seen(last, {"up": up}))
        failures = last.get("failures", 0) + 1
        if not up and failures < self._params.down_after and not isinstance(why, Fatal):
            return _Outcome(self._seen(last, last | {"failures": failures}))
        self._ctx.log.info("up" if up else f"down: {error}")
        event = {"event": "up" if up else "down", "status": status, "error": error}
        return _Outcome(self._seen(last, {"up": up}), event if "up" in last else None)


class _Content(_Page):
    """Its record holds a `digest` of what is watched, or None where there was nothing to watch."""

    __slots__ = ("_view",)

    def __init__(self, ctx: Context, params: Params) -> None:
        super().__init__(ctx, params)
        self._view = self._fingerprint({"select", "text", "ignore", "headers", "proxy"})

    async def poll(self) -> None:
        reply = await self._fetcher.fetch()
        if reply.status == 304 and "content" in self._ctx.state:
            return await self._conclude(_Outcome())
        last = self._baseline(reply)
        if not 200 <= reply.status < 300:
            absent = reply.status in (404, 410) and not last
            changes = self._seen(last, {"view": self._view, "digest": None}) if absent else {}
            return await self._conclude(_Outcome(changes, error=await self._fetcher.refusal(reply)))
        try:
            outcome = self._compare(reply, last)
        except content.Unmatched as error:
            event = {"event": "unmatched", "status": reply.status, "error": mask(str(error))}
            seen = {"digest": None} | last | {"view": self._view, "unmatched": True}
            outcome = _Outcome(self._seen(last, seen), event if last else None, error)
        await self._conclude(outcome)
        return self._fetcher.stored(reply, changed=outcome.event is not None)

    def _baseline(self, reply: Reply) -> dict[str, Any]:
        """The last record, if it was made in the same way."""
        last = self._last()
        if "view" in last:
            return last if last["view"] == self._view else {}
        # A record from 0.1 is of a whole body, fetched with no cookies.
        return {} if self._params.narrowed or reply.cookies else last

    def _compare(self, reply: Reply, last: dict[str, Any]) -> _Outcome:
        params = self._params
        texts = self._texts(reply) if params.narrowed else None
        digest = _digest(texts[1].encode() if texts else reply.body)
        changes = self._seen(last, {"view": self._view, "digest": digest})
        if not changes and params.diff == ("text" in self._ctx.state):
            return _Outcome()
        body, text = texts or self._texts(reply)
        changes["text"] = _pack(text[:EXCERPT]) if params.diff else None
        if not last or last["digest"] == digest:
            back = {"event": "matched", "status": reply.status}
            return _Outcome(changes, back if "unmatched" in last else None)
        diff = self._diff(last, text)
        event = {"event": "changed", "status": reply.status, "digest": digest}
        event |= {"body": body[:EXCERPT], "diff": diff and diff[:DIFF_EXCERPT]}
        cut = len(body) > EXCERPT or len(diff or "") > DIFF_EXCERPT
        return _Outcome(changes, event | {"truncated": cut})

    def _texts(self, reply: Reply) -> tuple[str, str]:
        """What is watched, with and without the parts to ignore."""
        params, media = self._params, reply.headers.get("Content-Type", "")
        body = self._ctx.mask(content.watched(reply.body, media, params.select, params.text))
        ignore = [params.ignore] if isinstance(params.ignore, str) else params.ignore or []
        return body, content.without(body, ignore)

    def _diff(self, last: dict[str, Any], text: str) -> str | None:
        if not self._params.diff or (last["digest"] and "text" not in self._ctx.state):
            return None
        before = _unpack(self._ctx.state["text"]) if last["digest"] else ""
        return content.diff(before, text[:EXCERPT])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _pack(text: str) -> str:
    """Compressed, since a runner holds its observers' state in memory."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _unpack(packed: str) -> str:
    return zlib.decompress(base64.b64decode(packed)).decode()
