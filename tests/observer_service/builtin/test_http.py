import asyncio
import gzip
import tracemalloc

import pytest
from aiohttp import web

from everwatch import Fatal
from everwatch.observer_service.builtin.web import HttpError
from everwatch.testing import Trial


def poll(site, params=None, **options):
    return Trial("http", {"url": site.url(), "every": 0.01} | (params or {}), **options)


async def show(trial, site, **reply):
    """Serve this until the observer has dealt with it at least once."""
    site.reply, seen = reply, len(site.requests)
    await trial.until(lambda: len(site.requests) >= seen + 2)


async def test_only_a_change_is_an_event(site):
    async with poll(site, expect=HttpError, name="page") as trial:
        await show(trial, site, text="one")
        await show(trial, site, status=500, text="oops")
        await show(trial, site, text="one")
        await trial.crash()
        await show(trial, site, text="one")
        assert trial.events == []
        await show(trial, site, text="café", charset="latin-1")
    [change] = trial.data("http.page")
    assert (change["event"], change["body"], change["url"]) == ("changed", "café", site.url())


async def test_a_change_during_a_crash_is_sent_once(site):
    async with poll(site) as trial:
        await show(trial, site, text="one")
        trial.crash_before_commit()
        await show(trial, site, text="two")
        await show(trial, site, text="two")
    assert (trial.epoch, [change["body"] for change in trial.data()]) == (2, ["two"])


async def test_another_url_is_another_baseline(site):
    async with poll(site) as first:
        await show(first, site, text="one")
    site.reply = {"text": "two"}
    async with poll(site, {"url": site.url("/other")}, state=first.state) as second:
        await show(second, site, text="two")
    assert second.events == []


async def test_requests_are_conditional_and_keep_no_cookie(site):
    date = "Mon, 01 Jan 2024 00:00:00 GMT"
    site.reply = {"headers": {"ETag": '"1"', "Last-Modified": date, "Set-Cookie": "a=b"}}
    url = site.url("/a%2Fb?sig=x%3Ay%2F").replace("127.0.0.1", "localhost")
    async with poll(site, {"url": url}, budget="site") as trial:
        await trial.until(lambda: trial.state)
        await show(trial, site, status=304)
    last = site.requests[1]
    assert (last.headers["If-None-Match"], last.headers["If-Modified-Since"]) == ('"1"', date)
    assert "Cookie" not in last.headers
    assert last.path == "/a%2Fb?sig=x%3Ay%2F"
    assert trial.events == trial.errors == []
    assert len(trial.acquired) >= len(site.requests)


async def test_down_and_up(site):
    async with poll(site, {"watch": "status"}) as trial:
        for status in (200, 429, 204, 500, 403, 200):
            await show(trial, site, status=status)
        await site.stop()
        await trial.until(lambda: len(trial.events) == 3)
    seen = [(change["event"], change["status"]) for change in trial.data()]
    assert seen == [("down", 500), ("up", 200), ("down", None)]


async def test_down_takes_so_many_failures_in_a_row(site):
    statuses = [200, 500, 500, 200, 500, 500, 200, 501, 502, 503, 504]

    async def reply(_):
        return web.Response(status=statuses.pop(0) if statuses else 200)

    site.reply = reply
    async with poll(site, {"watch": "status", "down_after": 3}) as trial:
        await trial.until(lambda: len(trial.events) == 2)
    assert [(e["event"], e["status"]) for e in trial.data()] == [("down", 503), ("up", 200)]


async def test_a_large_head_and_a_redirect_that_sets_a_cookie_are_no_outage(site):
    async def reply(request):
        if request.cookies.get("seen") == "a/b=":
            return web.Response(headers={"Content-Security-Policy": "a.example " * 10_000})
        return web.Response(status=302, headers={"Set-Cookie": "seen=a/b=", "Location": "/"})

    site.reply = reply
    async with poll(site, {"watch": "status"}) as trial:
        await trial.until(lambda: trial.state)
    assert trial.state["status"]["up"]


@pytest.mark.parametrize("status", [401, 403])
async def test_a_refusal_without_credentials_does_not_end_the_watch(site, status):
    async with poll(site, {"url": site.url("/?page=2")}) as trial:
        await show(trial, site, text="one")
        await show(trial, site, status=status)
        await show(trial, site, text="two")
    assert [change["body"] for change in trial.data()] == ["two"]


async def test_a_server_that_never_answers_is_down(site):
    async with poll(site, {"watch": "status", "timeout": 0.5}) as trial:
        await show(trial, site, status=200)
        site.reply = lambda _: asyncio.Event().wait()
        await trial.until(lambda: trial.events)
    assert trial.data()[0]["error"] == "no answer in time"


@pytest.mark.parametrize("watch", ["content", "status"])
async def test_refused_credentials_are_tried_once(site, watch):
    site.reply = {"status": 401}
    async with poll(site, {"watch": watch, "headers": {"X-Key": "k"}}, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert len(site.requests) == 1


async def test_a_body_is_bounded_after_decompression(site):
    site.reply = {"body": gzip.compress(bytes(2**26), 1), "headers": {"Content-Encoding": "gzip"}}
    tracemalloc.start()
    try:
        async with poll(site, {"max_size": 2**20}, expect=HttpError, skip_backoff=False) as trial:
            await trial.until(lambda: trial.errors)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert "larger than max_size" in trial.logs[0]


async def test_a_large_body_is_cut_to_fit_an_event(site):
    async with poll(site) as trial:
        await show(trial, site, text="one")
        await show(trial, site, body=bytes(5 * 2**20))
    assert trial.data()[0]["truncated"]


async def test_headers_follow_a_redirect_only_within_the_server(site, elsewhere):
    async def reply(request):
        target = "/next" if request.path == "/" else elsewhere.url()
        return web.Response(status=302, headers={"Location": target})

    site.reply = reply
    params = {"url": site.url(user="ann:pw@"), "headers": {"X-Key": "k"}}
    async with poll(site, params) as trial:
        await trial.until(lambda: trial.state)
    assert site.requests[1].headers["X-Key"] == "k"
    assert not {"x-key", "authorization"} & {name.lower() for name in elsewhere.requests[0].headers}


async def test_redirects_are_bounded(site):
    site.reply = {"status": 302, "headers": {"Location": "/"}}
    async with poll(site, expect=HttpError) as trial:
        await trial.until(lambda: trial.errors)
    assert "more than 10 redirects" in trial.logs[0]


async def test_no_secret_reaches_events_state_or_logs(site):
    params = {"url": site.url("/?key=${secret:k}", user="ann:url-password@")}
    async with poll(site, params, secrets={"k": "query-secret"}, expect=HttpError) as trial:
        await show(trial, site, text="one")
        await show(trial, site, text="query-secret url-password", headers={"ETag": "query-secret"})
        await show(trial, site, body=b"not gzip", headers={"Content-Encoding": "gzip"})
    assert site.requests[0].path == "/?key=query-secret"
    assert trial.data()[0]["body"] == "*** ***"
    everything = repr((trial.events, trial.state, trial.logs))
    assert "query-secret" not in everything
    assert "url-password" not in everything


async def test_a_proxy_carries_the_requests(site, elsewhere):
    async with poll(site, {"proxy": elsewhere.url()}) as trial:
        await trial.until(lambda: trial.state)
    assert (site.requests, elsewhere.requests[0].path) == ([], site.url())
