import asyncio
import base64
import json
import ssl
import subprocess
import sys

import pytest
from aiohttp import web
from yarl import URL

from everwatch import Fatal
from everwatch.common.model.spec import Entry
from everwatch.common.model.topics import check_topic
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.errors import Stalled
from everwatch.observer_service.builtin.params import Emitting
from everwatch.observer_service.builtin.web import HttpError, trusts
from everwatch.observer_service.builtin.websocket.handshake import redirected
from everwatch.observer_service.builtin.websocket.reader import Refused
from everwatch.testing import Trial
from tests.observer_service.builtin.servers import proxying, serving, socket


def listen(site, params=None, **options):
    return Trial("websocket", {"url": site.url(scheme="ws")} | (params or {}), **options)


async def test_each_message_is_an_event(site):
    site.reply = socket('{"a":\n1}', "plain", b"[2]", b"\xff\x00", "NaN", "1e999", '"\\ud800"', "")
    async with listen(site, name="btc") as trial:
        await trial.until(lambda: len(trial.emitted) == 8)
    expected = [{"a": 1}, "plain", [2], {"base64": "/wA="}, "NaN", "1e999", '"\\ud800"', ""]
    assert trial.data("websocket.btc") == expected


async def test_it_sends_headers_and_subscribes_again_after_a_clean_close(site):
    heard = []

    async def reply(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        heard.append([await connection.receive_str(), await connection.receive_str()])
        await connection.send_str(f"welcome {request.headers['X-Key']}")
        await connection.close()
        return connection

    site.reply = reply
    params = {"headers": {"X-Key": "${secret:k}"}, "subscribe": [{"op": "sub"}, "go"], "topic": "t"}
    async with listen(site, params, secrets={"k": "feed-key-123"}) as trial:
        await trial.until(lambda: len(trial.events) >= 2)
    assert heard[:2] == [['{"op":"sub"}', "go"]] * 2
    assert site.requests[0].headers["X-Key"] == "feed-key-123"
    assert trial.data("t")[:2] == ["welcome ***"] * 2
    assert "the server closed the connection (1000)" in trial.logs[0]


async def test_pings_keep_a_quiet_connection(site):
    heard = []
    site.reply = socket(heard=heard)
    async with listen(site, {"ping_every": 0.25, "ping_message": "ping"}) as trial:
        await trial.until(lambda: len(heard) >= 3)
    assert (heard[0], trial.errors) == ("ping", [])


async def test_an_unanswered_ping_reconnects(site):
    site.reply = socket(autoping=False)
    async with listen(site, {"ping_every": 0.05}, expect=TimeoutError) as trial:
        await trial.until(lambda: len(site.requests) >= 2)
    assert "no answer to a ping" in trial.logs[0]


async def test_a_slow_sink_is_not_taken_for_a_dead_server(site, monkeypatch):
    pings, room = [], asyncio.Event()
    site.reply = socket("1", autoping=False, heard=pings)
    monkeypatch.setattr(SupervisorClient, "full", lambda *_: True)
    monkeypatch.setattr(SupervisorClient, "room", lambda *_: room.wait())
    async with listen(site, {"ping_every": 0.2}) as trial:
        await trial.until(lambda: len(pings) >= 4)
        room.set()
        await trial.until(lambda: trial.events)
    assert len(site.requests) == 1


@pytest.mark.parametrize("compression", [False, True])
async def test_a_message_is_bounded(site, compression):
    site.reply = socket("x" * 5000)
    params = {"max_size": 1000, "compression": compression}
    async with listen(site, params, expect=Exception) as trial:
        await trial.until(lambda: trial.errors)
    assert "message too big" in trial.logs[0]
    assert trial.events == []


async def test_refused_credentials_are_tried_once(site):
    site.reply = {"status": 401}
    params = {"url": site.url(scheme="ws", user="ann:p%40ss@")}
    async with listen(site, params, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    [request] = site.requests
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"
    assert "answered 401" in trial.reason


async def test_a_rate_limit_is_waited_out(site):
    site.reply = {"status": 429, "headers": {"Retry-After": "120"}}
    async with listen(site) as trial:
        await trial.until(lambda: trial.delays)
    assert trial.delays[0] == 120


async def test_headers_do_not_follow_a_redirect_to_another_server(site, elsewhere):
    site.reply = {"status": 302, "headers": {"Location": elsewhere.url(scheme="ws")}}
    elsewhere.reply = socket("1")
    params = {"url": site.url(scheme="ws", user="ann:pw@"), "headers": {"X-Key": "k"}}
    async with listen(site, params) as trial:
        await trial.until(lambda: trial.events)
    assert not {"x-key", "authorization"} & {name.lower() for name in elsewhere.requests[0].headers}


async def test_a_bad_url_is_not_quoted(site):
    async with listen(site, {"url": "ws://ann:hun/ter2@127.0.0.1"}, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert "percent-encoded" in trial.reason
    assert "ter2" not in "".join(trial.logs)


async def test_certificates_are_checked(certificate, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with serving(certificate) as site:
        site.reply = socket("1")
        params = {"url": site.url(scheme="wss")}
        async with listen(site, params, expect=ssl.SSLCertVerificationError) as trial:
            await trial.until(lambda: trial.errors)
    assert trial.events == []


@pytest.mark.parametrize("scheme", ["wss", "https"])
async def test_a_redirect_may_lead_to_tls_but_not_from_it(site, certificate, scheme):
    async with serving(certificate) as secure:
        site.reply = {"status": 301, "headers": {"Location": secure.url(scheme=scheme)}}
        secure.reply = socket("1", close=True)
        async with listen(site, expect=HttpError) as trial:
            await trial.until(lambda: trial.events)
            secure.reply = {"status": 301, "headers": {"Location": site.url(scheme="ws")}}
            await trial.until(lambda: "from wss:// to ws:// is refused" in str(trial.errors))


def test_headers_follow_from_a_hosts_ws_to_its_wss():
    plain, secure = URL("ws://feed.example/a"), URL("wss://feed.example/a")
    assert trusts(plain, redirected(plain, "https://feed.example/a"))
    assert not trusts(secure, plain)


@pytest.mark.parametrize("scheme", ["ws", "wss"])
async def test_a_proxy_tunnels_and_alone_sees_its_password(certificate, scheme):
    async with serving(certificate if scheme == "wss" else None) as site, proxying() as proxy:
        site.reply, proxy.authorization = socket("1"), b"Basic " + base64.b64encode(b"ann:pw")
        params = {"url": site.url("/a?b", scheme), "proxy": proxy.url("ann:wrong@")}
        async with listen(site, params, expect=HttpError) as trial:
            await trial.until(lambda: trial.errors)
        assert str(trial.errors[0]) == "the proxy answered 407"
        async with listen(site, params | {"proxy": proxy.url("ann:pw@")}) as trial:
            await trial.until(lambda: trial.events)
    [request] = site.requests
    assert (request.path, "Proxy-Authorization" in request.headers) == ("/a?b", False)


async def test_a_hang_up_in_the_handshake_costs_one_connection_an_attempt(site):
    async def reply(request):
        request.transport.abort()
        return web.Response()

    site.reply = reply
    async with listen(site, expect=HttpError, retry={"attempts": 1}) as trial:
        assert await trial.finished() == "failed"
    assert len(site.requests) == 1


@pytest.mark.parametrize(
    ("ping", "pong"),
    [("ping", "PONG"), ({"op": "ping"}, '{"pong":1}'), ({"a": "hi"}, '{"a":"hi","b":1}')],
)
async def test_answers_to_our_pings_hide_no_stall(site, ping, pong):
    async def reply(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        async for _ in connection:
            await connection.send_str(pong)
        return connection

    site.reply = reply
    params = {"ping_message": ping, "ping_every": 0.3, "frame_every": 0}
    async with listen(site, params, stall_after=0.7, expect=TimeoutError) as trial:
        await trial.until(lambda: any(isinstance(error, Stalled) for error in trial.errors))
    assert trial.events == []


async def test_without_items_only_an_answer_is_taken_for_a_refusal(site):
    error = '{"type":"error","why":"no such channel"}'
    for messages, events in [(["1", error], [1]), (["1", "2", error], [1, 2, json.loads(error)])]:
        site.reply = socket(*messages, close=True)
        options = {"expect": Refused, "retry": {"attempts": 1}}
        async with listen(site, {"subscribe": "go"}, **options) as trial:
            await trial.finished()
        assert (trial.data(), "no such channel" in trial.reason) == (events, events == [1])


async def test_a_handshake_must_be_answered_in_time(site):
    site.reply = lambda request: asyncio.sleep(0.5, web.Response())
    async with listen(site, {"timeout": "50ms"}, expect=TimeoutError) as trial:
        await trial.until(lambda: trial.logs)
    assert "no answer to the handshake within 0.05s" in trial.logs[0]


async def test_a_login_must_be_answered_in_time(site):
    site.reply = socket(heard=(heard := []))
    params = {"login": "me", "subscribe": "go", "timeout": 0.2}
    async with listen(site, params, expect=TimeoutError) as trial:
        await trial.until(lambda: len(heard) >= 2)
    assert (set(heard), "no answer to the login" in trial.logs[0]) == ({"me"}, True)


async def test_a_flood_of_pings_is_answered_at_our_own_pace(site):
    pongs = []

    async def reply(request):
        connection = web.WebSocketResponse(autoping=False)
        await connection.prepare(request)
        for number in range(100):
            await connection.ping(b"%d" % number)
        async for message in connection:
            pongs.append(message.data)
        return connection

    site.reply = reply
    async with listen(site) as trial:
        await trial.until(lambda: b"99" in pongs)
    assert len(pongs) <= 3


def test_the_default_topic_is_valid_for_every_name():
    names = ["a", "a.b:c@d+e=f-g", "x" * 200, "語" * 200, "語" * 199 + "x", "𐐀" * 200]
    topics = {Emitting().topic_for("websocket", Entry(name=n, kind="k").name) for n in names}
    assert len({check_topic(topic) for topic in topics}) == len(names)


def test_an_empty_runner_imports_no_client_library():
    code = (
        "import sys, pathlib; from everwatch.observer_service.runner import loading;"
        "print(*loading.load_kinds([], [pathlib.Path()], ['*']),"
        "*{'aiohttp'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert sorted(output.split()) == ["command", "file", "http", "webhook", "websocket"]
