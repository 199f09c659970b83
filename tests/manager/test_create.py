import asyncio
from collections import Counter
from contextlib import suppress

import aiohttp

from tests.harness import eventually
from tests.manager.support import count, names, refused, statuses, tickers


async def test_a_seventh_is_refused_or_waits_for_a_slot(fleet):
    await asyncio.gather(fleet.manager(), *(fleet.service(name, capacity=3) for name in "ab"))
    client = fleet.client
    await refused(client.apply(tickers(7)), 409, "6 slots", "needs 7", "--allow-pending")
    assert await count(fleet, "observers") == 0
    for name in names(tickers(6)):
        await client.create(name, "ticker")
    await client.wait(*names(tickers(6)))

    await refused(client.create("seventh", "ticker"), 409, "6 slots", "6 are taken")
    waiting = await client.create("seventh", "ticker", allow_pending=True)
    assert waiting.status == "created"
    assert "is full" in waiting.reason

    await client.stop("t0")
    await eventually(lambda: "seventh" in fleet.journal.running())
    # The bound is stale now, and a recount must find the slot that a pause frees.
    await client.pause("t1")
    await client.create("eighth", "ticker")
    assert (await client.resume("t1")).changed == 1
    await refused(client.create("ninth", "ticker"), 409, "7 are taken")


async def test_racing_creates_never_overfill_a_pool(fleet):
    one, two, _ = await asyncio.gather(
        fleet.manager(), fleet.manager(), fleet.service("a", capacity=5)
    )
    calls = [
        (one, two)[n % 2].http.post("/v1/observers", json=entry)
        for n, entry in enumerate(tickers(30))
    ]
    assert Counter(reply.status for reply in await asyncio.gather(*calls)) == {201: 5, 409: 25}


async def test_racing_creates_of_one_name_or_key_make_one_observer(api):
    managers = [api.nodes[0], await api.manager()]

    async def race(entry, **headers):
        calls = [
            managers[n % 2].http.post("/v1/observers", json=entry(n), headers=headers)
            for n in range(20)
        ]
        return Counter(reply.status for reply in await asyncio.gather(*calls))

    assert await race(lambda n: {"name": "same", "kind": "ticker"}) == {201: 1, 200: 19}
    rival = lambda n: {"name": "rival", "kind": "ticker", "params": {"note": str(n)}}  # noqa: E731
    assert await race(rival) == {201: 1, 409: 19}
    keyed = await race(lambda n: {"name": f"k{n}", "kind": "ticker"}, **{"Idempotency-Key": "k"})
    assert keyed == {201: 1, 409: 19}
    await eventually(lambda: len(api.journal.running()) == 3)
    assert await count(api, "observers") == len(api.journal.starts()) == 3


async def test_a_repeated_key_does_not_bring_a_stopped_observer_back(api):
    first = await api.client.create("a", "ticker", idempotency_key="once")
    await api.client.stop("a")
    await api.client.wait("a")
    again = await api.client.create("a", "ticker", idempotency_key="once")
    assert (again.id, again.status) == (first.id, "deleted")


async def test_the_epochs_of_a_name_go_on(api):
    client = api.client
    await client.create("a", "ticker", {"cleanup": 0.2})
    await client.wait("a")
    epoch = (await client.show("a")).epoch
    for _ in range(2):
        assert (await api.http.delete("/v1/observers/a")).status == 200
    await client.wait("a")
    await refused(client.pause("a"), 409, "deleted")

    await client.create("a", "ticker")
    await client.wait("a")
    assert (await client.show("a")).epoch > epoch
    assert [each.status for each in await client.list(all=True)] == ["processing", "deleted"]


