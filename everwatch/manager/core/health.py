"""Whether Postgres would take an order now."""

import asyncio
import math

import asyncpg

from everwatch.common.postgres.database import Database
from everwatch.common.postgres.dialling import READ_ONLY, UNREACHABLE
from everwatch.common.util.errors import Unavailable

DEADLINE = 3.0
# An update can fit in a page that a full disk already has. A new table cannot.
_GROW = "BEGIN; CREATE TABLE everwatch.health_probe AS SELECT 1 AS one; ROLLBACK"


class PostgresWatch:
    """Anyone may ask, so a test for space that has passed counts for `every` seconds."""

    def __init__(self, database: Database, every: float) -> None:
        self._database, self._every = database, every
        self._grew_at = -math.inf
        self._turn = asyncio.Lock()

    async def problem(self) -> str | None:
        """It quotes nothing of the server's, since the caller has shown no token."""
        try:
            async with asyncio.timeout(DEADLINE), self._turn:
                return await self._look()
        except Unavailable as error:
            return error.state or UNREACHABLE
        except TimeoutError:
            return UNREACHABLE

    async def _look(self) -> str | None:
        now = asyncio.get_running_loop().time()
        async with self._database.connection(DEADLINE) as connection:
            if await connection.fetchval("SHOW transaction_read_only") == "on":
                # A session keeps the setting that it began with, even once that is lifted.
                connection.terminate()
                return READ_ONLY
            if now > self._grew_at + self._every:
                try:
                    await connection.execute(_GROW)
                except asyncpg.InsufficientPrivilegeError:
                    # A role may be allowed to write rows only. Then space cannot be tested.
                    await connection.execute("ROLLBACK")
                self._grew_at = now
        return None
