"""Writes reported statuses to the rows. Those for a locked row wait here, and no others."""

import asyncio
from collections.abc import Sequence
from itertools import zip_longest
from operator import attrgetter
from typing import NoReturn

from everwatch.common.model import lifecycle
from everwatch.common.model.lifecycle import REPORTED
from everwatch.common.model.messages import Report
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Database, columns
from everwatch.common.util.loops import chunks, repeat

# Few, since the services' own statements for these rows are put off meanwhile.
ROWS_A_TRANSACTION = 1000
# Long enough for a batch of commits to let go of a row.
PATIENCE = 0.05
RETRY_EVERY = 0.25

Reports = dict[int, list[Report]]


class Statuses:
    def __init__(self, database: Database) -> None:
        self._database = database
        # If these are lost with the manager, their services repeat the last of each.
        self._held: Reports = {}
        self._turn = asyncio.Lock()

    async def run(self) -> NoReturn:
        await repeat("applying held reports", self._retry, RETRY_EVERY)

    async def _retry(self) -> None:
        if self._held:
            await self.apply({id: [] for id in self._held})

    async def apply(self, told: Reports) -> None:
        async with self._turn:
            for ids in chunks(sorted(told), ROWS_A_TRANSACTION):
                due = {id: self._held.get(id, []) + told[id] for id in ids}
                locked = await self._store(ids, due)
                for id in self._held.keys() & due.keys():
                    del self._held[id]
                self._held |= {id: due[id][-observers.HISTORY_LIMIT :] for id in locked}

    async def _store(self, ids: Sequence[int], told: Reports) -> set[int]:
        async with self._database.transaction() as connection:
            found, locked = await observers.lock_free(connection, ids, PATIENCE)
            in_order = (sorted(told[row.id], key=attrgetter("epoch", "seq")) for row in found)
            # A statement stores one change a row, so each row's first report goes first, and so on.
            for turn in zip_longest(*in_order):
                changes = [
                    (row, event)
                    for row, report in zip(found, turn, strict=True)
                    if report and (event := lifecycle.report(row, report))
                ]
                await observers.store(connection, [c for c in changes if c[1] != REPORTED])
                if words := [(r.id, r.seq, r.reason) for r, event in changes if event == REPORTED]:
                    await connection.execute(observers.SQL["reword"], *columns(words, 3))
        return locked
