"""Orders under managers that die, messages that go astray, and failovers."""

import asyncio
import random
from contextlib import asynccontextmanager
from functools import partial
from itertools import product

import aio_pika
import asyncpg
import pytest

from everwatch.cli.client.errors import Unreachable
from everwatch.common.model import messages
from everwatch.common.model.messages import Report, Signal, Start
from tests.faults.support import all_tick, populate, replaced, runs_exactly, service, undisturbed
from tests.harness import eventually
from tests.harness.checks import reaches, tickers
from tests.harness.fleet import TERM

# Stops an order's transaction for as long as the test holds lock 1 (early) or 2 (in its COMMIT).
GATES = """
CREATE FUNCTION everwatch.gate() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int); RETURN new; END';
CREATE TRIGGER early AFTER INSERT ON everwatch.history
    FOR EACH ROW WHEN (new.event IN ('created', 'stop')) EXECUTE FUNCTION everwatch.gate(1);
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON everwatch.history INITIALLY DEFERRED
    FOR EACH ROW WHEN (new.event IN ('created', 'stop')) EXECUTE FUNCTION everwatch.gate(2);
"""
AT_A_GATE = "SELECT FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = $1"


@pytest.fixture
async def gates(fleet):
    connection = await asyncpg.connect(fleet.database_url)
    yield connection
    connection.terminate()


@asynccontextmanager
async def amqp(fleet):
    async with await aio_pika.connect(fleet.broker_url) as connection:
        yield await connection.channel()


async def post(fleet, key, *bodies, exchange=""):
    """One that reaches no queue raises, or the test would show nothing."""
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel(on_return_raises=True)
        target = await channel.get_exchange(exchange) if exchange else channel.default_exchange
        for body in bodies:
            await target.publish(aio_pika.Message(messages.encode(body)), key)


async def ticket(fleet, name):
    statement = "SELECT id, ticket FROM observers WHERE name = $1 AND status <> 'deleted'"
    return Start(*(await fleet.sql(statement, name))[0])


async def carried_out_once(fleet, names):
    for name in names:
        await reaches(fleet, name, "deleted")
        assert [run.outcome for run in fleet.journal.starts(name)] == ["CancelledError"]
        events = [line.event for line in await fleet.client.history(name)]
        assert events == ["created", "started", "stop", "deleted"]


async def test_a_manager_killed_inside_an_order_leaves_all_of_it_or_none(fleet, gates):
    manager, _ = await asyncio.gather(fleet.manager(), service(fleet, "a", 1))
    await gates.execute(GATES)

    for (gate, name), verb in product([(1, "early"), (2, "late")], ["create", "stop"]):
        arguments = (name, "ticker", {}) if verb == "create" else (name,)
        before, after = ([], [name]) if verb == "create" else ([name], [])
        await gates.execute("SELECT pg_advisory_lock($1)", gate)
        call = asyncio.create_task(getattr(manager.client, verb)(*arguments))
        await eventually(lambda: fleet.sql(AT_A_GATE, fleet.prefix))
        await manager.kill()
        await gates.execute("SELECT pg_advisory_unlock($1)", gate)
        with pytest.raises(Unreachable):
            await call

        # What was committed needs no manager to be carried out.
        await runs_exactly(fleet, after if name == "late" else before)
        manager = await fleet.manager()
        await getattr(manager.client, verb)(*arguments)
        await runs_exactly(fleet, after)

    await carried_out_once(fleet, ["early", "late"])


async def test_an_accepted_order_outlives_its_manager(fleet):
    _, unheard, heard, _ = await asyncio.gather(
        *(fleet.manager(proxied=True) for _ in range(3)), service(fleet, "a", 4)
    )
    await heard.client.apply(tickers(2))
    await runs_exactly(fleet, ["t0", "t1"])

    unheard.broker.silence()
    for manager, old, new in ((unheard, "t0", "n0"), (heard, "t1", "n1")):
        await manager.client.create(new, "ticker", {})
        await manager.client.stop(old)
        await manager.kill()
    await fleet.nodes[0].kill()

    await runs_exactly(fleet, ["n0", "n1"])
    assert len(fleet.journal.starts()) == 4
    await fleet.manager()
    await carried_out_once(fleet, ["t0", "t1"])


async def test_two_managers_given_the_same_orders_carry_each_out_once(fleet):
    *managers, _, _ = await asyncio.gather(
        fleet.manager(), fleet.manager(), service(fleet, "a", 15), service(fleet, "b", 15)
    )
    names = [f"t{n}" for n in range(30)]

    await asyncio.gather(*(m.client.create(n, "ticker", {}) for n in names for m in managers))
    await runs_exactly(fleet, names)
    await asyncio.gather(*(m.client.stop(name) for name in names for m in managers))

    await runs_exactly(fleet, [])
    await carried_out_once(fleet, names)


