"""Calls through real managers, brokers and services."""

import asyncio
import time
from contextlib import suppress
from decimal import Decimal

import aio_pika
import pytest

import everwatch
from everwatch.common.model import calls
from everwatch.common.rabbitmq.call_link import key_of
from everwatch.manager.core.call_router import FRESH
from tests.harness import eventually

KINDS = ["tests.calls.kinds"]
# Long enough for a frozen service to keep its observers.
PATIENT = 20


async def open_desk(fleet, **manager):
    notes = fleet.folder / "notes"
    notes.touch()
    nodes = await asyncio.gather(fleet.manager(**manager), fleet.service("a", imports=KINDS))
    await fleet.client.create("desk", "desk", {"notes": str(notes)}, retry={"intervals": [60]})
    await fleet.client.wait("desk")
    return *nodes, lambda: notes.read_text().split()


def answered(client, name="desk"):
    async def epoch():
        with suppress(everwatch.CallError):
            return await client.call(name, "work", "", timeout=2)

    return eventually(epoch, 60)


async def test_replies_and_errors_by_client_command_and_http(fleet):
    await open_desk(fleet, read_token="r" * 32)
    client = fleet.client
    data = {"price": Decimal("0.10000000000000000001"), "id": 2**70, "text": "Zürich\n\0"}
    assert everwatch.exact(await client.call("desk", "echo", data)) == data
    assert await asyncio.gather(*(client.call("desk", "echo", n) for n in range(900))) == [
        *range(900)
    ]
    large = ["x" * (calls.MAX_BYTES - 2)] * 12
    assert await asyncio.gather(*(client.call("desk", "echo", each) for each in large)) == large
    assert [await client.call("desk", "count") for _ in range(2)] == [1, 2]

    slow = asyncio.create_task(client.call("desk", "slow", 60, timeout=60))
    assert await asyncio.create_task(client.call("desk", "echo", "quick")) == "quick"
    with pytest.raises(everwatch.CallTimeout):
        await client.call("desk", "slow", 60, timeout=0.2)
    with pytest.raises(everwatch.HandlerError, match="ValueError: no luck"):
        await client.call("desk", "fail")
    with pytest.raises(everwatch.UnknownMethod, match="did you mean 'echo'"):
        await client.call("desk", "ecko")
    for name in ("nobody", "", "\0", "\ud800"):
        with pytest.raises(everwatch.UnknownObserver):
            await client.call(name, "echo")

    done = await fleet.cli("call", "desk", "echo", '{"a": 1.10}')
    assert (done.returncode, done.stdout) == (0, '{"a":1.10}\n')
    done = await fleet.cli("call", "desk", "slow", "5", "--timeout", "200ms")
    assert (done.returncode, "did not answer" in done.stderr) == (1, True)
    path, body = "/v1/observers/desk/calls", '{"method": "echo", "data": 1.10, "timeout": "5s"}'
    assert await (await fleet.http.post(path, data=body)).text() == '{"reply":1.10}'
    refused = await (await fleet.http.post(path, json={"method": "fail"})).json()
    assert (refused["status"], refused["type"]) == (424, "urn:everwatch:call:handler_error")
    async with everwatch.Client(fleet.url, "r" * 32) as reader:
        with pytest.raises(everwatch.Refused, match="read-only"):
            await reader.call("desk", "echo")

    await client.pause("desk")
    with pytest.raises(everwatch.Paused):
        await client.call("desk", "echo")
    with pytest.raises(everwatch.Interrupted):
        await slow
    await client.resume("desk")
    await client.wait("desk")
    await client.call("desk", "end", False)
    with pytest.raises(everwatch.NotRunning):
        await client.call("desk", "echo")
    await client.stop("desk")
    with pytest.raises(everwatch.UnknownObserver):
        await client.call("desk", "echo")
    await client.create("homeless", "desk", pool="empty", allow_pending=True)
    with pytest.raises(everwatch.Moving, match="waiting"):
        await client.call("homeless", "echo")
    await client.create("plain", "plain_desk")
    await client.wait("plain")
    assert await client.call("plain", "echo", 1) == 1
    await client.create("pair", "desk", standby=True, allow_pending=True)
    with pytest.raises(everwatch.CallError, match="`standby`: its two copies share no state"):
        await client.call("pair", "echo")
    await client.create("group", "desk", items=["a", "b"], per_observer=1)
    with pytest.raises(everwatch.CallError, match=r"such as group\.1"):
        await client.call("group", "echo")
    await client.wait("group")
    assert await client.call("group.2", "echo", 2) == 2


