"""Applies what services report through the state queue, a backlog included."""

from typing import NoReturn

from everwatch.common.model import messages
from everwatch.common.model.messages import Report
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import Connection, Incoming, consume_batches
from everwatch.manager.core.manager import Manager
from everwatch.manager.util.pacing import pieces

PREFETCH = 200


async def consume(manager: Manager, connection: Connection) -> NoReturn:
    """A failure drops the connection, so that a manager that can reach Postgres takes over."""
    publisher = manager.publisher

    async def handle(batch: list[Incoming]) -> None:
        told: dict[int, list[Report]] = {}
        malformed = []
        async for piece in pieces(batch, 10):
            for message in piece:
                try:
                    for report in messages.decode_reports(message.body):
                        told.setdefault(report.id, []).append(report)
                except messages.MALFORMED as error:
                    malformed.append((message.body, error))
        await manager.statuses.apply(told)
        # Last, so that a batch that comes back has not put them there already.
        for body, why in malformed:
            await publisher.quarantine(publisher.names.state, body, why)

    await topology.declare_common(connection, publisher.names)
    await consume_batches(connection, publisher.names.state, handle, PREFETCH)
