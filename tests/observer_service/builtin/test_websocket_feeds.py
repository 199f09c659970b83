"""The documented manifests, each against a stand-in for its vendor."""

import re
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from everwatch import Fatal
from everwatch.cli.local.exchange import Exchange, stream, symbols
from everwatch.observer_service.builtin.websocket import subscriptions
from everwatch.observer_service.builtin.websocket.reader import Refused
from everwatch.testing import Trial
from tests.observer_service.builtin import vendors
from tests.observer_service.builtin.servers import proxying, serving

PAGE = (Path(__file__).parents[3] / "docs" / "websocket-feeds.md").read_text(encoding="utf-8")
PARAMS = {
    entry["name"]: entry["params"]
    for block in re.findall("^```yaml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    for entry in yaml.safe_load(block)["observers"]
}
VENDORS = [name for name in PARAMS if name != "binance"]


def follow(name, url, items, key=vendors.KEY, expect=(), **changes):
    params = PARAMS[name] | {"url": url} | changes
    options = {"items": items, "secrets": {"feed_key": key}, "expect": expect}
    return Trial("websocket", params, name=name, **options)


def stand_in(name, site):
    site.reply = getattr(vendors, name.title())()
    return site.reply


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(subscriptions, "QUIET", 0.3)


def traded(trial, after=0):
    return {re.search(r"s\d+", event.id)[0] for event in trial.events[after:]}


@pytest.mark.parametrize("name", VENDORS)
async def test_a_feed_is_followed_over_tls_and_a_proxy_as_its_items_change(name, certificate):
    items = [f"s{number}" for number in range(12)]
    async with serving(certificate) as site, proxying() as proxy:
        vendor = stand_in(name, site)
        quick = {"frame_every": 0.005, "ping_every": 0.4, "proxy": proxy.url()}
        async with follow(name, site.url(scheme="wss"), items, **quick) as trial:
            await trial.until(lambda: traded(trial) == set(items) and vendor.kept_alive)
            trial.remove_items(*items[:2])
            trial.add_items("s99")
            await trial.until(lambda: vendor.items == {*items[2:], "s99"})
            await trial.until(lambda: "s99" in traded(trial))
    assert (vendor.breaches, trial.errors, len(proxy.heads)) == ([], [], 1)
    assert len({event.id for event in trial.events}) == len(trial.events)
    assert all(isinstance(data, dict) and len(data) <= 4 for data in trial.data())


@pytest.mark.parametrize("name", VENDORS)
async def test_a_refused_subscription_is_an_error_in_the_feeds_words(name, site):
    stand_in(name, site)
    async with follow(name, site.url(scheme="ws"), ["bad"], expect=Refused, frame_every=0) as trial:
        await trial.until(lambda: trial.errors)
    assert re.match("the feed refused: .*bad", str(trial.errors[0]))
    assert trial.events == []


@pytest.mark.parametrize("name", VENDORS)
async def test_a_refused_item_is_reported_and_leaves_the_others_alone(name, site, quick):
    vendor, good = stand_in(name, site), ["s1", "s2", "s3"]
    async with follow(name, site.url(scheme="ws"), ["bad", *good], frame_every=0.05) as trial:
        await trial.until(lambda: traded(trial) == set(good) and trial.failing)
        assert re.match("the feed refused bad: .*bad", trial.reason)
        trial.remove_items("bad")
        await trial.until(lambda: not trial.failing)
    assert (trial.errors, vendor.breaches, len(site.requests)) == ([], [], 1)


async def test_a_secret_is_not_a_template(site):
    heard, key = [], "${item}-${items}-${ping}"

    async def reply(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"ping": 7})
        async for message in socket:
            heard.append(message.json())
        return socket

    site.reply, secret = reply, "${secret:feed_key}"
    params = {
        "subscribe": [{"hello": secret}, {"sub": ["${item}", secret]}],
        "echo": {"when": {"ping": "*"}, "send": {"pong": "${ping} " + secret}},
        "frame_every": 0,
    }
    async with follow("binance", site.url(scheme="ws"), ["a", "b"], key, **params) as trial:
        await trial.until(lambda: len(heard) == 3)
    expected = [{"hello": key}, {"pong": f"7 {key}"}, {"sub": ["a", "b", key]}]
    assert sorted(heard, key=str) == expected


