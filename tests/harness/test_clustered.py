"""The cluster and the replica do what the fault tests rely on."""

import asyncio

import aiormq
import pytest

from tests.harness import eventually
from tests.harness.broker import Queue
from tests.harness.cluster import Cluster
from tests.harness.fleet import query
from tests.harness.replica import Replicated


async def fill(member):
    """A classic and a quorum queue on that node, each with two messages ready and one held."""
    connection = await aiormq.connect(member.url)
    channel = await connection.channel()
    await channel.basic_qos(prefetch_count=1)
    for kind in ("classic", "quorum"):
        await channel.queue_declare(f"x.{kind}", durable=True, arguments={"x-queue-type": kind})
        for _ in range(3):
            await channel.basic_publish(b"", routing_key=f"x.{kind}")
        await channel.basic_consume(f"x.{kind}", lambda _: None)
    return connection


async def becomes(read, value, timeout=60):
    async def equal():
        assert await read() == value
        return True

    await eventually(equal, timeout, interval=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("store", "silent"), [("khepri", True), ("mnesia", False)])
async def test_a_node_can_be_cut_off_killed_and_brought_back(tmp_path, store, silent):
    cluster = Cluster(tmp_path, store=store, partitions="pause_minority", tick=8)
    first, second, third = cluster
    try:
        await cluster.start()
        khepri = await first.evaluate("rabbit_khepri:is_enabled().")
        assert ("true" in khepri) == (store == "khepri")
        connection = await fill(third)
        full = dict.fromkeys(["classic", "quorum"], Queue(2, 1, 1))
        for member in cluster:
            await becomes(lambda member=member: cluster.queues("x", member), full, 3)
        assert await cluster.hosts("x") == {"classic": third, "quorum": third}
        await connection.close()

        cluster.isolate(third, silent=silent)
        await becomes(first.peers, {first, second})
        await becomes(lambda: cluster.queues("x"), {"quorum": Queue(3, 0, 0)})
        assert (await cluster.hosts("x"))["quorum"] is not third
        cluster.heal(third)
        await cluster.whole()

        await first.kill()
        await becomes(second.peers, {second, third})
        await cluster.start()
        assert (await cluster.queues("x", first))["quorum"] == Queue(3, 0, 0)
    finally:
        await cluster.kill()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_a_promoted_replica_lacks_only_what_was_held_back(tmp_path, mode):
    postgres = Replicated(tmp_path, mode=mode)
    try:
        await postgres.start()
        await query(postgres.url, "CREATE TABLE t AS SELECT 1 AS n")
        await postgres.hold()
        insert = asyncio.create_task(query(postgres.url, "INSERT INTO t VALUES (2)"))
        await asyncio.wait([insert], timeout=1 if mode == "sync" else 30)
        assert insert.done() == (mode == "async")
        await postgres.fail_over()
        await asyncio.gather(insert, return_exceptions=True)
        await query(postgres.url, "INSERT INTO t VALUES (3)")

        await postgres.start()
        await postgres.fail_over(behind=0.1)
        assert [n for (n,) in await query(postgres.url, "SELECT n FROM t ORDER BY n")] == [1, 3]
    finally:
        await postgres.kill()
