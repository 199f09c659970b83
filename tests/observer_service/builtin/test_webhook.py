import asyncio
import base64
import hashlib
import hmac
import json

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from everwatch import Fatal
from everwatch.common.model.events import Envelope
from everwatch.observer_service.builtin.web import HttpError
from everwatch.testing import Trial
from tests.harness import eventually


def hook(site, params=None, **options):
    return Trial("webhook", {"url": site.url()} | (params or {}), subscribes=["#"], **options)


def posted(site):
    return [json.loads(request.body)["data"] for request in site.requests]


@pytest.mark.parametrize("secret", ["signing-key", "whsec_c2lnbmluZy1rZXk="])
async def test_a_request_is_signed_and_carries_the_id(site, secret):
    async with hook(site, {"secret": "${secret:s}"}, secrets={"s": secret}) as trial:
        trial.deliver("order.paid", {"n": 1}, id="e1", source="shop")
        await trial.drained()
    [request] = site.requests
    body = json.loads(request.body)
    assert body.pop("time").endswith("Z")
    assert body == {"id": "e1", "topic": "order.paid", "data": {"n": 1}, "source": "shop"}
    signed = f"e1.{request.headers['webhook-timestamp']}.".encode() + request.body
    expected = base64.b64encode(hmac.new(b"signing-key", signed, hashlib.sha256).digest())
    assert request.headers["webhook-signature"].split()[0] == f"v1,{expected.decode()}"
    assert request.headers["Idempotency-Key"] == request.headers["webhook-id"] == "e1"


async def test_any_id_fits_a_header(site):
    async with hook(site) as trial:
        trial.deliver("t", id="é\r\nX: 1")
        await trial.drained()
    assert site.requests[0].headers["Idempotency-Key"] == "%C3%A9%0D%0AX:%201"


@pytest.mark.parametrize("status", [None, 502, 503, 504, 404, 405, 501, 429, 307])
async def test_a_long_outage_loses_nothing(site, elsewhere, status):
    site.reply = {"status": status, "headers": {"Location": elsewhere.url()}}
    if status is None:
        await site.stop()
    async with hook(site) as trial:
        for number in range(3):
            trial.deliver("t", number)
        await trial.until(lambda: len(trial.errors) > 12)
        site.reply = {"status": 204}
        if status is None:
            await site.start()
        await trial.drained()
    assert posted(site)[-3:] == [0, 1, 2]
    assert trial.parked == elsewhere.requests == []


@pytest.mark.parametrize("status", [422, 500])
async def test_a_refused_event_is_parked_and_the_rest_go_on(site, status):
    async def reply(request):
        return web.Response(status=status if posted(site)[-1] == "bad" else 200)

    site.reply = reply
    async with hook(site, expect=HttpError) as trial:
        for data in ("bad", "good"):
            trial.deliver("t", data)
        await trial.drained()
    assert posted(site) == ["bad"] * 5 + ["good"]
    assert [event.data for event in trial.parked] == ["bad"]


def refusing(site, status):
    """A reply that refuses the events whose data is "bad"."""

    async def reply(request):
        if posted(site)[-1] != "bad":
            return web.Response()
        if status is None:
            request.transport.abort()
        return web.Response(status=status or 200, headers={"Location": "/login"})

    return reply


@pytest.mark.parametrize("status", [404, 405, 501, 301, 302, 308, 403, 418, 502, None])
async def test_an_event_that_alone_is_refused_does_not_block_the_rest(site, status):
    site.reply = refusing(site, status)
    async with hook(site, {"secret": "key"}, expect=HttpError) as trial:
        for data in ("bad", "bad", 1, 2, "bad", 3):
            trial.deliver("t", data)
        await trial.drained()
    assert [data for data in posted(site) if data != "bad"] == [1, 2, 3]
    assert [event.data for event in trial.parked] == ["bad"] * 3
    assert trial.state == {}


async def test_events_tried_during_an_outage_are_tried_again_after_it(site):
    site.reply = {"status": 404}
    async with hook(site, expect=HttpError) as trial:
        for data in ("bad", 1):
            trial.deliver("t", data)
        await trial.until(lambda: 1 in posted(site) and posted(site)[-1] == "bad")
        await trial.crash()
        site.reply = refusing(site, 404)
        await trial.drained()
    assert [event.data for event in trial.parked] == ["bad"]


