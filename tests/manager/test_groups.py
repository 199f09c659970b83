"""Groups and standby rows on a real fleet, judged by what the observers did."""

import asyncio
import json
from collections import Counter

import pytest

from everwatch.cli.client.errors import Refused, Unfinished
from tests.harness import eventually, throughout
from tests.harness.journal import _executes as executes

KINDS = ["tests.manager.feed_kinds"]


async def start(fleet, *names, **settings):
    services = (fleet.service(name, imports=KINDS, **settings) for name in names)
    return (await asyncio.gather(fleet.manager(), *services))[1:]


def entry(fleet, name, note="", **fields):
    params = {"folder": str(fleet.folder), "note": note}
    return {"name": name, "kind": "packed", "params": params, **fields}


def live(fleet):
    return [r for r in fleet.journal.starts() if r.end is None and executes(r.pid)]


def shares(fleet):
    """The items of each running copy, as it last wrote them."""
    files = ((run.name, fleet.folder / f"{run.name}@{run.pid}") for run in live(fleet))
    return sorted((name, file.read_text()) for name, file in files if file.exists())


async def refused(call, words):
    with pytest.raises(Refused, match=words):
        await call


async def test_a_group_is_one_thing_whose_items_change_as_it_runs(fleet):
    await start(fleet, "a", processes=2)
    client, group = fleet.client, entry(fleet, "g", per_observer=2, labels={"x": "y"})
    await client.apply([group | {"items": list("abcde")}, entry(fleet, "h.1")])
    await client.stop("h.1")
    await client.wait("g", "h.1")
    await eventually(lambda: shares(fleet) == [("g.1", "a b"), ("g.2", "c d"), ("g.3", "e")])
    assert len({run.pid for run in live(fleet)}) == 2
    [shown] = await client.list()
    assert (shown.status, shown.reason) == ("processing", "5 items on 3 observers")
    assert [one.name for one in await client.list(status="processing", service="a")] == ["g"]
    assert [one.name for one in await client.list(group="g")] == ["g.1", "g.2", "g.3"]
    assert [(one.name, one.item_count) for one in await client.list(item="c")] == [("g.2", 2)]
    assert (await client.overview()).statuses["processing"] == 3

    changed = await client.change_items("g", add=list("bfgh"), remove=["a", "z"])
    assert (changed.added, changed.removed) == (3, 1)
    await client.remove_items("g", "c", "d")
    await eventually(lambda: shares(fleet) == [("g.1", "b f"), ("g.3", "e g"), ("g.4", "h")])
    assert [len(fleet.journal.starts(name)) for name in ("g.1", "g.3")] == [1, 1]
    assert [(x.item, x.observer) for x in await client.items("g.3")] == [("e", "g.3"), ("g", "g.3")]

    # No hint is sent for this, so only a renewal can bring it.
    await fleet.sql(
        "WITH i AS (UPDATE items SET item = 'i' WHERE item = 'h' RETURNING observer)"
        " UPDATE observers SET dealt = dealt + 1 FROM i WHERE id = i.observer"
    )
    await eventually(lambda: ("g.4", "i") in shares(fleet))

    exported = await client.export()
    assert exported.observers == [group | {"items": list("befgi")}]
    assert (await client.apply(exported)).unchanged == (await client.apply([group])).unchanged == 1
    await client.apply([group | {"per_observer": 1, "items": list("befg")}])
    await eventually(lambda: sorted(items for _, items in shares(fleet)) == list("befg"))
    assert len(fleet.journal.starts("g.1")) == 1

    await refused(client.create(**entry(fleet, "g.1")), "group 'g'")
    await refused(client.create(**entry(fleet, "g.99")), "group 'g' keeps this name")
    await refused(client.apply([entry(fleet, "k.2"), entry(fleet, "k", items=[])]), "keeps this")
    await client.create(**entry(fleet, "m.7"))
    await refused(client.create(**entry(fleet, "m", items=["a"])), "'m.7' exists")
    await refused(client.add_items("m.7", "a"), "no group")
    await client.stop("m.7")
    await refused(client.apply([entry(fleet, "g")]), "is a group")
    await refused(client.stop("g.1"), "part of an entry")
    await refused(client.add_items("g", ""), "printable")
    await refused(client.state("g"), "is a group")
    await refused(client.create(**entry(fleet, "n", standby=True, subscribes=["a"])), "no inbox")
    await refused(
        client.create(**entry(fleet, "n", per_observer=1, items=[*map(str, range(99))])), "no room"
    )

    assert (await client.pause(selector="x=y")).names == ["g"]
    await client.add_items("g", "j")
    assert (await client.wait("g")).statuses == {"paused": 1}
    await eventually(lambda: not live(fleet))
    assert (await client.resume("g")).changed == 1
    await client.wait("g")
    before = await eventually(lambda: len(shares(fleet)) == 5 and shares(fleet))

    # A restore puts every item where it was.
    await client.apply([entry(fleet, "other", labels={"x": "y"})], prune="x=y", max_prune=1)
    assert (await client.wait("g")).statuses == {"deleted": 1}
    await client.stop("other")
    await client.create(**group | {"per_observer": 1}, restore=True)
    await eventually(lambda: shares(fleet) == before)

    bad = entry(fleet, "g", "broken", items=["b", "x"], per_observer=1)
    with pytest.raises(Unfinished, match="broken on purpose"):
        await client.wait_rollout((await client.apply([bad], rollback=True)).rollout, timeout=40)
    await eventually(lambda: sorted(items for _, items in shares(fleet)) == list("befgj"))
    assert not fleet.journal.overlaps()

    # So does the undo of a prune, which a first batch sets off by failing late.
    before = shares(fleet)
    late = {"fault": "fatal", "when": str(fleet.folder / "fail")}
    slow = {"name": "slow", "kind": "ticker", "params": {"cleanup": 2}, "labels": {"x": "y"}}
    await client.apply([slow, group | {"per_observer": 1}])
    await client.wait("slow")
    options = {"prune": "x=y", "max_prune": 2, "rollback": {"batch": 2, "healthy_for": 0.1}}
    applied = await client.apply([{"name": "late", "kind": "faulty", "params": late}], **options)
    await eventually(lambda: not shares(fleet))
    (fleet.folder / "fail").touch()
    with pytest.raises(Unfinished, match="rolled back"):
        await client.wait_rollout(applied.rollout, timeout=40)
    await eventually(lambda: shares(fleet) == before)


