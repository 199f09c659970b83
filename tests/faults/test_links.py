"""One of a service's two links fails, for many terms."""

import asyncio
import gc
import time
import weakref
from contextlib import suppress
from itertools import product

import pytest

from everwatch.cli.local.ports import LOOPBACK
from everwatch.common.postgres.database import Database
from everwatch.common.rabbitmq.connection import Connection
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Unavailable
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.ownership.start_queue import Delivery
from everwatch.observer_service.supervisor.requests.commits import Queued
from tests.faults.support import (
    all_tick,
    fails_over,
    populate,
    replaced,
    runs_exactly,
    service,
    undisturbed,
    witnessed,
)
from tests.harness import eventually
from tests.harness.checks import holds, reaches
from tests.harness.fleet import TERM

CASES = {
    f"{link}-{how}": (link, how)
    for link, how in product(("database", "broker"), ("cut", "reset", "silence"))
}


def effort(node):
    """Seconds of CPU, lines of log, and connections made."""
    cpu = sum(node.family()[0].cpu_times()[:2])
    return cpu, len(node.output().splitlines()), node.database.accepted + node.broker.accepted


async def keep_breaking(nodes):
    while True:
        for node in nodes:
            link, how = CASES[node.name]
            getattr(getattr(node, link), how)()
        await asyncio.sleep(1)


async def test_one_bad_link_restarts_nothing_and_a_stop_still_arrives(fleet):
    _, *nodes = await populate(fleet, CASES, each=6, proxied=True)
    # It takes every message that comes back, and would run the observer if it could.
    await service(fleet, "spare", 36)
    runs = fleet.journal.running()
    doomed = [min(fleet.journal.running(name)) for name in CASES]
    before, began = [effort(node) for node in nodes], time.monotonic()

    breaking = asyncio.create_task(keep_breaking(nodes))
    try:
        await undisturbed(fleet, runs, 3 * TERM)
        await fleet.client.stop(*doomed)
        stopped = [runs.pop(name) for name in doomed]
        await eventually(lambda: fleet.journal.running().keys() == runs.keys())
        await undisturbed(fleet, runs, 2 * TERM)
    finally:
        breaking.cancel()

    assert {run.outcome for run in stopped} == {"CancelledError"}
    seconds = time.monotonic() - began
    for node, earlier in zip(nodes, before, strict=True):
        cpu, lines, connections = (b - a for a, b in zip(earlier, effort(node), strict=True))
        assert cpu < seconds / 5, node.name
        assert lines < 20, node.name
        assert connections < 25 * seconds, node.name
        assert "Traceback" not in node.output()
        node.database.heal()
        node.broker.heal()
    for name in doomed:
        await reaches(fleet, name, "deleted")
    await holds(fleet, 30)
    await witnessed(fleet, CASES)
    await all_tick(fleet)
    assert not replaced(fleet, runs)
    assert len(fleet.journal.starts()) == 36
    await fails_over(fleet, nodes[-1])


async def test_a_service_that_loses_its_links_in_turn_gives_way_without_overlap(fleet):
    _, a, b = await populate(fleet, "ab", proxied=True)
    await service(fleet, "spare", 20)
    runs = fleet.journal.running()
    a.database.silence()
    b.broker.silence()
    await undisturbed(fleet, runs, 2 * TERM)

    a.broker.cut()
    b.database.cut()

    await eventually(lambda: len(fleet.journal.running("spare")) == 20)
    await all_tick(fleet)
    assert len(fleet.journal.starts()) == 40
    assert not fleet.journal.overlaps()


async def test_a_balancer_that_hangs_up_reads_as_an_outage(fleet):
    calls = []

    def hang_up(_, writer):
        writer.write_eof()
        calls.append(writer)

    async with await asyncio.start_server(hang_up, LOOPBACK) as balancer:
        url = f"amqp://{LOOPBACK}:{balancer.sockets[0].getsockname()[1]}/"
        node = await service(fleet, "a", 1, broker_url=url, wait=False)
        await eventually(lambda: len(calls) > 20)
        await node.kill()
        for writer in calls:
            writer.close()

    assert "RabbitMQ is unreachable" in node.output()
    assert "Traceback" not in node.output()


@pytest.mark.parametrize("instead", [None, ConnectionResetError, Unavailable])
async def test_a_cancellation_that_a_driver_drops_still_ends_the_task(fleet, instead):
    """A lapse cancels every task just as their sockets end, and then waits for them all."""
    settings = Settings(database_url=fleet.database_url, broker_url=fleet.broker_url)
    database, broker = Database(settings, "test", size=1), Connection(lambda: None)
    await broker.open(settings, "test")

    async def call(scope):
        async with scope():
            asyncio.current_task().cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
            if instead:
                raise instead("closed")

    tasks = [asyncio.create_task(call(scope)) for scope in (database.connection, broker.guard)]
    await asyncio.wait(tasks)
    database.close()
    broker.abort()

    assert [task.cancelled() for task in tasks] == [True, True]


async def test_a_service_comes_back_from_one_lapse_after_another(fleet):
    _, a = await populate(fleet, "a", proxied=True)

    for _ in range(8):
        a.database.cut()
        a.broker.cut()
        await eventually(lambda: not fleet.journal.running())
        a.database.heal()
        a.broker.heal()
        await eventually(fleet.journal.running)

    await runs_exactly(fleet, [f"t{n}" for n in range(10)])
    assert not fleet.journal.overlaps()
    assert "Traceback" not in a.output()


@pytest.mark.parametrize("record", [Slot, Delivery, Queued])
def test_what_a_lapsed_session_leaves_can_be_collected(record):
    """Each of these refers back to the session that holds it."""
    session = type("Session", (), {})()
    session.held = record(**dict.fromkeys(record.__struct_fields__, session))
    left = weakref.ref(session)

    del session
    gc.collect()

    assert left() is None
