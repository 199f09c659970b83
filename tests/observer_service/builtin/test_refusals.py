"""What all the clients must take from ordinary servers."""

import random
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from everwatch import Fatal, RetryAfter
from everwatch.cli.client.transport import Transport
from everwatch.observer_service.api.retry import Policy, judge
from everwatch.observer_service.builtin.refusals import refusal
from everwatch.observer_service.builtin.web import HttpError
from everwatch.testing import Trial
from tests.observer_service.builtin.servers import socket

LARGE_HEAD = {"Content-Security-Policy": "a.example " * 10_000}
LARGE_HEAD |= {f"X-{number}": "1" for number in range(300)}
KINDS = pytest.mark.parametrize("kind", ["websocket", "webhook"])


def client(kind, site, path="/", **params):
    params["url"] = site.url(path, "ws" if kind == "websocket" else "http")
    trial = Trial(kind, params, expect=(HttpError, Fatal), subscribes=["t"])
    trial.deliver("t")
    return trial


def served(trial):
    return trial.events or not trial.inbox


def welcome(kind, headers=None):
    async def reply(request):
        if kind != "websocket":
            return web.Response(headers=headers)
        connection = web.WebSocketResponse()
        connection.headers.update(headers or {})
        await connection.prepare(request)
        await connection.send_str("1")
        await connection.receive()
        return connection

    return reply


def test_what_a_status_means():
    soon = time.time() + 3600
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(soon))}
    for status, headers in [(503, {"retry-after": formatdate(soon, usegmt=True)}), (403, spent)]:
        assert 3500 < refusal(status, headers, True).seconds <= 3600
    waits = [(429, "7", 7), (403, "7", 7), (429, "", 10), (429, "soon", 10), (429, "1.5", 1.5)]
    for status, header, seconds in [*waits, (429, "9" * 500, 86400), (429, "nan", 10)]:
        assert isinstance(error := refusal(status, {"retry-after": header}, True), RetryAfter)
        assert error.seconds == seconds
    assert {type(refusal(status, {}, False)) for status in (401, 403, 404)} == {HttpError}


def test_a_403_holds_back_no_budget():
    verdict = judge(Policy(), refusal(403, {}, True), 1, random.Random(0))
    assert (verdict.delay, verdict.hold) == (15, 0)


@KINDS
async def test_a_403_to_credentials_is_retried_ever_more_slowly(site, kind):
    site.reply = {"status": 403}
    async with client(kind, site, headers={"X-Key": "k"}) as trial:
        await trial.until(lambda: len(trial.delays) >= 5)
        site.reply = welcome(kind)
        await trial.until(lambda: served(trial))
    assert trial.delays[:5] == [15, 60, 300, 900, 900]
    assert trial.state == {}


@KINDS
@pytest.mark.parametrize("status", [401, 403])
async def test_a_refusal_without_credentials_is_retried(site, kind, status):
    site.reply = {"status": status}
    async with client(kind, site, "/?page=2", headers={"Accept": "*/*"}) as trial:
        await trial.until(lambda: trial.delays)
        site.reply = welcome(kind)
        await trial.until(lambda: served(trial))
    assert trial.delays[0] <= 1


@KINDS
async def test_a_key_in_the_query_is_a_credential(site, kind):
    site.reply = {"status": 401}
    async with client(kind, site, "/?apiKey=1") as trial:
        assert await trial.finished() == "failed"


@KINDS
async def test_a_large_head_is_taken(site, kind):
    site.reply = welcome(kind, LARGE_HEAD)
    async with client(kind, site) as trial:
        await trial.until(lambda: served(trial))
    assert trial.errors == []


async def test_our_own_client_takes_a_large_head_from_a_proxy(site):
    site.reply = {"text": "{}", "content_type": "application/json", "headers": LARGE_HEAD}
    async with Transport(site.url(), "token") as transport:
        assert await transport.call("GET", "overview") == b"{}"


async def test_a_handshake_returns_the_cookie_of_a_redirect(site):
    async def reply(request):
        if request.headers["Cookie"] == "mine=1; seen=1":
            return await socket("1")(request)
        return web.Response(status=302, headers={"Set-Cookie": "seen=1", "Location": "/"})

    site.reply = reply
    async with client("websocket", site, headers={"Cookie": "mine=1; seen=0"}) as trial:
        await trial.until(lambda: trial.events)