async def test_items_on_the_command_line(fleet):
    await start(fleet, "a")
    sheet = fleet.folder / "feed.csv"
    sheet.write_text(
        f'name,kind,params.folder,items,per_observer\ng,packed,{fleet.folder},"[007, b]",1\n'
    )
    assert (await fleet.cli("apply", "-f", sheet, "--wait")).returncode == 0
    changed = await fleet.cli("items", "g", "--add", "c", "--remove", "b", "--wait")
    assert changed.stdout == "g: 1 item added, 1 removed\n"
    listed, shown, diff = await asyncio.gather(
        fleet.cli("items", "g", "-o", "json"),
        fleet.cli("show", "g", "--item", "c"),
        fleet.cli("diff", "-f", sheet),
    )
    assert json.loads(listed.stdout) == [
        {"item": "007", "observer": "g.1"},
        {"item": "c", "observer": "g.2"},
    ]
    assert shown.stdout.split()[:2] == ["name", "g.2"]
    assert "~ g (update, with no restart)\n    items added: b\n    items removed: c" in diff.stdout


async def test_a_diff_says_whether_a_change_restarts(fleet):
    await start(fleet, "a")

    def group(password, **fields):
        return entry(fleet, "g", f"wss://me:{password}@feed.example", **{"items": ["a"]} | fields)

    async def restarts(changed):
        [change] = (await fleet.client.diff([changed])).changes
        return change.restarts

    await fleet.client.apply([group("first")])
    assert not await restarts(group("first", items=["b"], standby=True, max_per_service=2))
    assert await restarts(group("second", items=["b"]))
    await fleet.client.pause("g")
    assert not await restarts(group("second"))


