"""`/healthz` is 200 only while Postgres would take an order."""

import asyncio

from tests.harness import eventually, throughout
from tests.harness.checks import tickers
from tests.harness.fleet import query

OURS = "FROM pg_stat_activity WHERE datname = current_catalog AND application_name ^@ 'everwatch'"
NO_SPACE = """CREATE FUNCTION no_space() RETURNS event_trigger LANGUAGE plpgsql
AS 'BEGIN RAISE disk_full; END'"""


async def test_a_full_or_read_only_postgres_is_not_healthy(fleet):
    await fleet.manager()

    async def becomes(status, text):
        async def answered():
            response = await fleet.http.get("/healthz")
            return response.status == status and text in await response.text()

        await eventually(answered)

    # Filling a real disk needs the right to mount one. This fails as that would.
    await fleet.sql(NO_SPACE)
    await fleet.sql("CREATE EVENT TRIGGER no_space ON ddl_command_end EXECUTE FUNCTION no_space()")
    await becomes(503, "out of disk space")
    await fleet.sql("DROP EVENT TRIGGER no_space")
    await becomes(200, "ok")

    await fleet.sql(f"ALTER DATABASE {fleet.prefix} SET default_transaction_read_only = on")
    await fleet.sql(f"SELECT pg_terminate_backend(pid) {OURS}")
    await becomes(503, "read-only")
    await query(fleet.postgres.url, f"ALTER DATABASE {fleet.prefix} RESET ALL")
    await becomes(200, "ok")


async def test_a_short_idle_session_timeout_ends_no_connection(fleet):
    await fleet.sql(f"ALTER DATABASE {fleet.prefix} SET idle_session_timeout = '500ms'")
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply(tickers(3))
    await eventually(lambda: len(fleet.journal.running()) == 3)

    async def sessions():
        return {row["pid"] for row in await fleet.sql(f"SELECT pid {OURS}")}

    async def undisturbed():
        return (await fleet.http.get("/healthz")).status == 200 and before <= await sessions()

    before = await sessions()
    await throughout(undisturbed, 2, interval=0.6)
    assert len(fleet.journal.starts()) == 3
