import asyncio

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from everwatch.common.postgres import tables
from tests.harness.fleet import Fleet

SHAPE = """
SELECT concat_ws(' ', c.relname, c.relpersistence, a.attname, format_type(a.atttypid, a.atttypmod),
                 a.attnotnull, a.attidentity, a.attcollation, pg_get_expr(d.adbin, d.adrelid),
                 pg_get_indexdef(c.oid))
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum)
WHERE c.relnamespace = 'everwatch'::regnamespace AND c.relname NOT LIKE 'alembic%' ORDER BY 1
"""


async def test_many_starting_at_once_migrate_to_exactly_the_tables(fleet, tmp_path):
    managers = await asyncio.gather(*(fleet.manager() for _ in range(4)))
    assert not any("Traceback" in manager.output() for manager in managers)

    async with Fleet(fleet.postgres, fleet.broker, tmp_path) as model:
        await model.sql("CREATE SCHEMA everwatch")
        [(lineage,)] = await fleet.sql("SELECT pg_get_functiondef('lineage'::regproc)")
        await model.sql(lineage)
        engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: asyncpg.connect(model.database_url),
            poolclass=NullPool,
        )
        async with engine.begin() as connection:
            await connection.run_sync(tables.metadata.create_all)
        expected = [row[0] for row in await model.sql(SHAPE)]
    await model.erase()
    assert len(expected) > 100
    assert [row[0] for row in await fleet.sql(SHAPE)] == expected