async def test_restore_takes_over_the_edited_state(api):
    client = api.client
    await refused(client.create("c", "counter", restore=True), 409, "nothing to restore")
    await client.create("c", "counter")
    await client.wait("c")
    await refused(client.edit_state("c", {"count": 1}), 409, "pause")
    await client.pause("c")
    await client.wait("c")
    shown = await client.edit_state("c", {"count": 10**6, "spare": "ws://me:hunter2@feed"})
    assert shown["spare"] == "ws://me:***@feed"
    await refused(client.edit_state("c", shown), 422, "hidden password")
    assert await client.edit_state("c", {"spare": None}) == {"count": 10**6}
    await client.stop("c")

    await client.create("c", "counter", restore=True)

    async def counts_on():
        return (await client.state("c"))["count"] > 10**6

    await eventually(counts_on)


async def test_a_waiting_observer_says_what_it_waits_for(api):
    client = api.client
    await refused(client.create("far", "ticker", pool="defualt"), 409, "did you mean 'default'")
    far = await client.create("far", "ticker", pool="gpu", allow_pending=True)
    assert "pool gpu has no live service" in far.reason
    await client.drain("a")
    assert "draining" in (await client.create("n", "ticker", allow_pending=True)).reason
    assert [service.status for service in await client.services()] == ["drained"]
    await client.drain("a", undo=True)
    await api.service("g", pool="gpu")
    await client.wait("far", "n")
    assert {o.name: o.service for o in await client.list()} == {"far": "g", "n": "a"}


async def test_an_order_is_all_or_nothing(api):
    await api.client.apply(tickers(2))
    await api.client.wait("t0", "t1")
    await refused(api.client.stop("t0", "nobody", "t1"), 404, "'nobody'")
    await refused(api.client.progress("t0", "nobody"), 404, "'nobody'")
    await refused(api.client.stop(selector=" "), 422, "selector")
    assert await statuses(api) == {"t0": "processing", "t1": "processing"}


async def test_selectors_filters_and_pages(api):
    client = api.client
    labels = {"a": {"site": "x", "beta": ""}, "b": {"site": "y'; --"}, "C": {}}
    await client.apply([{"name": n, "kind": "ticker", "labels": v} for n, v in labels.items()])
    for selector, expected in {
        "site=x": "a",
        "site == y'; --": "b",
        "site!=x": "Cb",
        "site, !beta": "b",
        "site=x,site=z": "",
        "beta=": "a",
    }.items():
        assert "".join(await statuses(api, selector)) == expected, selector
    assert [each.name for each in await client.list(search="c")] == ["C"]
    assert await client.list(kind="counter") == await client.list(service="b") == []

    await client.stop("a")
    await client.wait("a")
    await client.create("a", "ticker")
    seen, after = [], ""
    while after is not None:
        query = {"all": "true", "limit": 1, "after": after}
        page = await (await api.http.get("/v1/observers", params=query)).json()
        seen, after = seen + names(page["items"]), page["next"]
    assert seen == ["C", "a", "a", "b"]


async def test_orders_are_taken_while_the_broker_is_away(fleet):
    manager, _ = await asyncio.gather(fleet.manager(proxied=True), fleet.service("a"))
    client = fleet.client
    manager.broker.cut()
    await client.create("a", "ticker", subscribes=["x"])
    await client.publish("x", 1)
    await refused(anext(client.tail()), 503, "RabbitMQ")
    await eventually(lambda: "a" in fleet.journal.running())
    await client.stop("a")
    await client.wait("a")


async def test_without_postgres_it_answers_503_and_recovers(fleet):
    manager = await fleet.manager(proxied=True, wait=False)

    async def health():
        with suppress(aiohttp.ClientConnectorError):
            return (await fleet.http.get("/healthz")).status

    async def healthy():
        return await health() == 200

    # Before its first connection, and after.
    for cause in ("waiting for Postgres", "Postgres is unreachable"):
        manager.database.cut()
        assert await eventually(health) == 503
        await refused(fleet.client.list(), 503, cause)
        manager.database.heal()
        await eventually(healthy)
        assert await fleet.client.list() == []
    assert await manager.terminate() == 0
