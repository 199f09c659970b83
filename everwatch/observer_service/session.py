"""One life of a service under one id: from its registration until it leaves or loses its term."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NoReturn

from everwatch.common import messages
from everwatch.common.backbone import Backbone
from everwatch.common.burial import end_service
from everwatch.common.database import Database
from everwatch.common.errors import Unavailable
from everwatch.common.installation import Installation
from everwatch.common.loops import Batcher, Bell, repeat
from everwatch.common.settings import ServiceSettings
from everwatch.observer_service import lifeline
from everwatch.observer_service.crew import Crew
from everwatch.observer_service.machine import Machine
from everwatch.observer_service.mover import Mover
from everwatch.observer_service.repairs import Repairs
from everwatch.observer_service.roster import Roster
from everwatch.observer_service.switchboard import Switchboard
from everwatch.observer_service.witnesses import Condition, News, Witnesses

log = logging.getLogger("everwatch")

# More start messages than this in a tick count as a burst, which upkeep leaves alone.
BURST = 200


class Lapsed(Exception):
    """Both witnesses were gone at once, so the runners have been killed."""


class Session:
    """Wires the supervisor's parts together, and runs them in `tasks`."""

    def __init__(
        self,
        settings: ServiceSettings,
        installation: Installation,
        me: int,
        database: Database,
        machine: Machine,
        crew: Crew,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._settings, self._me, self._machine, self._crew = settings, me, machine, crew
        self._witnesses = witnesses = Witnesses(
            installation,
            database,
            me,
            changed=self._trust_changed,
            condition=self._condition,
            news=self._news,
            signalled=self._signalled,
        )
        self._backbone = backbone = Backbone(installation, [database], witnesses.link)
        self._board = board = Switchboard(settings, me, backbone, tasks)
        self._roster = board.roster = roster = Roster(
            settings,
            me,
            machine.capacity,
            backbone,
            crew,
            accepting=lambda: self._accepting,
            settle=board.settle,
        )
        self._repairs = Repairs(settings, me, backbone, roster)
        self._mover = Mover(settings, me, backbone, roster, crew.kinds)
        self._malformed = Batcher(self._set_aside)
        self._lapse, self._moves = asyncio.Event(), Bell()
        self._accepting = self._leaving = False
        self._short = machine.short_of_memory()
        self._arrivals = 0
        backbone.sexton.me, backbone.sexton.on_look = me, roster.looked
        crew.on_message, crew.on_orphans = board.received, roster.orphaned
        roster.intake.on_subscribed = witnesses.renew.ring
        parts = (
            *(witnesses.link, backbone, board, self._repairs, self._malformed),
            *(roster.intake.link, roster.claims, roster.releases, roster.voids),
        )
        for work in (witnesses.lease(), self._tick(), self._fence(), *(p.run() for p in parts)):
            tasks.create_task(work)
        # Two ticks, so that the others have said what room the last round has left them.
        pass_on = partial(self._mover.pass_on, crew.solos)
        tasks.create_task(repeat("passing observers on", pass_on, 2 * settings.tick))
        self._moving = tasks.create_task(repeat("moving", self._mover.move, None, self._moves))

    def _trust_changed(self) -> None:
        trust = self._witnesses.trust
        if trust.lapsed(lifeline.now()):
            self._crew.kill()
            self._lapse.set()
        elif trust.deadline:
            self._crew.extend(trust.deadline)
        self._review()

    def _review(self) -> None:
        usable = self._witnesses.has("postgres") and not self._backbone.database.down
        accepting = usable and not (self._mover.draining or self._note())
        if accepting != self._accepting:
            self._accepting = accepting
            self._roster.intake.changed.ring()

    def _note(self) -> str:
        return self._crew.broken or ("takes no work: memory is short" if self._short else "")

    def _condition(self) -> Condition:
        roster, crew = self._roster, self._crew
        arrived, self._arrivals = roster.arrivals - self._arrivals, roster.arrivals
        waiting = len(roster.claims) + len(roster.releases)
        busy = arrived > BURST or waiting > 0 or roster.claims.delay > self._settings.tick
        ready = roster.intake.subscribed and self._accepting
        note = self._note()
        return Condition(ready, self._leaving, busy, note, crew.cpu, crew.memory, crew.solos.spare)

    def _news(self, news: News) -> None:
        self._mover.draining = news.draining or self._leaving
        self._review()
        # In a large stop, the list would be mostly of what has ended already.
        if news.orders and len(self._roster.releases) < BURST:
            self._repairs.orders.ring()
        if news.moves or (news.draining and self._roster.slots):
            self._moves.ring()
        self._board.readers.renewed(news.inbox)

    def _signalled(self, body: bytes) -> None:
        try:
            signal = messages.decode_signal(body)
        except messages.MALFORMED as error:
            self._malformed.add((body, error))
            return
        self._roster.order(signal.end)
        self._board.readers.wake(signal.wake)
        if signal.renew:
            self._witnesses.renew.ring()

    async def _set_aside(self, batch: list[tuple[bytes, Exception]]) -> None:
        # Every service gets its own copy from the fanout, and one of them is enough to keep.
        publisher = self._backbone.publisher
        if self._me == min(self._backbone.sexton.live, default=self._me):
            for body, error in batch:
                with suppress(Unavailable):
                    await publisher.quarantine(publisher.names.stop, body, error)

    async def _tick(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.tick)
            self._short = self._machine.short_of_memory()
            self._trust_changed()
            self._crew.check(outage=self._board.check())

    async def _fence(self) -> NoReturn:
        await self._lapse.wait()
        raise Lapsed

    async def leave(self, hurry: asyncio.Event) -> None:
        """Hand every observer on and deregister. The witnesses stay until the caller cancels."""
        settings, roster, loop = self._settings, self._roster, asyncio.get_running_loop()
        log.info("handing on %d observers", len(roster.slots))
        self._leaving = self._mover.draining = True
        self._review()
        self._witnesses.renew.ring()
        self._moving.cancel()
        self._mover.deadline = loop.time() + settings.shutdown_timeout
        paced = [asyncio.create_task(work) for work in (self._mover.move(), hurry.wait())]
        await asyncio.wait(paced, timeout=settings.shutdown_timeout, return_when="FIRST_COMPLETED")
        for task in paced:
            task.cancel()
        await asyncio.gather(*paced, return_exceptions=True)
        for slot in roster.slots.values():
            slot.leaving = True
        roster.cancel(roster.slots.values())
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(settings.stop_grace + settings.term):
                while roster.slots and not self._stranded():
                    await roster.vacated.wait(settings.tick / 5)
            await asyncio.wait_for(self._board.flush(), settings.term)
        await self._crew.close(gently=True)
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(settings.term):
                end = partial(end_service, self._backbone.database, settings.term, self._me)
                if freed := await end(None, "stopped"):
                    self._backbone.publisher.dispatch(freed)
                await self._backbone.publisher.flush()

    def _stranded(self) -> bool:
        """Every copy has ended, and Postgres is not there to be told."""
        slots = self._roster.slots.values()
        return bool(self._backbone.database.down) and not any(slot.runner for slot in slots)
