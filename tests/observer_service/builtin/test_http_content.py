"""What counts as a change of a page."""

import hashlib
import itertools
import subprocess
import sys

import pytest
from aiohttp import web

from everwatch import Fatal
from everwatch.observer_service.builtin import content
from everwatch.observer_service.builtin.fetcher import FULL_EVERY
from tests.observer_service.builtin.test_http import poll, show

HTML = {"content_type": "text/html"}


def happened(trial):
    return [event["event"] for event in trial.data()]


@pytest.mark.parametrize(
    ("body", "content_type", "word"),
    [
        ('<meta charset="windows-1251">Цена'.encode("cp1251"), "text/html", "Цена"),
        ('<?xml version="1.0" encoding="koi8-r"?><a>Цена</a>'.encode("koi8-r"), "text/xml", "Цена"),
        ("Цена".encode("utf-16"), "text/plain; charset=utf-8", "Цена"),
        ("5 €".encode("cp1252"), "text/html; charset=iso-8859-1", "5 €"),
        ("Цена".encode(), "text/html; charset=nonsense", "Цена"),
    ],
)
def test_text_is_decoded_as_in_a_browser(body, content_type, word):
    assert word in content.watched(body, content_type, None, False)


PAGE = """<title>T</title><style>p {}</style><script>var t = 1</script><!-- 12 ms -->
<p id=a data-n=1>One <b>t</b>wo<br>three<span hidden>h</span><i style="display: none">n</i>
<table><tr><td>a<td>1<tr><td>long<td>2</table>"""
DATA = '{"b": [{"p": 1.123456789012345678, "n": "x"}, {"p": 0.00001230, "n": 1e400}], "a": %s}'
FEED = "<rss><item><title><![CDATA[A & B]]></title><link>/1</link></item></rss>"


@pytest.mark.parametrize(
    ("body", "media", "select", "visible", "expected"),
    [
        (PAGE, "text/html", None, True, "One two\nthree\na 1\nlong 2"),
        (PAGE, "text/html", "#a b", False, "<b>t</b>"),
        (PAGE, "text/html", "td:first-child", True, "a\nlong"),
        ("<div>a<div>b</div></div>", "text/html", "div", True, "a\nb"),
        (PAGE, "text/html", "title", True, "T"),
        (PAGE, "text/html", "script", True, "var t = 1"),
        (FEED, "application/rss+xml", "item", True, "A & B\n/1"),
        ("a <b\nc", "text/plain", None, True, "a <b\nc"),
        (DATA % 1, "application/json", "$.b[*].p", False, "1.123456789012345678\n0.00001230"),
        (DATA % 1, "application/json", "b[?@.p > 1].n", False, "x"),
        (DATA % 1, "text/html", ".b[1]", False, '{\n  "n": 1e400,\n  "p": 0.00001230\n}'),
        (DATA % 10**30, "application/json", "a", False, str(10**30)),
        (DATA % "null", "application/json", "a", False, "null"),
    ],
)
def test_what_is_watched(body, media, select, visible, expected):
    assert content.watched(body.encode(), media, select, visible) == expected


@pytest.mark.parametrize(
    ("body", "select"), [(PAGE, "#b"), (PAGE, "$.a"), (DATA % 1, "#a"), (DATA % 1, "c"), ("", "a")]
)
def test_what_matches_nothing(body, select):
    with pytest.raises(content.Unmatched):
        content.watched(body.encode(), "", select, False)


def test_a_diff_shows_only_what_changed_even_in_one_long_line():
    assert content.diff("a\nb\nc", "a\nx\nc\nd") == "@@ -2,1 +2,1 @@\n-b\n+x\n@@ -3,0 +4,1 @@\n+d"
    before = "".join(f"<p>{number}</p>" for number in range(30_000))
    after = before.replace(">777<", ">new<")
    assert content.diff(before, after).splitlines()[1:] == ["-<p>777</p>", "+<p>new</p>"]


def test_a_pattern_cannot_block_the_runner(monkeypatch):
    monkeypatch.setattr(content, "PATTERN_TIME", 0.02)
    with pytest.raises(content.HttpError, match="pattern 1 of ignore"):
        content.without("a" * 100 + "!", ["(a|aa)+$"])