async def test_a_fleet_looks_past_more_refused_events_than_one_fetch_holds(fleet, site):
    async def reply(request):
        return web.Response(status=200 if request.content_length < 1000 else 404)

    async def parked():
        return (await fleet.client.show("hook")).parked == 3

    site.reply = reply
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    options = {"subscribes": ["t"], "retry": {"intervals": [0.02]}}
    await fleet.client.create("hook", "webhook", {"url": site.url()}, **options)
    for _ in range(3):
        await fleet.client.publish("t", "x" * 300_000)
    await eventually(lambda: len(site.requests) > 12)
    assert (await fleet.client.show("hook")).parked == 0
    await fleet.client.publish("t", "good")
    await eventually(parked)
    await fleet.client.publish("t", "last")
    await eventually(lambda: b'"last"' in site.requests[-1].body)
    assert posted(site).count("good") == 1


async def test_a_receiver_that_returns_between_two_requests_has_nothing_parked(site):
    async def reply(request):
        return web.Response(status=200 if 1 in posted(site) else 404)

    site.reply = reply
    async with hook(site) as trial:
        for number in range(3):
            trial.deliver("t", number)
        await trial.drained()
    assert (posted(site)[-3:], trial.parked, trial.state) == ([0, 1, 2], [], {})


@pytest.mark.parametrize(
    "secret",
    [
        "whsec_c2lnbmluZy1rZXk=",
        "whsec_c2lnbmluZy1rZXk",
        "c2lnbmluZy1rZXk=",
        "my signing-key",
        "0f" * 32,
    ],
)
async def test_the_standard_library_verifies_a_request(site, secret):
    async with hook(site, {"secret": secret}) as trial:
        trial.deliver("t", "é", id="é 1")
        await trial.drained()
    [request] = site.requests
    assert Webhook(secret).verify(request.body, dict(request.headers))["data"] == "é"


@pytest.mark.parametrize("secret", ["signing-key", "пароль", "12345", "!!!"])
async def test_the_standard_library_takes_any_plain_secret_as_bytes(site, secret):
    async with hook(site, {"secret": secret}) as trial:
        trial.deliver("t", 1)
        await trial.drained()
    assert Webhook(secret.encode()).verify(site.requests[0].body, dict(site.requests[0].headers))


@pytest.mark.parametrize("secret", ["whsec_", "whsec_a", "whsec_é"])
async def test_a_secret_that_no_library_could_use_is_refused(site, secret):
    async with hook(site, {"secret": secret}, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert "base64" in trial.reason


async def test_numbers_keep_their_digits(site):
    data = b'{"qty":1.123456789012345678,"price":0.00001230,"wei":123456789012345678901234567890}'
    async with hook(site) as trial:
        trial._run.receive(Envelope("e1", "t", data, "feed", 0))
        await trial.drained()
    assert data in site.requests[0].body


@pytest.mark.parametrize("status", [401, 410])
async def test_a_final_refusal_ends_the_retries_and_keeps_the_event(site, status):
    site.reply = {"status": status}
    async with hook(site, {"secret": "key"}, expect=Fatal) as trial:
        trial.deliver("t", 1)
        assert await trial.finished() == "failed"
    assert len(site.requests) == len(trial.inbox) == 1


async def test_a_repeat_after_a_crash_has_the_same_key(site):
    async with hook(site) as trial:
        trial.crash_before_commit()
        trial.deliver("t", id="e1")
        await trial.drained()
    assert [request.headers["Idempotency-Key"] for request in site.requests] == ["e1", "e1"]


async def test_it_does_not_loop_on_lifecycle_events(site):
    async with hook(site, name="alerts") as trial:
        for event, source, kind in [
            ("error", "alerts", "webhook"),
            ("error", "other", "webhook"),
            ("failed", "other", "webhook"),
            ("error", "feed", "websocket"),
        ]:
            data = {"kind": kind, "what": f"{source} {event}"}
            trial.deliver(f"everwatch.observer.{event}", data, source=source)
        await trial.drained()
    assert [data["what"] for data in posted(site)] == ["other failed", "feed error"]