@pytest.mark.parametrize("name", ["polygon", "alpaca", "graphql"])
async def test_a_refused_login_is_retried_ever_more_slowly(name, site):
    vendor = stand_in(name, site)
    async with follow(name, site.url(scheme="ws"), ["s1"], key="a-wrong-key") as trial:
        await trial.until(lambda: len(trial.delays) >= 2)
    assert (trial.delays[:2], vendor.breaches) == ([15, 60], [])
    assert re.match("the feed refused the login: .*failed", str(trial.errors[0]))


async def test_a_topic_comes_from_a_field(site):
    stand_in("okx", site)
    async with follow("okx", site.url(scheme="ws"), ["a", "b*"], topic="trade") as trial:
        await trial.until(lambda: len(trial.events) >= 4)
    assert [event.topic for event in trial.events[:4]] == ["trade.a"] * 2 + ["trade.b_"] * 2


async def test_the_exchanges_limits_hold_through_pings_changes_and_a_cut(certificate):
    listed = symbols(300)
    items = list(map(stream, listed))
    async with (
        Exchange(listed, 1000, ping_every=0.7, tls=certificate) as exchange,
        proxying() as proxy,
        follow("binance", exchange.url, items, expect=ConnectionError, proxy=proxy.url()) as trial,
    ):
        await trial.until(lambda: all(map(exchange.audience, listed)))
        exchange.list("NEW")
        trial.remove_items(items[0])
        trial.add_items(stream("NEW"))
        await trial.until(lambda: "NEW" in exchange.first and not exchange.audience(listed[0]))
        exchange.rate = 0
        made = {
            f"{symbol}:{number}"
            for symbol in [*listed[1:], "NEW"]
            for number in range(exchange.first.get(symbol, 10**6), exchange.last[symbol] + 1)
        }
        await trial.until(lambda: made <= {event.id for event in trial.events})
        assert exchange.connections == 1

        trial.remove_items(*items[3:], stream("NEW"))
        exchange.cut()
        await trial.until(lambda: len(exchange.report()["audience"]) == 2)
    assert (exchange.breaches, exchange.connections) == ([], 2)
    assert {data["e"] for data in trial.data()} == {"trade"}


@pytest.mark.parametrize(
    ("count", "changes", "breach"),
    [(400, {"frame_every": 0}, "requests"), (1025, {"items_per_frame": 2000}, "streams")],
)
async def test_the_exchange_does_enforce_its_limits(count, changes, breach):
    items = list(map(stream, symbols(count)))
    async with (
        Exchange([]) as exchange,
        follow("binance", exchange.url, items, expect=ConnectionError, **changes) as trial,
    ):
        await trial.until(lambda: trial.errors)
    assert exchange.breaches[0] == f"too many {breach}"
    assert f"(1008: too many {breach})" in str(trial.errors[0])


async def test_the_exchanges_refusal_is_an_error():
    async with (
        Exchange([]) as exchange,
        follow("binance", exchange.url, ["?"], expect=Refused) as trial,
    ):
        await trial.until(lambda: trial.errors)
    assert "Invalid request" in str(trial.errors[0])


async def test_without_unsubscribe_a_new_connection_drops_an_item(site):
    vendor = stand_in("okx", site)
    async with follow("okx", site.url(scheme="ws"), ["a", "b"], unsubscribe=None) as trial:
        await trial.until(lambda: vendor.items)
        trial.remove_items("a")
        await trial.until(lambda: vendor.items == {"b"})
    assert len(site.requests) == 2


async def test_a_refusal_to_unsubscribe_keeps_the_other_items(site, quick):
    vendor, forgotten = stand_in("okx", site), {"op": "x", "args": [{"channel": "trades"}]}
    forgotten["args"][0]["instId"] = "bad"
    async with follow("okx", site.url(scheme="ws"), ["a", "b"], unsubscribe=forgotten) as trial:
        await trial.until(lambda: vendor.items)
        trial.remove_items("a")
        await trial.until(lambda: any("refused a request" in line for line in trial.logs))
    assert (trial.errors, len(site.requests)) == ([], 1)


async def test_a_template_without_items_fails(site):
    stand_in("okx", site)
    params = PARAMS["okx"] | {"url": site.url(scheme="ws")}
    async with Trial("websocket", params, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert "has no items" in trial.reason
