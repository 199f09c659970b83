"""What a service tells of its observers: reports, the age of their data, and their logs."""

import asyncio
from collections import deque
from functools import partial
from itertools import islice
from operator import attrgetter

from everwatch.common.fleet.duties import Duties
from everwatch.common.model.messages import Report
from everwatch.common.postgres.database import columns, statements
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.loops import Batcher, chunks, persist, repeat
from everwatch.observer_service.ipc.wire import LINES_KEPT, LogLine, Pulse

SQL = statements(__file__)

# What is kept through an outage. Of reports, each observer's last is kept in any case.
REPORTS_KEPT, LOG_LINES_KEPT = 100_000, 50_000
CHUNK = 2000
# The most terms between two repeats of reports that no manager has applied.
LONGEST_REPEAT = 32
_CHECKED = attrgetter("id", "epoch", "seq", "status", "reason", "failing")


class Telemetry:
    def __init__(self, settings: ServiceSettings, duties: Duties) -> None:
        self._settings, self._database = settings, duties.database
        self._publisher = duties.publisher
        self.reports = Batcher(self._publish)
        self._unapplied: dict[int, Report] = {}
        self._beats: dict[int, float] = {}
        # When the oldest event that the broker has yet to confirm was emitted.
        self.unsent_since: float | None = None
        self._lines: deque[LogLine] = deque(maxlen=LOG_LINES_KEPT)

    def report(self, report: Report) -> None:
        self._unapplied[report.id] = report
        if len(self.reports) < REPORTS_KEPT:
            self.reports.add(report)

    def pulse(self, pulse: Pulse) -> None:
        self._beats.update(pulse.beats)
        self._lines.extend(pulse.logs)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.reports.run())
            tasks.create_task(repeat("storing logs", self.store_logs, self._settings.tick / 2))
            tasks.create_task(repeat("storing beats", self._store_beats, self._settings.tick))
            tasks.create_task(self._repeat_reports())

    async def store_logs(self) -> None:
        while self._lines:
            async with self._database.connection() as connection:
                lines = [self._lines.popleft() for _ in range(min(CHUNK, len(self._lines)))]
                await connection.execute(SQL["logs"], self._settings.name, *columns(lines, 5))
                await connection.execute(SQL["trim_logs"], {line[0] for line in lines}, LINES_KEPT)

    async def _store_beats(self) -> None:
        """The longest waiting first. A large fleet's are each stored once a term, not a tick."""
        turn = islice(self._beats, max(CHUNK, len(self._beats) // 5))
        for ids in chunks(sorted(turn), CHUNK):
            async with self._database.connection() as connection:
                times = [self._beats.pop(id) for id in ids]
                await connection.execute(SQL["beats"], ids, times, self.unsent_since)

    async def _publish(self, reports: list[Report]) -> None:
        await persist("reporting", partial(self._publisher.reports, reports))

    async def _repeat_reports(self) -> None:
        """The state queue may be wiped or overflow, so the rows say what still has to be told."""
        terms = 1
        while True:
            earlier = list(self._unapplied.values())
            await asyncio.sleep(terms * self._settings.term)
            again = False
            for chunk in chunks([r for r in earlier if self._unapplied.get(r.id) is r], CHUNK):
                asked = columns(map(_CHECKED, chunk), 6)
                check = partial(self._database.fetch, SQL["unapplied"], *asked)
                missing = {id for (id,) in await persist("checking reports", check)}
                for report in chunk:
                    if self._unapplied.get(report.id) is not report:
                        continue
                    del self._unapplied[report.id]
                    if report.id in missing:
                        again = True
                        self.report(report)
            terms = min(2 * terms, LONGEST_REPEAT) if again else 1
