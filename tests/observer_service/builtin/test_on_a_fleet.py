"""The built-in kinds on real services."""

import asyncio
import json
import os
import resource
from bisect import bisect_left

from aiohttp import web

from tests.harness import eventually
from tests.observer_service.builtin.servers import serving, socket
from tests.observer_service.builtin.test_command import FAMILY, gone

CROWD = int(os.environ.get("BUDGET_OBSERVERS", "400"))


async def events_of(fleet, name):
    return [line.event for line in await fleet.client.history(name)]


async def test_a_silent_socket_and_a_clean_close_reconnect(fleet, site, elsewhere):
    site.reply, elsewhere.reply = socket("1"), socket("1", close=True)
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.create("quiet", "websocket", {"url": site.url(scheme="ws")}, stall_after=1)
    await fleet.client.create("closing", "websocket", {"url": elsewhere.url(scheme="ws")})
    await eventually(lambda: len(site.requests) > 1 and len(elsewhere.requests) > 1)
    assert 0.99 <= site.requests[1].at - site.requests[0].at < 1 + 2

    async def explained():
        quiet, closing = [await fleet.client.history(name) for name in ("quiet", "closing")]
        assert any(t.event == "stalled" and "no data for 1s" in t.reason for t in quiet)
        assert any("closed the connection" in t.reason for t in closing)
        return (await fleet.client.show("quiet")).last_data_at

    await eventually(explained)


async def test_a_pair_retries_a_403_and_shares_the_accounts_tries(fleet, site):
    site.reply = {"status": 403}
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    params = {"url": site.url(scheme="ws"), "headers": {"X-Key": "k"}}
    await fleet.client.create("feed", "websocket", params, standby=True)
    waiting = "SELECT FROM observers WHERE status = 'retrying' AND due_at > now() + interval '30s'"
    await eventually(lambda: fleet.sql(f"{waiting} HAVING count(*) = 2"))

    site.reply = socket("1")
    await fleet.client.restart("feed")
    await eventually(lambda: fleet.sql("SELECT FROM state HAVING count(*) < 2"))