async def test_max_per_service_holds_through_failover_drain_and_rebalance(fleet):
    a, _, _ = await start(fleet, "a", "b", "c")
    client, group = fleet.client, entry(fleet, "g", per_observer=1, items=list("abcdef"))

    def spread():
        return Counter(run.service for run in live(fleet))

    await client.apply([group | {"max_per_service": 2}])
    await eventually(lambda: spread() == {"a": 2, "b": 2, "c": 2})
    await a.kill()

    async def says_why():
        return "max_per_service of 2" in (await client.show("g")).reason

    await eventually(says_why)
    await client.drain("b")
    await throughout(lambda: spread() == {"b": 2, "c": 2}, 1)
    services = {service.name: service for service in await client.services()}
    assert "max_per_service" in services["b"].reason
    assert not services["c"].covered
    await client.apply([group | {"max_per_service": 6}])
    await eventually(lambda: spread() == {"c": 6})
    await client.drain("b", undo=True)

    async def rebalanced():
        return (await client.rebalance()).names

    await eventually(rebalanced)
    await eventually(lambda: spread() == {"b": 3, "c": 3})
    await client.apply([group | {"max_per_service": 1}])
    await eventually(lambda: spread() == {"b": 1, "c": 1})
    assert not fleet.journal.overlaps()


async def test_the_copies_of_a_pair_keep_apart_and_take_turns(fleet):
    await start(fleet, "a")
    client, quiet = fleet.client, fleet.folder / "quiet"

    def places(name):
        return sorted(run.service for run in live(fleet) if run.name == name)

    async def says(name, words):
        return words in (await client.show(name)).reason

    await client.apply([entry(fleet, "p", standby=True), entry(fleet, "g", items=["x"])])
    await client.wait("p", "g")
    assert await says("p", "both copies are on service a")
    b = await fleet.service("b", imports=KINDS)
    await client.apply([entry(fleet, "g", items=["x"], standby=True)])
    await client.add_items("g", "y")
    await client.wait("g")
    await eventually(lambda: places("p") == places("g.1") == ["a", "b"])
    await eventually(lambda: shares(fleet).count(("g.1", "x y")) == 2)
    assert [(one.name, one.services) for one in await client.list()] == [
        ("g", ["a", "b"]),
        ("p", ["a", "b"]),
    ]

    # The first to restart has no data, so the other must stay.
    await client.wait("p")
    quiet.touch()
    old = [run for run in live(fleet) if run.name == "p"]
    await client.apply([entry(fleet, "p", "new", standby=True)])

    def left():
        return sum(run in live(fleet) for run in old)

    await eventually(lambda: left() == 1)
    await throughout(lambda: left() == 1, 2.5)
    assert (await client.progress("p")).pending == 1
    quiet.unlink()
    await client.wait("p")
    await eventually(lambda: left() == 0 and places("p") == ["a", "b"])

    await client.restart("g")
    await b.terminate()
    await client.wait("p", "g")
    for name in ("p", "g.1"):
        runs = fleet.journal.starts(name)
        for run in runs:
            assert run.end is None or any(
                other.start < run.end and (other.end is None or other.end > run.end + 1)
                for other in runs
            )

    await client.apply([entry(fleet, "p", "new", standby=True, max_per_service=1)])
    await eventually(lambda: says("p", "down to one copy"))
    await client.apply([entry(fleet, "g", items=["x"])])
    await eventually(lambda: places("g.1") == ["a"])
    await client.stop("p", "g")
    await client.wait("p", "g")
    assert not live(fleet)


async def test_a_new_observer_takes_the_room_of_a_second_copy(fleet):
    await start(fleet, "a", "b")
    limits = {"per_observer": 1, "max_per_service": 1, "standby": True}
    await fleet.client.apply([entry(fleet, "g", items=["x"], **limits)])
    await eventually(lambda: shares(fleet) == [("g.1", "x")] * 2)
    await fleet.client.add_items("g", "y")
    await eventually(lambda: shares(fleet) == [("g.1", "x"), ("g.2", "y")])
    assert sorted(run.service for run in live(fleet)) == ["a", "b"]
    assert len(fleet.journal.starts("g.1")) == 2


