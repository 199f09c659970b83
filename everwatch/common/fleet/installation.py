"""Ties a database to its broker, prefix and term.

A burial takes the broker's silence about a service for its death, so a process that looked at
another broker, or counted another term, would bury the living. The first process records what it
was given, and leaves a mark on the broker. Each later one is compared with both.
"""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from aio_pika.exceptions import ChannelNotFoundEntity

from everwatch.common.fleet import upgrade
from everwatch.common.postgres import schema
from everwatch.common.postgres.database import Database, OwnConnection, statements
from everwatch.common.rabbitmq.connection import Connection
from everwatch.common.rabbitmq.nodes import Nodes
from everwatch.common.rabbitmq.topology import Names
from everwatch.common.settings import Settings
from everwatch.common.util.errors import EverwatchError, Misconfigured, Mismatch, Unavailable
from everwatch.common.util.loops import persist

SQL = statements(__file__)

_TO_CHANGE = "correct it, or to change the installation stop it and run `everwatch reconfigure`"


class Shared(NamedTuple):
    """The settings that every process must have alike."""

    prefix: str
    virtual_host: str
    term: float

    @classmethod
    def of(cls, settings: Settings) -> "Shared":
        url = settings.broker_nodes[0]
        return cls(settings.broker_prefix, url.path[1:] or "/", settings.term)


def disagreement(given: Shared, recorded: Shared) -> str | None:
    for setting, mine, theirs in (
        ("EVERWATCH_BROKER_PREFIX", given.prefix, recorded.prefix),
        ("the virtual host in EVERWATCH_BROKER_URL", given.virtual_host, recorded.virtual_host),
        ("EVERWATCH_TERM", f"{given.term:g}s", f"{recorded.term:g}s"),
    ):
        if mine != theirs:
            return f"{setting} is {mine!r}, but this database's installation has {theirs!r}"
    return None


def may_mark(address: str, known: Sequence[str], *, others_connected: bool) -> bool:
    """Whether a broker without our mark is ours all the same: our first, or ours wiped."""
    return not known or (address in known and not others_connected)


class Installation:
    """`names` are complete once `join` has returned."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.names = Names(settings.broker_prefix)
        self.nodes = Nodes(len(settings.broker_nodes))
        self._admitted: set[str] = set()
        self._marking = asyncio.Lock()

    async def join(self) -> None:
        """Wait for Postgres, bring its schema up to date, and refuse settings that disagree."""
        await _migrate(self.settings, self.database)
        given = Shared.of(self.settings)
        found = partial(self._found, given)
        recorded = await persist("joining the installation", found, only=Unavailable)
        if problem := disagreement(given, recorded):
            raise Mismatch(f"{problem}; {_TO_CHANGE}")
        take_over = partial(upgrade.take_over_queues, self.database, self.names, self.dial)
        await persist("upgrading the queues", take_over, only=Unavailable)

    async def _found(self, given: Shared) -> Shared:
        await self.database.fetch(SQL["found"], *given)
        ((identity, mark, generation, *recorded),) = await self.database.fetch(SQL["read"])
        self.names.identity, self.names.mark, self.names.generation = identity, mark, generation
        return Shared(*recorded)

    async def follow(self, own: OwnConnection) -> bool:
        """Whether the start queues have been replaced since the last call."""
        ((_, mark, generation, *_),) = await own.fetch(SQL["read"])
        if mark != self.names.mark:
            raise Mismatch("the installation was reconfigured; start again with its settings")
        replaced, self.names.generation = generation != self.names.generation, generation
        return bool(replaced)

    async def raise_generation(self, seen: int) -> bool:
        """False if another process has done so."""
        ((self.names.generation, raised),) = await self.database.fetch(SQL["raise"], seen)
        return bool(raised)

    async def try_broker(self) -> None:
        """Refuse another installation's broker now, if it answers."""
        with suppress(Unavailable), closing(Connection()) as connection:
            await self.dial(connection, "check")

    async def dial(self, connection: Connection, role: str) -> None:
        """Open it, and raise `Mismatch` unless it leads to the installation's broker."""
        node = self.nodes.current
        try:
            await connection.open(self.settings, role, node)
            await self._admit(connection)
        except EverwatchError as error:
            self.nodes.pass_over(node)
            # Settings that have worked may work again, and exiting would end the observers.
            if isinstance(error, Mismatch | Misconfigured):
                raise (Misconfigured if self._admitted else Mismatch)(str(error)) from None
            raise
        self.nodes.opened(connection, role)

    async def _admit(self, connection: Connection) -> None:
        """Each time: an address that was ours may now lead to a blank node outside the cluster."""
        if not await self._marked(connection):
            async with self._marking:
                await self._mark(connection)
        if connection.address not in self._admitted:
            self._admitted.add(connection.address)
            with suppress(Unavailable):
                await self.database.fetch(SQL["add_address"], connection.address, None)

    async def _mark(self, connection: Connection) -> None:
        loop, address, term = asyncio.get_running_loop(), connection.address, self.settings.term
        # After a wipe, only a term with no keeper shows that nobody is connected: if the keeper
        # was ours, another takes most of that time to take over.
        patience = loop.time() + 2 * term
        while not await self._marked(connection):
            ((known, connected),) = await self.database.fetch(SQL["brokers"], term)
            if may_mark(address, [*known, *self._admitted], others_connected=connected):
                if await self.database.fetch(SQL["add_address"], address, known):
                    async with connection.guard(term), connection.brief_channel() as channel:
                        await channel.declare_exchange(self.names.marker, durable=True)
                    return
            elif loop.time() > patience:
                raise Mismatch(
                    f"EVERWATCH_BROKER_URL leads to {address}, which is not the broker of this "
                    f"database's installation ({known[-1]}); {_TO_CHANGE}"
                )
            await asyncio.sleep(self.settings.tick / 5)

    async def _marked(self, connection: Connection) -> bool:
        async with connection.guard(self.settings.term):
            with suppress(ChannelNotFoundEntity):
                async with connection.brief_channel() as channel:
                    await channel.get_exchange(self.names.marker)
                return True
        return False


async def _migrate(settings: Settings, database: Database) -> None:
    await schema.ensure(database, partial(upgrade.wait_until_stopped, settings, database))


async def reconfigure(settings: Settings, *, alone: bool = False) -> None:
    """Record these settings in place of the old. `alone`: no other process can be running."""
    database = Database(settings, "reconfigure", size=1)
    try:
        (await database.connect()).terminate()
        await _migrate(settings, database)
        if not alone:
            await _wait_until_stopped(settings, database)
        await database.fetch(SQL["reconfigure"], *Shared.of(settings), alone)
    finally:
        database.close()


async def _wait_until_stopped(settings: Settings, database: Database) -> None:
    """What ended a moment ago seems to run for one more of the recorded terms."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    while found := await database.fetch(SQL["running"]):
        ((running, term),) = found
        if not running:
            return
        if loop.time() > began + 2 * term:
            raise EverwatchError(
                f"the installation still runs ({', '.join(running[:10])}); "
                "stop every manager and service, and try again"
            )
        await asyncio.sleep(settings.tick / 5)
