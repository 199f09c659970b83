"""A batch looks its rows up one by one, whatever size its tables had when they were analysed."""

import json
from pathlib import Path

import pytest

import everwatch
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Database, statements
from everwatch.common.settings import Settings
from tests.harness import eventually
from tests.manager.support import tickers

BATCHES = {
    f"{file.stem}.{name}": observers.SQL[name] if file.stem == "observers" else text
    for file in Path(everwatch.__file__).parent.rglob("*.sql")
    for name, text in statements(str(file)).items()
    if "unnest(" in text
}
PARTIAL = "SELECT indexname FROM pg_indexes WHERE indexdef LIKE '% WHERE %'"
FILL = """
INSERT INTO state SELECT id, 'key', '1' FROM observers;
INSERT INTO subscriptions (observer, pattern, stem) SELECT id, name, name FROM observers;
INSERT INTO inbox (observer, event_id, topic, body, source, time)
SELECT id, name, '', '', '', 0 FROM observers
"""
FILLED = ("observers", "history", "state", "subscriptions", "inbox")


def steps(plan):
    yield plan
    for below in plan.get("Plans", ()):
        yield from steps(below)


async def planned(api):
    """A connection of a batch's kind, with every such statement prepared on it."""
    settings = Settings(database_url=api.database_url, broker_url=api.broker_url)
    connection = await Database(settings, "test", size=1).connect()
    calls = {}
    for n, (name, text) in enumerate(BATCHES.items()):
        await connection.execute(f"PREPARE s{n} AS {text}")
        count = len((await connection.prepare(text)).get_parameters())
        calls[name] = f"EXPLAIN (FORMAT JSON) EXECUTE s{n}({', '.join(['NULL'] * count)})"
    return connection, calls


async def scanning(connection, calls, tables=FILLED):
    """The statements that read all of a filled table."""
    partial = {name for (name,) in await connection.fetch(PARTIAL)}
    return [
        (name, step["Relation Name"])
        for name, call in calls.items()
        for step in steps(json.loads(await connection.fetchval(call))[0]["Plan"])
        if step["Node Type"] in ("Seq Scan", "Index Scan", "Index Only Scan")
        and step["Relation Name"] in tables
        and "Index Cond" not in step
        and step.get("Index Name") not in partial
    ]


@pytest.mark.parametrize("size", [40, 200])
async def test_no_batch_reads_all_of_a_small_table(api, size):
    await api.client.apply(tickers(size, pool="idle"), allow_pending=True)
    connection, calls = await planned(api)
    await connection.execute(f"SET search_path = everwatch; {FILL}; ANALYZE")

    found = await scanning(connection, calls)
    await connection.close()
    assert len(calls) > 20
    assert not found, str(found)


async def test_plans_that_were_made_for_two_rows_go_once_the_table_has_grown(api):
    await api.client.apply(tickers(2))
    await api.sql("ANALYZE")
    connection, calls = await planned(api)
    assert await scanning(connection, calls, ["observers"])

    await api.client.apply(tickers(2000, pool="idle", prefix="n"), allow_pending=True)

    async def replanned():
        # The order itself skips a table that is being analysed or vacuumed. Upkeep tries again.
        assert await scanning(connection, calls, ["observers", "history"]) == []
        return True

    await eventually(replanned)
    await connection.close()
