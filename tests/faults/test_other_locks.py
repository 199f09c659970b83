"""Another database client holds an observer's rows in some other table. Its neighbour goes on."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import asyncpg

from everwatch.common.postgres.database import LOCK_OUTBOX, LOCKS
from everwatch.common.postgres.observers import HISTORY_LIMIT
from everwatch.observer_service.ipc.wire import LINES_KEPT
from everwatch.observer_service.supervisor.main import POOL
from tests.harness import eventually
from tests.harness.checks import reaches

SOON = 8
# Enough to take all of a service's connections.
CROWD = [f"c{n}" for n in range(POOL)]
_ID = "(SELECT id FROM everwatch.observers WHERE name = '{}')"
VICTIM, NEIGHBOUR = _ID.format("victim"), _ID.format("neighbour")
_ids = (f"job-{n}" for n in itertools.count())


@asynccontextmanager
async def holding(fleet, table, where=f"observer = {VICTIM}"):
    connection = await asyncpg.connect(fleet.database_url, ssl=False)
    try:
        await connection.execute("BEGIN")
        statement = f"SELECT 1 FROM everwatch.{table} WHERE {where} FOR UPDATE"
        await eventually(lambda: connection.fetch(statement))
        yield
    finally:
        connection.terminate()


async def give(fleet, name, **job):
    await fleet.client.publish(f"job.{name}", job, id=(id := next(_ids)))
    return id


async def has_done(fleet, name, id):
    async def done():
        return await fleet.client.state(name) == {"last": id}

    await eventually(done, SOON)


async def works(fleet, name, times=2, **job):
    for _ in range(times):
        await has_done(fleet, name, await give(fleet, name, **job))


def finds(fleet, statement):
    return eventually(lambda: fleet.sql(statement), SOON)


async def state(fleet):
    async with holding(fleet, "state"):
        await give(fleet, "victim")
        last = await give(fleet, "victim")
        await works(fleet, "neighbour")
    await has_done(fleet, "victim", last)


async def inbox(fleet, **job):
    await fleet.client.pause("victim")
    await reaches(fleet, "victim", "paused")
    id = await give(fleet, "victim", **job)
    async with holding(fleet, "inbox", f"event_id = '{id}'"):
        await fleet.client.resume("victim")
        await finds(fleet, f"SELECT FROM observers WHERE id = {VICTIM} AND owner IS NOT NULL")
        await works(fleet, "neighbour", 5)
    await has_done(fleet, "victim", id)


async def failing_event(fleet):
    await inbox(fleet, poison=True)


async def outbox(fleet):
    heard = []

    async def listen():
        async for event in fleet.client.tail("done.*"):
            heard.append(event.data)

    async def listening():
        await fleet.client.publish("done.nobody", "hello")
        return heard

    listener = asyncio.create_task(listen())
    await eventually(listening)
    # Events stay in the outbox for as long as no relay has the turn.
    relay = await asyncpg.connect(fleet.database_url, ssl=False)
    await relay.execute("SELECT pg_advisory_lock($1, $2)", LOCKS, LOCK_OUTBOX)
    first = await give(fleet, "victim")
    async with holding(fleet, "outbox", "source = 'victim'"):
        relay.terminate()
        await has_done(fleet, "victim", second := await give(fleet, "victim"))
        other = await give(fleet, "neighbour")
        await eventually(lambda: other in heard, SOON)
    await eventually(lambda: second in heard, SOON)
    listener.cancel()
    assert heard[-3:] == [other, first, second]


async def budgets(fleet):
    async with holding(fleet, "budgets", "name <> 'neighbour'"):
        jobs = {name: await give(fleet, name, draw=True) for name in CROWD}
        await works(fleet, "neighbour", draw=True)
    for name, id in jobs.items():
        await has_done(fleet, name, id)


async def an_order(fleet):
    async with holding(fleet, "budgets", "name = 'c0'"), asyncio.timeout(SOON):
        refused = await fleet.http.post("/v1/apply", json={"budgets": {"c0": {"rate": "5/s"}}})
        assert (refused.status, "has locked a row" in await refused.text()) == (503, True)


async def an_order_that_subscribes(fleet):
    group = {"name": "g", "kind": "ticker", "items": ["x", "y"]}
    await fleet.client.apply([group])
    entries = [{"name": "new", "kind": "works", "subscribes": ["new"]}, group | {"items": ["x"]}]
    async with holding(fleet, "items", "item = 'y'"), asyncio.timeout(SOON):
        assert (await fleet.http.post("/v1/apply", json={"observers": entries})).status == 503


async def history(fleet):
    await fleet.sql(f"UPDATE observers SET changes = changes + {HISTORY_LIMIT} WHERE id = {VICTIM}")
    async with holding(fleet, "history"), asyncio.timeout(SOON):
        await fleet.client.restart("victim", "neighbour")
        await works(fleet, "neighbour")


async def logs(fleet):
    await works(fleet, "victim", 1, lines=1)
    async with holding(fleet, "logs"):
        for name in ("victim", "neighbour"):
            id = await give(fleet, name, lines=LINES_KEPT)
            await finds(fleet, f"SELECT FROM logs WHERE message = '{id}' HAVING count(*) > 1")


async def beats(fleet):
    async with holding(fleet, "beats"):
        for _ in range(2):
            [(now,)] = await fleet.sql("SELECT now()")
            await asyncio.gather(works(fleet, "victim", 1), works(fleet, "neighbour", 1))
            await finds(fleet, f"SELECT FROM beats WHERE observer = {NEIGHBOUR} AND at > '{now}'")


async def backlogs(fleet):
    """An inbox that was full takes events again once it is measured as empty."""
    await fleet.sql("UPDATE fleet SET measure_at = 'infinity'")
    await fleet.sql(f"INSERT INTO backlogs VALUES ({VICTIM}, 1), ({NEIGHBOUR}, 1)")
    async with holding(fleet, "backlogs"):
        await fleet.sql("UPDATE fleet SET measure_at = now()")
        await finds(fleet, f"SELECT FROM backlogs WHERE observer = {NEIGHBOUR} AND fill = 0")
    await finds(fleet, "SELECT FROM backlogs HAVING max(fill) = 0")


CASES = state, inbox, failing_event, outbox, budgets, an_order, an_order_that_subscribes
CASES += history, logs, beats, backlogs


async def test_a_neighbour_goes_past_the_locked_rows_of_another(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=["tests.faults.lock_kinds"]))
    names = ["victim", "neighbour", *CROWD]
    await fleet.client.apply(
        [{"name": name, "kind": "works", "subscribes": [f"job.{name}"]} for name in names],
        budgets={name: {"rate": "100/s"} for name in names},
        defaults={"retry": {"initial": 0.01}},
    )
    await asyncio.gather(works(fleet, "victim", 1), works(fleet, "neighbour", 1))

    for case in CASES:
        await case(fleet)