async def test_old_messages_in_any_order_change_nothing(fleet):
    _, *nodes = await populate(fleet, "ab", each=5)
    await service(fleet, "spare", 5)
    names, old = [f"t{n}" for n in range(10)], fleet.journal.running()
    starts = [await ticket(fleet, name) for name in names]
    await fleet.client.restart(*names[:4])
    await fleet.client.pause(*names[4:8])
    await fleet.client.stop(*names[8:])
    await fleet.client.wait(*names)
    await fleet.client.resume(*names[4:6])
    await fleet.client.create("t9", "ticker", {})
    wanted = [*names[:6], "t9"]
    await eventually(lambda: len(replaced(fleet, old)) == 10 and len(fleet.journal.starts()) == 17)
    await runs_exactly(fleet, wanted)
    runs = fleet.journal.running()

    twins = [await ticket(fleet, name) for name in wanted]
    again = random.Random(1).sample(2 * (starts + twins), 2 * len(starts + twins))
    queues = await fleet.names()
    await post(fleet, queues.start("default"), *again)
    for node in fleet.nodes[1:]:
        await post(fleet, queues.home(node.id), *again)
        signals = [Signal(end=[(s.id, 1)]) for s in again if s in starts]
        await post(fleet, str(node.id), *signals, exchange=queues.stop)
    await post(
        fleet,
        (await fleet.names()).state,
        *([Report(s.id, 1, 9, "error", "retrying", "old")] for s in starts),
    )

    await undisturbed(fleet, runs, TERM)
    await runs_exactly(fleet, wanted)
    assert len(fleet.journal.starts()) == 17
    assert "retrying" not in {observer.status for observer in await fleet.client.list(all=True)}
    for node in nodes:
        await node.kill()
    await fleet.client.stop("t0", "t1")
    await runs_exactly(fleet, wanted[2:])
    assert not fleet.journal.overlaps()


async def test_reports_count_in_their_own_order_and_a_lost_one_is_made_good(fleet, tmp_path):
    manager, _ = await asyncio.gather(fleet.manager(), service(fleet, "a", 2))
    trigger = tmp_path / "trigger"
    params = {"fault": "raise", "when": str(trigger)}
    await fleet.client.create("x", "faulty", params, retry={"initial": "1h", "max": "1h"})
    await fleet.client.create("y", "ticker", {})
    await runs_exactly(fleet, ["x", "y"])
    await manager.kill()
    trigger.touch()

    async def lose_reports():
        async with amqp(fleet) as channel:
            return (
                await (await channel.get_queue((await fleet.names()).state)).purge()
            ).message_count

    await eventually(lose_reports)
    y = (await ticket(fleet, "y")).id
    await fleet.manager()

    async def tell(*numbers):
        await post(
            fleet,
            (await fleet.names()).state,
            *([Report(y, 1, n, "error", "retrying", str(n))] for n in numbers),
        )
        await eventually(lambda: fleet.sql("SELECT FROM observers WHERE seq = $1", max(numbers)))

    await tell(2, 2, 4)
    await tell(4, 3, 2, 1, 5)

    reasons = [line.reason for line in await fleet.client.history("y") if line.event == "error"]
    assert reasons == ["2", "4", "5"]
    await reaches(fleet, "x", "retrying")


async def test_a_stale_start_message_takes_no_slot(fleet):
    manager, a = await asyncio.gather(fleet.manager(), service(fleet, "a", 1))
    await a.terminate()
    await fleet.client.apply(tickers(2), allow_pending=True)
    stale = await ticket(fleet, "t1")
    await fleet.client.pause("t1")
    await fleet.client.resume("t1")
    await manager.kill()
    async with amqp(fleet) as channel:
        await (await channel.get_queue((await fleet.names()).start("default"))).purge()
    await post(
        fleet,
        (await fleet.names()).start("default"),
        stale,
        await ticket(fleet, "t0"),
        await ticket(fleet, "t1"),
    )

    await service(fleet, "b", 1)

    assert list(await eventually(fleet.journal.running)) == ["t0"]


async def test_a_claim_or_a_release_whose_reply_is_lost_leaks_no_slot(fleet):
    _, a = await asyncio.gather(fleet.manager(), service(fleet, "a", 5, proxied=True))
    names = [f"t{n}" for n in range(5)]

    lost = a.database.swallow_reply(b"last_owner = me.id", skip=1)
    await fleet.client.apply(tickers(5))
    await runs_exactly(fleet, names)
    assert lost.is_set()
    assert {run.epoch for run in fleet.journal.starts()} == {1}

    # An order's new reason is in the values of the statement just before the COMMIT.
    lost = a.database.swallow_reply(b"`everwatch resume` starts it again", skip=1)
    await fleet.client.pause(*names)
    await runs_exactly(fleet, [])
    assert lost.is_set()

    await fleet.client.apply(tickers(5, "n"))
    await runs_exactly(fleet, [f"n{n}" for n in range(5)])
    assert len(fleet.journal.starts()) == 10


@pytest.mark.parametrize("how", ["kill", "freeze"])
async def test_the_last_order_wins_a_race_with_a_failover(fleet, how):
    verbs = ("pause", "resume", "restart", "stop", None)
    plans = {f"t{n}": plan for n, plan in enumerate(product(verbs, repeat=3))}
    _, a = await populate(fleet, "a", each=len(plans))
    await service(fleet, "b", len(plans))
    wanted = dict.fromkeys(plans, "resume")

    async def give(step):
        for verb in filter(None, verbs):
            names = [n for n, plan in plans.items() if plan[step] == verb and wanted[n] != "stop"]
            await fleet.client.order(verb, *names)
            wanted.update({name: verb for name in names if verb != "restart"})

    a.freeze(alone=True)
    await give(0)
    if how == "kill":
        await asyncio.gather(a.kill(), give(1))
    else:
        await give(1)
        await eventually(partial(fleet.journal.running, "b"), interval=0.01)
        a.thaw()
    await give(2)

    await fleet.client.wait(*plans)
    running = [name for name, verb in wanted.items() if verb == "resume"]
    await runs_exactly(fleet, running)
    paused = {observer.name for observer in await fleet.client.list(status="paused")}
    assert paused == {name for name, verb in wanted.items() if verb == "pause"}
    await a.kill()
    fillers = tickers(len(plans) - len(running), "n", every=1)
    await fleet.client.apply(fillers)
    await runs_exactly(fleet, running + [entry["name"] for entry in fillers])
    await all_tick(fleet)
    assert not fleet.journal.overlaps()
