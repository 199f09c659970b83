"""Brings a database to the current schema, safely when many processes start at once."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import asyncpg

from everwatch.common.postgres.database import LOCK_SCHEMA, LOCKS, Database
from everwatch.common.util.errors import EverwatchError, Misconfigured, Unavailable
from everwatch.common.util.loops import persist

MIGRATIONS = Path(__file__).parent / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


async def ensure(database: Database, before: Callable[[], Awaitable[None]]) -> None:
    """Wait for Postgres, however long it takes. If it is behind, call `before` and migrate it."""
    fatal = () if database.reached else Misconfigured
    await persist(
        "preparing the database", lambda: _ensure(database, before), only=Unavailable, unless=fatal
    )


async def _ensure(database: Database, before: Callable[[], Awaitable[None]]) -> None:
    try:
        found = await revision(database)
        if found == REVISIONS[-1]:
            return
        if found is not None and found not in REVISIONS:
            ((oldest,),) = await database.fetch("SELECT oldest_schema FROM everwatch.fleet")
            if oldest in REVISIONS:
                return
            raise EverwatchError(
                f"the database has schema {found}, from a much later Everwatch; upgrade this one"
            )
        await before()
        logging.getLogger("everwatch").info("migrating the database to schema %s", REVISIONS[-1])
        await _migrate(database)
    except asyncpg.InsufficientPrivilegeError as error:
        raise EverwatchError(f"the role needs to own the schema `everwatch`: {error}") from None


async def revision(database: Database) -> str | None:
    try:
        rows = await database.fetch("SELECT version_num FROM everwatch.alembic_version")
    except asyncpg.UndefinedTableError:
        return None
    return str(rows[0][0]) if rows else None


async def _migrate(database: Database) -> None:
    # Imported here: they add 30 MB to a process that seldom needs them.
    from sqlalchemy import NullPool
    from sqlalchemy.exc import DBAPIError
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: database.connect(tuned=False),
        poolclass=NullPool,
    )
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_upgrade)
    except DBAPIError as error:
        cause = error.orig.__cause__ if error.orig else None
        if isinstance(cause, asyncpg.InsufficientPrivilegeError):
            raise cause from None
        raise Unavailable(f"the migration failed: {cause or error.orig}") from None


def _upgrade(connection: Any) -> None:
    from alembic import command
    from alembic.config import Config

    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({LOCKS}, {LOCK_SCHEMA})")
    # IF NOT EXISTS would still need the right to create schemas.
    if connection.exec_driver_sql("SELECT to_regnamespace('everwatch')").scalar() is None:
        connection.exec_driver_sql("CREATE SCHEMA everwatch")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
