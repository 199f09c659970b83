"""Applies what services report through the state queue, a backlog included."""

from collections.abc import Sequence
from itertools import zip_longest
from operator import attrgetter
from typing import NoReturn

from aiormq.abc import DeliveredMessage

from everwatch.common import lifecycle, messages, rows, topology
from everwatch.common.broker import Connection, consume_batches
from everwatch.common.loops import chunks
from everwatch.common.messages import Report
from everwatch.manager.core import Manager
from everwatch.manager.pacing import pieces

PREFETCH = 200
# Few, since the services' own statements wait for these rows meanwhile.
ROWS_A_TRANSACTION = 1000


async def consume(manager: Manager, connection: Connection) -> NoReturn:
    """A failure drops the connection, so that a manager that can reach Postgres takes over."""
    publisher = manager.publisher

    async def handle(batch: list[DeliveredMessage]) -> None:
        told: dict[int, list[Report]] = {}
        malformed = []
        async for piece in pieces(batch, 10):
            for message in piece:
                try:
                    for report in messages.decode_reports(message.body):
                        told.setdefault(report.id, []).append(report)
                except messages.MALFORMED as error:
                    malformed.append((message.body, error))
        for ids in chunks(sorted(told), ROWS_A_TRANSACTION):
            await _apply(manager, ids, told)
        # Last, so that a batch that comes back has not put them there already.
        for body, why in malformed:
            await publisher.quarantine(publisher.names.state, body, why)

    await topology.declare_common(connection, publisher.names)
    await consume_batches(connection, publisher.names.state, handle, PREFETCH)


async def _apply(manager: Manager, ids: Sequence[int], told: dict[int, list[Report]]) -> None:
    async with manager.writes.transaction() as connection:
        locked = await rows.lock_ids(connection, ids)
        in_order = (sorted(told[row.id], key=attrgetter("epoch", "seq")) for row in locked)
        # A statement stores one change a row, so each row's first report goes first, and so on.
        for turn in zip_longest(*in_order):
            changes = [
                (row, event)
                for row, report in zip(locked, turn, strict=True)
                if report and (event := lifecycle.report(row, report))
            ]
            await rows.store(connection, changes)