async def test_nothing_is_begun_after_the_timeout_whatever_held_it_up(fleet):
    fleet.settings["term"] = PATIENT
    manager, service, notes = await open_desk(fleet)
    client = fleet.client

    async def times_out(what):
        with pytest.raises(everwatch.CallTimeout):
            await client.call("desk", "work", what, timeout=0.3)

    for node in (service, manager):
        await client.call("desk", "echo")
        node.freeze()
        await times_out(node.name)
        node.thaw()
    blocking = asyncio.create_task(client.call("desk", "block", 1.5))
    await eventually(notes, interval=0.01)
    await times_out("runner")
    await blocking
    await client.call("desk", "work", "in-time")
    assert notes() == ["block", "in-time"]


async def test_a_repeated_message_is_carried_out_once(fleet):
    _, service, notes = await open_desk(fleet)
    names, key = await fleet.names(), key_of(service.id)
    await fleet.client.call("desk", "echo")
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        exchange = await channel.get_exchange(names.stop)
        tap = await channel.declare_queue(exclusive=True)
        await tap.bind(exchange, key)
        await fleet.client.call("desk", "work", "once", timeout=60)
        seen = await eventually(lambda: tap.get(no_ack=True, fail=False))
        for body in (seen.body, b"junk", seen.body):
            await exchange.publish(aio_pika.Message(body), key)
    await fleet.client.call("desk", "work", "next")
    assert notes() == ["once", "next"]


async def test_a_death_interrupts_promptly_and_the_next_copy_answers(fleet):
    _, service, notes = await open_desk(fleet)
    client = fleet.client

    async def interrupted_by(death):
        epoch, before = await answered(client), notes()
        slow = asyncio.create_task(client.call("desk", "slow", 200, timeout=200))
        await eventually(lambda: notes() != before)
        await death()
        with pytest.raises(everwatch.Interrupted):
            await asyncio.wait_for(slow, 30)
        assert await answered(client) > epoch
        assert notes() == [*before, "slow"]

    async def kill_runners():
        for runner in service.runners():
            runner.kill()

    await interrupted_by(kill_runners)
    await fleet.service("b", imports=KINDS)
    await interrupted_by(service.kill)


async def test_calls_fail_at_once_without_the_broker_and_go_on_without_postgres(fleet):
    fleet.settings["term"] = PATIENT
    manager, _, notes = await open_desk(fleet, proxied=True)
    slow = asyncio.create_task(fleet.client.call("desk", "slow", 200, timeout=200))
    await eventually(notes)
    manager.broker.cut()
    with pytest.raises(everwatch.Interrupted):
        await slow
    with pytest.raises(everwatch.Busy, match="RabbitMQ"):
        await fleet.client.call("desk", "work", "unsent")
    manager.broker.heal()
    await answered(fleet.client)
    manager.database.cut()
    await asyncio.sleep(2 * FRESH)
    await fleet.client.call("desk", "work", "sent")
    assert notes() == ["slow", "sent"]


@pytest.mark.slow
async def test_calls_cross_a_cluster_and_outlast_a_node(make_cluster):
    fleet = await make_cluster()
    notes = fleet.folder / "notes"
    await fleet.service("a", nodes=[0, 2], imports=KINDS)
    await fleet.manager(nodes=[1])
    await fleet.client.create("desk", "desk", {"notes": str(notes)})
    await answered(fleet.client)
    replied = []

    async def keep_calling():
        while True:
            with suppress(everwatch.CallError):
                await fleet.client.call("desk", "work", mark := time.time_ns(), timeout=1)
                replied.append(str(mark))
            await asyncio.sleep(0.01)

    calling = asyncio.create_task(keep_calling())
    await eventually(lambda: len(replied) > 10)
    await fleet.broker[0].kill()
    before = len(replied)
    await eventually(lambda: len(replied) > before + 10, 90)
    calling.cancel()
    begun = notes.read_text().split()
    assert len(begun) == len(set(begun))
    assert set(replied) <= set(begun)
