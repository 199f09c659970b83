"""The step from 0.1.0: none of its processes may run, and its queues pass their messages on."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from aio_pika.abc import AbstractQueue
from aio_pika.exceptions import (
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
)
from aiormq.exceptions import ChannelLockedResource

from everwatch.common.postgres import schema
from everwatch.common.postgres.database import LOCK_SCHEMA, Database, statements
from everwatch.common.rabbitmq import driver, topology
from everwatch.common.rabbitmq.connection import Channel, Connection, Dial
from everwatch.common.rabbitmq.topology import Names
from everwatch.common.settings import Settings
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.logs import Outage

SQL = statements(__file__)

AT_ONCE = 200
# A move that is cut short repeats the messages that it had in hand.
NO_HURRY = 86400.0


async def wait_until_stopped(settings: Settings, database: Database) -> None:
    """Its services go by another rule, so ours would bury them while they run."""
    loop = asyncio.get_running_loop()
    # What was killed a moment ago still seems to live.
    patience = loop.time() + 2 * settings.term
    while await schema.revision(database) == "0001":
        if not (running := await _running(settings, database)):
            return
        if loop.time() > patience:
            raise EverwatchError(
                f"cannot migrate the database while Everwatch 0.1.0 runs ({', '.join(running)}); "
                "stop all of its managers and services first"
            )
        await asyncio.sleep(settings.tick / 5)


async def _running(settings: Settings, database: Database) -> list[str]:
    running = ["a manager or service"] * len(await database.fetch(SQL["watching"], settings.term))
    services = await database.fetch(SQL["services"])
    if services:

        async def dial(connection: Connection, role: str) -> None:
            await connection.open(settings, role)

        async with _connected(dial) as connection:
            for id, name, leased in services:
                if leased or await _exists(connection, f"{settings.broker_prefix}.stop.{id}"):
                    running.append(f"service {name}")
    return running[-10:]


async def take_over_queues(database: Database, names: Names, dial: Dial) -> None:
    """Every process waits here until one has done it. Each step can be repeated after a crash."""
    if not await database.fetch(SQL["due"]):
        return
    async with database.transaction(NO_HURRY, lock=LOCK_SCHEMA) as transaction:
        await transaction.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        if (due := await transaction.fetchrow(SQL["due"])) is None:
            return
        logging.getLogger("everwatch").info("moving the messages in the queues of 0.1.0")
        async with _connected(dial) as connection:
            channel = await connection.channel(confirms=True)
            for name in (names.failed, names.errors):
                await _make_quorum(connection, channel, name)
            await topology.declare_common(connection, names)
            await _move_inbox(connection, channel, names, due["keys"])
            await _retire(connection, channel, f"{names.prefix}.state", names.state)
            for pool in due["pools"]:
                await channel.queue_delete(f"{names.prefix}.start.{pool}")
            await channel.exchange_delete(f"{names.prefix}.stop")
        await transaction.execute(SQL["done"])


async def _make_quorum(connection: Connection, channel: Channel, name: str) -> None:
    """A queue's type cannot change, so its messages wait in another while it is made anew."""
    aside = f"{name}.upgrade"
    await channel.declare_queue(aside, durable=True)
    try:
        await topology.declare_capped(connection, name)
    except ChannelPreconditionFailed:
        await _retire(connection, channel, name, aside)
        await topology.declare_capped(connection, name)
    await _retire(connection, channel, aside, name)


async def _move_inbox(
    connection: Connection, channel: Channel, names: Names, keys: list[str]
) -> None:
    """Others may publish all the while, so one of the two queues is always bound."""
    if await _exists(connection, name := f"{names.prefix}.inbox"):
        old, new = await channel.get_queue(name), await channel.get_queue(names.inbox)
        await _move(channel, old, names.inbox)
        for key in keys:
            await new.bind(names.events, key)
            await old.unbind(names.events, key)
        await _retire(connection, channel, name, names.inbox)


async def _retire(connection: Connection, channel: Channel, name: str, heir: str) -> None:
    waiting = Outage("upgrading the queues")
    if await _exists(connection, name):
        # Deleting it would destroy the messages that a consumer holds.
        while (queue := await channel.get_queue(name)).declaration_result.consumer_count:
            waiting.failed(EverwatchError(f"stop the consumers of {name}"))
            await asyncio.sleep(0.2)
        await _move(channel, queue, heir)
        await queue.delete(if_unused=True, if_empty=True)


async def _move(channel: Channel, source: AbstractQueue, target: str) -> None:
    # Through a fanout, so that each keeps its routing key, which is an event's topic.
    exchange = await channel.declare_exchange(f"{target}.upgrade", "fanout")
    await (await channel.get_queue(target)).bind(exchange)
    while await driver.pass_on(channel, source.name, exchange.name, AT_ONCE):
        pass
    await exchange.delete()


async def _exists(connection: Connection, queue: str) -> bool:
    with suppress(ChannelNotFoundEntity):
        with suppress(ChannelLockedResource):
            async with connection.brief_channel() as channel:
                await channel.get_queue(queue)
        return True
    return False


@asynccontextmanager
async def _connected(dial: Dial) -> AsyncIterator[Connection]:
    with closing(Connection()) as connection:
        await dial(connection, "upgrade")
        async with connection.guard():
            yield connection