@pytest.mark.parametrize(
    ("params", "why"),
    [
        ({"select": "p["}, "invalid CSS selector"),
        ({"select": "$.["}, "JSON path"),
        ({"ignore": ["("]}, "not a regular expression"),
        ({"select": "p", "watch": "status"}, "need watch: content"),
        ({"down_after": 2}, "needs watch: status"),
    ],
)
async def test_a_bad_option_is_named(site, params, why):
    async with poll(site, params, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert why in trial.reason


async def test_only_the_selected_text_less_what_is_ignored_can_change(site):
    price, ticks = "5", itertools.count()

    async def reply(_):
        tick = next(ticks)
        page = f"<p>{tick}<div id=x class=c{tick}><p>Cost {price}<p>at {tick}</div>"
        return web.Response(text=page, **HTML)

    site.reply = reply
    async with poll(site, {"select": "#x", "text": True, "ignore": [r"^at \d+$"]}) as trial:
        await trial.until(lambda: len(site.requests) > 3)
        await trial.crash()
        price, seen = "6", len(site.requests)
        await trial.until(lambda: len(site.requests) > seen + 3)
    [change] = trial.data()
    assert change["body"].startswith("Cost 6\nat ")
    assert change["diff"] == "@@ -1,1 +1,1 @@\n-Cost 5\n+Cost 6"


async def test_without_a_diff_no_text_is_kept(site):
    async with poll(site, {"diff": False}) as trial:
        await show(trial, site, text="one")
        await show(trial, site, text="two")
    assert (trial.data()[0]["diff"], "text" in trial.state) == (None, False)


async def test_a_selector_that_stops_matching_is_reported_once(site):
    async with poll(site, {"select": "b"}) as trial:
        for page in ("<b>1", "<i>1", "<i>2", "<b>1", "<i>1", "<b>2"):
            await show(trial, site, text=page, **HTML)
    assert happened(trial) == ["unmatched", "matched", "unmatched", "changed"]
    assert "select matches nothing" in trial.logs[0]


@pytest.mark.parametrize(
    ("first", "events"),
    [({"status": 404}, 1), ({"status": 410}, 1), ({"text": "<p>"}, 1), ({"status": 503}, 0)],
)
async def test_what_appears_is_a_change_but_the_end_of_an_outage_is_not(site, first, events):
    site.reply = first
    async with poll(site, {"select": "b"}) as trial:
        await show(trial, site, **first)
        await trial.crash()
        await show(trial, site, text="<b>on sale")
    assert [event["diff"] for event in trial.data()] == [
        "@@ -0,0 +1,1 @@\n+<b>on sale</b>"
    ] * events


OPTIONS = [{"select": "b"}, {"text": True}, {"ignore": "1"}, {"headers": {"Accept-Language": "de"}}]


async def test_no_changed_option_is_a_change(site):
    async def reply(request):
        return web.Response(text=f"<b>1</b>{request.headers.get('Accept-Language')}", **HTML)

    site.reply, state = reply, {}
    for params in [{}, *OPTIONS, {}, {"diff": False}, {}]:
        async with poll(site, params, state=state) as trial:
            seen = len(site.requests)
            await trial.until(lambda seen=seen: len(site.requests) > seen + 2)
        assert trial.events == []
        state = trial.state


@pytest.mark.parametrize(
    ("params", "page", "events"),
    [({}, "<b>1", []), ({}, "<b>2", ["changed"]), *((each, "<b>1", []) for each in OPTIONS)],
)
async def test_the_state_of_the_first_release_is_a_baseline(site, params, page, events):
    digest = hashlib.sha256(b"<b>1").hexdigest()
    state = {"content": {"url": site.url(), "digest": digest, "conditions": {"If-None-Match": "1"}}}
    site.reply = {"text": page}
    async with poll(site, params, state=state) as trial:
        await show(trial, site, text=page)
        assert happened(trial) == events
        await show(trial, site, text="<b>3")
    assert trial.data()[-1]["diff"].count("\n-") == 1


async def test_a_page_that_the_first_release_saw_without_its_cookie_has_not_changed(site):
    async def reply(request):
        if request.path == "/":
            return web.Response(status=302, headers={"Set-Cookie": "a=b", "Location": "/page"})
        return web.Response(text=request.headers.get("Cookie", "none"))

    site.reply = reply
    state = {"content": {"url": site.url(), "digest": hashlib.sha256(b"none").hexdigest()}}
    async with poll(site, state=state) as trial:
        await trial.until(lambda: "rhythm" in trial.state)
    assert trial.events == []


def validated(request, text):
    """A page whose validator never changes."""
    status = 304 if "If-None-Match" in request.headers else 200
    return web.Response(status=status, text=text if status == 200 else None, headers={"ETag": "1"})


async def test_validators_do_not_follow_a_redirect(site):
    target = None

    async def reply(request):
        if target and request.path == "/":
            return web.Response(status=302, headers={"Location": target})
        return validated(request, request.path)

    site.reply = reply
    async with poll(site) as trial:
        for target in (None, "/v1", "/v2"):  # noqa: B007
            seen = len(site.requests)
            await trial.until(lambda seen=seen: len(site.requests) > seen + 5)
    assert [event["body"] for event in trial.data()] == ["/v1", "/v2"]
    assert not any("If-None-Match" in r.headers for r in site.requests if r.path != "/")


async def test_a_wrong_validator_hides_a_change_briefly_and_only_once(site):
    async def reply(request):
        return validated(request, "one" if len(site.requests) == 1 else "two")

    site.reply = reply
    async with poll(site) as trial:
        await trial.until(lambda: len(site.requests) > FULL_EVERY + 3)
    assert happened(trial) == ["changed"]
    conditional = ["If-None-Match" in request.headers for request in site.requests]
    assert conditional[: FULL_EVERY + 3] == [False, *[True] * (FULL_EVERY - 1), False, False, False]


def test_a_runner_loads_no_page_library_until_it_needs_one():
    code = "import sys; from everwatch.observer_service import builtin; builtin.register((), ())"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    )
    heavy = {"aiohttp", "turbohtml", "w3lib", "regex", "rapidfuzz", "jsonpath_rfc9535"}
    assert not heavy & set(loaded.split())