async def test_a_stopped_groups_copies_count_against_its_successors_limit(api):
    group = {"name": "g", "kind": "ticker", "per_observer": 1, "max_per_service": 1}
    await api.client.apply([group | {"items": ["x"], "params": {"cleanup": 1}}])
    [old] = await eventually(api.journal.starts)
    await api.client.stop("g")
    await api.client.apply([group | {"items": ["x", "y"]}], allow_pending=True)
    [_, new] = await eventually(lambda: api.journal.starts()[1:] and api.journal.starts())
    assert old.end and old.end < new.start


async def test_a_name_that_another_pool_once_had_is_not_placed_there(fleet):
    await asyncio.gather(start(fleet, "a"), fleet.service("b", pool="other", imports=KINDS))
    await fleet.client.apply([entry(fleet, "g", standby=True)])
    await fleet.client.stop("g")
    await fleet.client.apply([entry(fleet, "g", standby=True, pool="other")])
    await eventually(lambda: [run.service for run in live(fleet)] == ["b", "b"])
    assert (await fleet.client.rebalance()).moves == []


async def test_an_observer_that_has_ended_gets_no_new_items(fleet):
    await start(fleet, "a")
    client = fleet.client

    async def completed():
        return (await client.show("g")).status == "completed"

    await client.create("g", "once", items=["a", "b"], per_observer=3)
    for add, remove, observer in (("c", [], "g.2"), ("d", ["a"], "g.3")):
        await eventually(completed)
        await client.change_items("g", add=[add], remove=remove)
        assert (await client.items("g"))[-1].observer == observer
    await eventually(lambda: fleet.journal.starts("g.3"))


async def test_a_restore_into_smaller_observers_keeps_every_item(api):
    group = {"name": "g", "kind": "ticker", "allow_pending": True}
    await api.client.create(**group, items=list("abcde"), per_observer=3)
    await api.client.stop("g")
    await api.client.create(**group, per_observer=2, restore=True)
    assert [each.item for each in await api.client.items("g")] == list("abcde")


YAML = """\
- name: trades
  kind: websocket
  items: [btcusdt@trade, ethusdt@trade]
  per_observer: 200
  standby: true
  params:
    url: wss://feed.example/ws
    subscribe: {method: SUBSCRIBE, params: ["${item}"], id: 1}   # repeats for each item
    unsubscribe: {method: UNSUBSCRIBE, params: ["${item}"], id: 2}
    items_per_frame: 50
    frame_every: 250ms
    id: [s, t]
"""
TOML = """\
[[observers]]
name = "trades"
kind = "websocket"
items = ["btcusdt@trade", "ethusdt@trade"]
per_observer = 200
standby = true

[observers.params]
url = "wss://feed.example/ws"
subscribe = {method = "SUBSCRIBE", params = ["${item}"], id = 1}
unsubscribe = {method = "UNSUBSCRIBE", params = ["${item}"], id = 2}
items_per_frame = 50
frame_every = "250ms"
id = ["s", "t"]
"""


async def test_a_group_in_yaml_and_toml(fleet):
    # The service only makes the kind known. It is gone before anything could dial the feed.
    [service] = await start(fleet, "a")
    await service.terminate()
    (yaml := fleet.folder / "feed.yaml").write_text(YAML)
    (toml := fleet.folder / "feed.toml").write_text(TOML)
    applied = await fleet.cli("apply", "-f", yaml, "--allow-pending")
    assert applied.returncode == 0, applied.stderr
    [shown] = await fleet.client.list()
    assert (shown.name, shown.item_count, shown.observers) == ("trades", 2, 1)
    [exported] = (await fleet.client.export()).observers
    assert exported["standby"] and exported["params"]["subscribe"]["params"] == ["${item}"]
    diff = await fleet.cli("diff", "-f", toml)
    assert (diff.returncode, "1 unchanged" in diff.stdout) == (0, True), diff
