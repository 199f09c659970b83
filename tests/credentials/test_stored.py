"""Stored secrets on a fleet, and the list that confines each entry."""

import asyncio
import json

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from everwatch import literal
from everwatch.cli.manifests.entries import EntryTypes
from everwatch.common.postgres import schema
from everwatch.common.util.keyring import new_key
from everwatch.manager.operations.secrets import SQL
from tests.credentials.kinds import digest
from tests.harness import eventually
from tests.manager.support import count, refused, tickers

OLD, NEW = new_key(), new_key()
OPERATOR = {"EVERWATCH_SECRET_OPKEY": "from-a-variable"}


def service(fleet, name, *keys, **options):
    return fleet.service(
        name, imports=["tests.credentials.kinds"], encryption_keys=[*keys], **options
    )


def bot(name, secret="token", **params):
    params = {"say": f"${{secret:{secret}}}", **params}
    return {"name": name, "kind": "bot", "params": params, "secrets": [secret]}


async def says(fleet, name, text):
    async def said():
        return await fleet.client.state(name) == {"said": digest(text), "keys": []}

    await eventually(said)


async def becomes(fleet, name, status, reason=""):
    async def there():
        now = await fleet.client.show(name)
        assert now.status == status and reason in now.reason
        return now

    return await eventually(there)


async def test_a_secret_from_its_setting_to_its_deletion(fleet):
    await asyncio.gather(
        fleet.manager(encryption_keys=[OLD]), service(fleet, "a", OLD, env=OPERATOR)
    )
    client = fleet.client
    greeting = "Hi ${secret:opkey}"
    await refused(client.create("t", "bot", {"say": greeting}), 422, "`secrets`", "literal")
    await client.create("tenant", "bot", {"say": literal(greeting)})
    await client.create("fits", "bot", {"short": literal("${secret:a}")})
    await refused(client.create("t", "bot", {"short": literal("${secret:ab}")}), 422, "short")
    made = await fleet.cli("create", "own", "-k", "bot", "-p", f"say={greeting}")
    assert made.returncode == 0, made.stderr
    await says(fleet, "tenant", greeting)
    await says(fleet, "own", "Hi from-a-variable")

    await client.apply([bot("b"), bot("done", more="once"), bot("away")])
    await becomes(fleet, "b", "retrying", "everwatch secret set")
    await client.pause("away")
    told = await fleet.cli("secret", "set", "token", input="revoked-planted\n")
    assert told.stdout == "set token; restart ordered for 2 observers\n"
    await becomes(fleet, "b", "failed", "refused: ***")
    await becomes(fleet, "done", "failed")

    await client.set_secret("token", "planted-2")
    await says(fleet, "b", "planted-2")
    await becomes(fleet, "done", "completed")
    assert (await client.set_secret("token", "planted-2")).restarted == 0
    assert (await client.set_secret("token", "planted-3")).restarted == 1
    await says(fleet, "b", "planted-3")
    await client.resume("away")
    await says(fleet, "away", "planted-3")
    assert (await client.show("tenant")).epoch == 1

    tables = await fleet.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'everwatch'")
    dump = [await fleet.sql(f"SELECT * FROM {table}") for (table,) in tables]
    everything = [[tuple(row) for rows in dump for row in rows], await client.secrets()]
    assert "planted" not in str([*everything, *(node.output() for node in fleet.nodes)])

    await client.set_secret("opkey", "stored-comes-first")
    await says(fleet, "own", "Hi stored-comes-first")
    assert (await client.delete_secret("token")).restarted == 2
    await becomes(fleet, "b", "retrying", "there is no secret 'token'")
    assert [each.name for each in await client.secrets()] == ["opkey"]
    await refused(client.delete_secret("token"), 404)
    for name, value in (("a.b", "x"), ("a", ""), ("a", "x" * 70_000)):
        await refused(client.set_secret(name, value), 422)

    await client.apply(tickers(3000, pool="idle"), allow_pending=True)
    connection = await asyncpg.connect(fleet.database_url)
    plan = await connection.fetch(f"EXPLAIN {SQL['users']}", "token")
    await connection.close()
    assert "observers_secrets" in str([tuple(row) for row in plan])


