"""Connections to Postgres, on which every call has a deadline."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import asyncpg

from everwatch.common.postgres.dialling import FAILURES, Dialler, unavailable
from everwatch.common.settings import Settings
from everwatch.common.util.errors import RowLocked, Unavailable
from everwatch.common.util.loops import cancellable

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

# Advisory locks: (LEASES, service id), and (LOCKS, one of the rest).
LEASES, LOCKS = 0x45574C45, 0x45574C4F
LOCK_SCHEMA, LOCK_ORDERS, LOCK_OUTBOX, LOCK_ANNOUNCE, LOCK_ARRANGING = range(5)

# For most calls, and for those whose work grows with the fleet.
DEADLINE, LONG = 30.0, 300.0
# How long work that others queue behind waits for a lock. Our own are held for less.
PATIENCE = 0.1

# Our idle sessions are in use: they wait in a pool, or hold a lease. One whose client has gone
# must end even while it waits for a lock.
_SESSION = (
    "SET idle_session_timeout = 0; SET client_connection_check_interval = 1000; SET jit = off; "
)
# Batches join an array to an index. A plan that was cached while the table was small would scan
# it whole instead, and tables here grow a thousandfold between two runs of ANALYZE. With
# each row read priced high, looking ten rows up is cheaper than any scan of more than ten.
_INDEX_PLANS = (
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; "
    "SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_bitmapscan = off; "
    "SET cpu_index_tuple_cost = 100"
)
# Data, integrity and syntax errors: repeating the call cannot help.
_OUR_FAULT = ("21", "22", "23", "42")

_LOG = """logged AS (
    INSERT INTO everwatch.history
        (observer, n, event, status, reason, service, epoch, attempt, failing)
    SELECT id, changes, event, status, reason, service, epoch, attempt, failing FROM changed
), announced AS (
    INSERT INTO everwatch.announcements (observers, ns)
    SELECT array_agg(id), array_agg(changes) FROM changed HAVING count(*) > 0
)"""
BODY = """CASE WHEN inbox.shared IS NULL THEN inbox.body
ELSE (SELECT bodies.body FROM everwatch.bodies WHERE bodies.id = inbox.shared) END"""


def statements(module_file: str) -> dict[str, str]:
    """The statements in the `.sql` file beside a module, each under a line `-- name: x`.

    `{log}` stands for the two steps that append the rows of `changed` to their histories, and
    `{body}` for the body of a row of `inbox`, wherever that is stored.
    """
    text = Path(module_file).with_suffix(".sql").read_text(encoding="utf-8")
    text = text.replace("{log}", _LOG).replace("{body}", BODY)
    _, *parts = re.split(r"^-- name: (\w+)$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def columns(rows: Any, count: int) -> list[Any]:
    """Rows as one array a column, for `unnest`."""
    return list(zip(*rows, strict=True)) or [()] * count


def patient(seconds: float) -> str:
    """The statement that limits a transaction's waits for locks."""
    return f"SET LOCAL lock_timeout = {round(seconds * 1000)}"


