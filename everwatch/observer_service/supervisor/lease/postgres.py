"""Postgres's side of a service's trust: its lock and its lease, on a connection of their own."""

import asyncio
import itertools
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from everwatch.common.model.terms import Trust
from everwatch.common.postgres.database import LEASES, OwnConnection, statements
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Bell, pauses
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.supervisor.registration import ThisService

SQL = statements(__file__)


class Condition(NamedTuple):
    """What a service says of itself with each renewal."""

    ready: bool
    leaving: bool
    busy: bool
    note: str
    cpu: float
    memory: int
    spare_runners: int


class News(NamedTuple):
    """What each renewal brings back."""

    draining: bool
    orders: bool
    moves: bool
    items: bool
    inbox: int


class Lease:
    """Calls `changed` after each change of trust, and always before closing its connection."""

    def __init__(
        self,
        this: ThisService,
        trust: Trust,
        *,
        changed: Callable[[], None],
        condition: Callable[[], Condition],
        news: Callable[[News], None],
    ) -> None:
        self._settings, self._database = this.settings, this.duties.database
        self._service, self._trust = this.me, trust
        self._changed, self._condition, self._news = changed, condition, news
        self.renew, self._renewals = Bell(), itertools.count(1)
        # The witness queue that the last renewal was to name.
        self.named: str | None = None
        # How often it has connected again. Postgres may be another server each time.
        self.reconnections = 0

    async def run(self) -> NoReturn:
        outage, waits = Outage("renewing the lease"), pauses()
        while True:
            try:
                own = OwnConnection(await self._database.connect(), self._settings.term)
                own.connection.add_termination_listener(closed := self._closed)
                try:
                    await self._keep(own, outage)
                finally:
                    own.connection.remove_termination_listener(closed)
                    self.reconnections += 1
                    self._lose()
                    own.connection.terminate()
            except Unavailable as error:
                outage.failed(error)
            await asyncio.sleep(next(waits))

    async def _keep(self, own: OwnConnection, outage: Outage) -> None:
        settings = self._settings
        # Behind a pooler the end of a connection means nothing, so only time may count.
        if locked := not self._database.pooled:
            await own.fetch(SQL["hold"], LEASES, self._service)
        while True:
            sent, self.named = kernel.now(), self._trust.queue
            lease = (next(self._renewals), settings.term, locked, self.named)
            me = (self._service, settings.name)
            rows = await own.fetch(SQL["renew"], *me, *lease, *self._condition())
            if not rows:
                self._trust.revoke()
                return
            if own.connection.is_closed():
                return
            outage.over()
            self._trust.renewed(sent, kernel.now(), self.named, locked=locked)
            self._changed()
            self._news(News(*rows[0]))
            await self.renew.wait(max(0, sent + settings.tick - kernel.now()))

    def _closed(self, _: object) -> None:
        self._lose()
        self.renew.ring()

    def _lose(self) -> None:
        self._trust.lose("postgres")
        self._changed()