async def test_keys_change_and_no_observer_restarts(fleet):
    _, _, behind = await asyncio.gather(
        fleet.manager(encryption_keys=[OLD]),
        service(fleet, "a", OLD, NEW),
        service(fleet, "behind", OLD, pool="other"),
    )
    await fleet.client.set_secret("token", "value")
    await fleet.client.apply([bot("b")])
    await says(fleet, "b", "value")

    await fleet.manager(encryption_keys=[NEW, OLD])
    await refused(fleet.client.rekey(), 409, "'behind' lacks the key")
    await fleet.client.set_secret("fresh", "value")
    await fleet.client.apply([bot("c", "fresh") | {"pool": "other"}])
    await becomes(fleet, "c", "retrying", "which EVERWATCH_ENCRYPTION_KEYS lacks")
    await behind.terminate()
    assert (await fleet.cli("secret", "rekey")).stdout.startswith("moved 1 secret;")
    assert await count(fleet, "observers", "name = 'b' AND epoch = 1 AND generation = 1") == 1

    await service(fleet, "ahead", NEW, pool="later")
    await fleet.client.apply([bot("d") | {"pool": "later"}])
    await says(fleet, "d", "value")


async def test_the_migration_lists_what_is_used_and_keeps_the_meaning(fleet):
    def to_first_release(connection):
        from alembic import command
        from alembic.config import Config

        connection.exec_driver_sql("CREATE SCHEMA everwatch")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(config, "0001")

    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: asyncpg.connect(fleet.database_url),
        poolclass=NullPool,
    )
    async with engine.begin() as connection:
        await connection.run_sync(to_first_release)
    old = '{"params":{"say":"é 5$${secret:opkey}","more":{"$${secret:key}":1.10}}}'
    await fleet.sql(
        "INSERT INTO observers (name, kind, pool, spec, labels, status, reason, event)"
        " VALUES ('old', 'bot', 'default', $1, '{}', 'created', '', 'created')",
        old,
    )
    step = json.dumps({"name": "old", "spec": old})
    await fleet.sql(
        "INSERT INTO rollout_steps (rollout, n, name, action, before, after)"
        " VALUES (1, 0, 'old', 'update', $1, $1)",
        step,
    )
    await asyncio.gather(fleet.manager(), service(fleet, "a", env=OPERATOR))

    new = old.replace("5$", "5$$")[:-1] + ',"secrets":["opkey"]}'
    specs = "SELECT spec::text, before ->> 'spec', after ->> 'spec' FROM observers, rollout_steps"
    assert tuple((await fleet.sql(specs))[0]) == (new, new, new)
    await fleet.client.restart("old")
    await says(fleet, "old", "é 5$from-a-variable")
    await refused(fleet.client.set_secret("a", "b"), 409, "EVERWATCH_ENCRYPTION_KEYS")


async def test_a_group_gets_its_secret_and_an_item_reads_none(fleet):
    await asyncio.gather(
        fleet.manager(encryption_keys=[OLD]), service(fleet, "a", OLD, env=OPERATOR)
    )
    client = fleet.client
    await client.set_secret("token", "first")
    entry = bot("g", headers={"X-Key": "planted-header"})
    await client.apply([entry | {"items": ["${secret:opkey}", "b"], "per_observer": 1}])
    await says(fleet, "g.1", "first")
    assert (await client.set_secret("token", "second")).restarted == 2
    await client.add_items("g", "c")
    for name in ("g.1", "g.2", "g.3"):
        await says(fleet, name, "second")
    exported = await client.export()
    assert "planted" not in str(
        [exported, await client.list(), await client.diff([entry | {"items": ["b"]}])]
    )
    assert not (await client.apply(exported)).updated
    typed = EntryTypes([]).entry({"name": "g", "kind": "bot", "items": ["${secret:opkey}"]})
    assert "secrets" not in typed