class Database:
    """A pool. `scans` suits statements that read much of a table, the default suits batches."""

    def __init__(self, settings: Settings, role: str, *, size: int, scans: bool = False) -> None:
        self._dialler = Dialler(settings.database_url.get_secret_value(), role)
        self._size, self._scans = size, scans
        # A frozen client must not keep its locks for longer than it keeps its observers, whether it
        # stopped between two statements or while it was being sent a result.
        idle = round(settings.term * 1000)
        self._begin = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = {idle}"
        self._session = f"{_SESSION}SET tcp_user_timeout = {idle}; "
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None
        self._deadlines: set[asyncio.Timeout] = set()
        self.down: Unavailable | None = None
        self.failures = 0
        self.pooled = self.reached = False

    async def connect(self, *, tuned: bool = True) -> Connection:
        """A connection outside the pool."""
        connection = await self._dialler.dial(
            statement_cache_size=0 if self.pooled else 200, max_cached_statement_lifetime=0
        )
        self.reached, known = True, self.pooled
        try:
            async with _within(self._dialler.timeout):
                await self._prepare(connection, tuned)
        except BaseException as error:
            connection.terminate()
            raise unavailable(error) if isinstance(error, FAILURES) else error from None
        if self.pooled and not known:
            connection.terminate()
            return await self.connect(tuned=tuned)
        return connection

    async def _prepare(self, connection: Connection, tuned: bool) -> None:
        # A pooler invents the process id that it gives to its clients.
        same = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}"
        self.pooled |= await connection.execute(same) == "SELECT 0"
        if tuned and not self.pooled:
            await connection.execute(self._session + ("" if self._scans else _INDEX_PLANS))

    @asynccontextmanager
    async def connection(self, deadline: float = DEADLINE) -> AsyncIterator[Connection]:
        """A connection from the pool. Raises `Unavailable` for whatever a retry could cure."""
        if self.down:
            raise Unavailable(str(self.down), self.down.state)
        pool = self._pool or await self._make_pool()
        try:
            async with _within(deadline) as timeout:
                self._deadlines.add(timeout)
                try:
                    held = await pool.acquire()
                    try:
                        yield cast(Connection, held)
                    except (asyncio.CancelledError, *FAILURES):
                        # Releasing would wait for a server that may never answer.
                        with suppress(asyncpg.InterfaceError):  # The pool already took it back.
                            held.terminate()
                        raise
                    finally:
                        await pool.release(held)
                finally:
                    self._deadlines.discard(timeout)
        except FAILURES as error:
            if str(getattr(error, "sqlstate", "")).startswith(_OUR_FAULT):
                raise
            self.failures += 1
            raise unavailable(error) from None

    @asynccontextmanager
    async def transaction(
        self, deadline: float = DEADLINE, *, lock: int | None = None, patience: float = 0.0
    ) -> AsyncIterator[Connection]:
        """A transaction, optionally under one of the advisory locks.

        With `patience`, it raises `RowLocked` once it has waited so long for any other lock.
        """
        locking = "" if lock is None else f"; SELECT pg_advisory_xact_lock({LOCKS}, {lock})"
        if patience:
            locking += f"; {patient(patience)}"
        async with self.connection(deadline) as connection:
            await connection.execute(self._begin + locking)
            try:
                yield connection
            except FAILURES as error:
                if patience and isinstance(error, asyncpg.LockNotAvailableError):
                    await connection.execute("ROLLBACK")
                    raise RowLocked("another database client has locked a row") from None
                raise
            except Exception:
                await connection.execute("ROLLBACK")
                raise
            await connection.execute("COMMIT")

    async def fetch(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(statement, *arguments)

    def mark(self, down: Unavailable | None) -> None:
        """While Postgres is known to be away, calls fail at once rather than at their deadline."""
        self.down = down
        for timeout in self._deadlines if down else ():
            if not timeout.expired():
                timeout.reschedule(0)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()

    async def _make_pool(self) -> asyncpg.Pool[asyncpg.Record]:
        async def connect(*_: object, **__: object) -> Connection:
            return await self.connect()

        async def keep(_: object) -> None:
            """No reset, which would cost a round trip and undo our settings."""

        self._pool = await asyncpg.create_pool(
            min_size=0, max_size=self._size, max_queries=2**62, connect=connect, reset=keep
        )
        return self._pool


@asynccontextmanager
async def _within(deadline: float) -> AsyncIterator[asyncio.Timeout]:
    async with asyncio.timeout(deadline) as timeout:
        with cancellable():
            yield timeout


class OwnConnection:
    """One connection of its own, for a caller to whom its end means something."""

    def __init__(self, connection: Connection, deadline: float) -> None:
        self.connection, self._deadline = connection, deadline

    async def fetch(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        """After an error the caller must terminate the connection."""
        try:
            async with _within(self._deadline):
                return await self.connection.fetch(statement, *arguments)
        except FAILURES as error:
            raise unavailable(error) from None
