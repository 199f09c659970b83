"""A node or a whole zone of a three-node broker fails."""

import asyncio
import time
from collections import Counter
from itertools import product

import pytest

from tests.faults.census import Census
from tests.faults.support import KINDS, all_tick, replaced, run_again, undisturbed
from tests.harness import eventually
from tests.harness.checks import tickers
from tests.harness.cluster import PARTITIONS, STORES
from tests.harness.fleet import TERM

pytestmark = pytest.mark.slow

LIMIT = 15
EACH = 5
# Erlang's tick in the tests that wait for the cluster to drop a silent node.
TICK = 16


def service(fleet, name, nodes, capacity=EACH):
    imports = [*KINDS, "tests.faults.relay_kinds"]
    return fleet.service(name, nodes=nodes, capacity=capacity, imports=imports)


async def populate(fleet, manager, **services):
    """Full services, each on the nodes given. The first declares the queues, through its node."""
    fleet.journal = Census(fleet.journal.path)
    first, *others = services.items()
    nodes = [await service(fleet, *first)]
    *rest, _ = await asyncio.gather(
        *(service(fleet, *other) for other in others), fleet.manager(nodes=manager)
    )
    count = EACH * len(services)
    entries = tickers(count)
    for entry in entries[::3]:
        entry |= {"kind": "sender", "params": {"every": 0.3}}
    await fleet.client.apply(entries)
    await eventually(lambda: len(fleet.journal.running()) == count)
    return [*nodes, *rest]


async def settle(fleet):
    """Wait until the fleet is more than a term old, with all at work."""
    runs = fleet.journal.running()
    await undisturbed(fleet, runs, 1.5 * TERM)
    await all_tick(fleet)
    return runs


async def zones(fleet, with_queues):
    """Service `a` alone in the zone that will be lost, `b` and a spare in the others."""
    services = {"a": [0], "b": [1]} if with_queues else {"b": [1], "a": [0]}
    await populate(fleet, [1], **services)
    await service(fleet, "spare", [2], 4 * EACH)
    return fleet.broker[0], await settle(fleet), fleet.journal.running("a")


async def moved(fleet, runs, moving, since, limit=LIMIT):
    took = await run_again(fleet, moving) - since
    assert not fleet.journal.overlaps()
    assert took < limit
    await all_tick(fleet)
    assert set(replaced(fleet, runs)) == set(moving)


async def obeys(fleet):
    """A new observer starts, hears the events of another, and stops."""
    await fleet.client.create("ear", "listener", subscribes=["counted"], allow_pending=True)
    await eventually(lambda: any(run.ticks for run in fleet.journal.starts("ear")))
    await fleet.client.stop("ear")
    await eventually(lambda: "ear" not in fleet.journal.running())


@pytest.mark.parametrize(
    ("store", "partitions", "with_queues"),
    [*product(STORES, PARTITIONS, [False]), *product(STORES, ["ignore"], [True])],
)
async def test_a_cut_off_zone_loses_its_observers(make_cluster, store, partitions, with_queues):
    fleet = await make_cluster(store=store, partitions=partitions)
    zone, runs, moving = await zones(fleet, with_queues)

    cut = time.monotonic()
    fleet.cut_zone(zone)
    await moved(fleet, runs, moving, cut)
    await undisturbed(fleet, fleet.journal.running(), TERM)
    assert not fleet.journal.running("a")

    fleet.heal_zone(zone)
    await undisturbed(fleet, fleet.journal.running(), 2 * TERM)
    await obeys(fleet)
    assert not fleet.journal.overlaps()


@pytest.mark.parametrize(("store", "with_queues"), [*product(STORES, [False, True])])
async def test_the_observers_of_a_dead_zone_move(make_cluster, store, with_queues):
    fleet = await make_cluster(store=store)
    zone, runs, moving = await zones(fleet, with_queues)

    killed = time.monotonic()
    await fleet.kill_zone(zone)
    await moved(fleet, runs, moving, killed)
    await obeys(fleet)

    # The others still have the broker to lean on.
    runs = fleet.journal.running()
    await fleet.postgres.stop()
    await undisturbed(fleet, runs, 2 * TERM)
    assert not fleet.journal.overlaps()


@pytest.mark.parametrize("store", STORES)
async def test_all_goes_on_when_the_node_with_our_queues_stops(make_cluster, store):
    fleet = await make_cluster(store=store)
    every = [0, 1, 2]
    _, b = await populate(fleet, every, a=every, b=every)
    await service(fleet, "spare", every, 4 * EACH)
    runs, moving = await settle(fleet), fleet.journal.running("b")
    ((host, _),) = Counter((await fleet.broker.hosts(fleet.prefix)).values()).most_common(1)

    await host.stop()
    stopped = time.monotonic()
    await obeys(fleet)
    await all_tick(fleet)
    assert not replaced(fleet, runs)
    await b.kill()
    await moved(fleet, runs, moving, stopped)

    runs = fleet.journal.running()
    await fleet.broker.start()
    await undisturbed(fleet, runs, 2 * TERM)
    await obeys(fleet)
    assert not fleet.journal.overlaps()


@pytest.mark.parametrize("store", STORES)
async def test_all_leave_a_node_that_keeps_its_clients_but_loses_the_others(make_cluster, store):
    fleet = await make_cluster(store=store)
    every = [0, 1, 2]
    a, _ = await populate(fleet, every, a=every, b=every)
    await service(fleet, "spare", every, 4 * EACH)
    runs, moving = await settle(fleet), fleet.journal.running("a")

    cut = time.monotonic()
    fleet.broker.isolate(fleet.broker[0])
    a.freeze()
    await moved(fleet, runs, moving, cut)
    await obeys(fleet)


@pytest.mark.parametrize("store", STORES)
async def test_a_service_that_changed_nodes_outlasts_a_restart_of_postgres(make_cluster, store):
    fleet = await make_cluster(store=store)
    _, a = await populate(fleet, [1], b=[1], a=[0])
    await service(fleet, "spare", [2], 4 * EACH)
    runs = await settle(fleet)

    await fleet.broker[0].kill()
    fleet.reroute(a, fleet.broker[2])
    await settle(fleet)
    await fleet.postgres.stop()
    await undisturbed(fleet, runs, 2 * TERM)
    await fleet.postgres.start()
    await undisturbed(fleet, runs, 2 * TERM)

    await all_tick(fleet)
    assert len(fleet.journal.starts()) == len(runs)


@pytest.mark.parametrize(("store", "how"), [*product(STORES, ["frozen node", "silent zone"])])
async def test_all_recovers_once_the_cluster_drops_a_silent_node(make_cluster, store, how):
    fleet = await make_cluster(store=store, tick=TICK)
    zone, runs, moving = await zones(fleet, with_queues=True)
    (a,) = (node for node in fleet.nodes if node.name == "a")

    if how == "frozen node":
        zone.freeze()
        await a.kill()
    else:
        fleet.cut_zone(zone, silent=True)

    async def dropped():
        return zone.node not in await fleet.broker[1].evaluate("nodes().")

    await eventually(dropped, 3 * TICK, interval=0.5)
    await moved(fleet, runs, moving, time.monotonic())
    await obeys(fleet)

    zone.thaw()
    fleet.heal_zone(zone)
    await undisturbed(fleet, fleet.journal.running(), 2 * TERM)
    assert not fleet.journal.overlaps()