async def test_a_budget_holds_at_the_start_after_a_drop_and_after_a_failover(fleet, site):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    connected = set()

    async def reply(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        connected.add(transport := request.transport)
        try:
            await connection.receive()
        finally:
            connected.discard(transport)
        return connection

    async def all_back(requests):
        await eventually(
            lambda: len(site.requests) >= requests and len(connected) == CROWD,
            timeout=30 + CROWD / 40,
        )

    async def throttled():
        return any("budget feed" in each.reason for each in await fleet.client.list())

    site.reply = reply
    await asyncio.gather(
        fleet.manager(), fleet.service("a", capacity=CROWD), fleet.service("b", capacity=CROWD)
    )
    await fleet.client.apply(
        [{"name": f"w{n}", "params": {"url": site.url(f"/{n}", "ws")}} for n in range(CROWD)],
        defaults={"kind": "websocket", "budget": "feed"},
        budgets={"feed": {"rate": "100/s"}},
    )
    await eventually(throttled)
    await all_back(CROWD)
    for transport in list(connected):
        transport.abort()
    await all_back(2 * CROWD)
    busiest = max(await fleet.client.services(), key=lambda service: service.running)
    await next(node for node in fleet.nodes if node.pid == busiest.pid).kill()
    await all_back(2 * CROWD + busiest.running)
    times = sorted(request.at for request in site.requests)
    peak = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
    print(f"peak {peak}; first start {times[CROWD - 1] - times[0]:.1f}s; moved {busiest.running}")
    assert peak <= 100


async def test_a_cold_runners_first_request_is_on_time_and_a_long_wait_is_shown(fleet, site):
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply(budgets={"api": {"rate": "1/3s"}})
    await fleet.client.create("page", "http", {"url": site.url(), "every": 0.01}, budget="api")
    await eventually(lambda: len(site.requests) > 1)
    assert site.requests[1].at - site.requests[0].at >= 3

    async def shown():
        history = [(line.event, line.reason) for line in await fleet.client.history("page")]
        return {("throttled", "waiting for budget api"), ("unthrottled", "running")} <= {*history}

    await eventually(shown)


async def test_a_rate_limit_holds_back_the_whole_budget(fleet, site, elsewhere):
    site.reply = {"status": 429, "headers": {"Retry-After": "4"}}
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply(budgets={"api": {"rate": "100/s"}})
    await fleet.client.create("told", "http", {"url": site.url()}, budget="api")

    async def told():
        return "error" in await events_of(fleet, "told")

    await eventually(told)
    await fleet.client.create("other", "http", {"url": elsewhere.url()}, budget="api")
    await eventually(lambda: elsewhere.requests)
    assert elsewhere.requests[0].at - site.requests[0].at >= 4


async def test_a_webhook_reports_lifecycle_events_once_its_receiver_is_back(fleet, site):
    site.reply = {"status": 503}
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    options = {"subscribes": ["everwatch.observer.*"], "retry": {"intervals": [0.05]}}
    await fleet.client.create("alerts", "webhook", {"url": site.url()}, **options)
    await fleet.client.create("f", "faulty", {"fault": "fatal"})
    await eventually(lambda: len(site.requests) > 12)
    site.reply, refused = {"status": 204}, len(site.requests)
    await eventually(lambda: b"observer.failed" in site.requests[-1].body)
    events = [json.loads(request.body) for request in site.requests[refused:]]
    assert [event["data"]["event"] for event in events] == await events_of(fleet, "f")
    assert {event["source"] for event in events} == {"f"}
    assert (await fleet.client.show("alerts")).parked == 0


async def test_a_file_resumes_and_a_program_dies_with_its_service(fleet):
    log, pids = fleet.folder / "app.txt", fleet.folder / "pids"
    log.write_text("one\n")
    allowed = {"allow_folders": [str(fleet.folder)], "allow_programs": ["sh"]}
    _, first = await asyncio.gather(fleet.manager(), fleet.service("a", **allowed))
    await fleet.client.create("hold", "ticker", subscribes=["file.#"])
    await fleet.client.create("log", "file", {"path": str(log)})
    await fleet.client.create(
        "sh", "command", {"command": ["sh", "-c", f"exec >{pids}; {FAMILY} wait"]}
    )
    family = await eventually(lambda: pids.exists() and pids.read_text())

    async def read(*lines):
        return [item.data["line"] for item in await fleet.client.inbox("hold")] == list(lines)

    await eventually(lambda: read("one"))
    await first.kill(alone=True)
    await eventually(gone(family))
    log.write_text("one\ntwo\n")
    await fleet.service("b", **allowed)
    await eventually(lambda: read("one", "two"))


async def test_the_largest_snapshot_reaches_a_subscriber_and_a_tail(fleet, site):
    snapshot = '{"bids":"' + "1" * (15 * 2**20 - 11) + '"}'
    site.reply = socket(snapshot, '{"update":1}')
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    async with serving() as receiver:
        receiver.reply = {}
        await fleet.client.create("hook", "webhook", {"url": receiver.url()}, subscribes=["book"])
        await fleet.client.wait("hook")
        tail = fleet.client.tail("book", subscribed=(subscribed := asyncio.Event()).set)
        first = asyncio.ensure_future(anext(tail))
        await subscribed.wait()
        params = {"url": site.url(scheme="ws"), "topic": "book"}
        await fleet.client.create("book", "websocket", params)
        expected = [json.loads(snapshot), {"update": 1}]
        assert [(await first).data, (await anext(tail)).data] == expected
        await tail.aclose()
        await eventually(lambda: len(receiver.requests) == 2)
    assert [json.loads(request.body)["data"] for request in receiver.requests] == expected
