"""One life of a service under one id: from its registration until it leaves or loses its term."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NoReturn

from everwatch.common.fleet import burial
from everwatch.common.fleet.duties import Duties
from everwatch.common.fleet.installation import Installation
from everwatch.common.model import messages
from everwatch.common.model.terms import Trust
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.keyring import Keyring
from everwatch.common.util.loops import Batcher, Bell, repeat
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.supervisor.lease.broker import BrokerWitness
from everwatch.observer_service.supervisor.lease.postgres import Condition, Lease, News
from everwatch.observer_service.supervisor.ownership.handover import Handover
from everwatch.observer_service.supervisor.ownership.reconciler import Reconciler
from everwatch.observer_service.supervisor.ownership.repairs import Repairs
from everwatch.observer_service.supervisor.registration import ThisService
from everwatch.observer_service.supervisor.requests.questions import Questions
from everwatch.observer_service.supervisor.requests.routing import Requests
from everwatch.observer_service.supervisor.resources import Resources
from everwatch.observer_service.supervisor.runners.runners import Runners

log = logging.getLogger("everwatch")

# More start messages than this in a tick count as a burst, which upkeep leaves alone.
BURST = 200


class Lapsed(Exception):
    """It had no witness or no time left, so the runners have been killed."""


class Session:
    """Wires the supervisor's parts together, and runs them in `tasks`."""

    def __init__(
        self,
        settings: ServiceSettings,
        installation: Installation,
        me: int,
        resources: Resources,
        runners: Runners,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._settings, self._me, self._resources, self._runners = settings, me, resources, runners
        self._trust, database = Trust(settings.term), installation.database
        # The reconciler stands on the duties and the requests on it, so two calls go back up late.
        self._duties = duties = Duties(
            installation, [database], me, lambda *seen: reconciler.looked(*seen)
        )
        this, trust, changed = ThisService(settings, me, duties), self._trust, self._trust_changed
        lease = Lease(this, trust, changed=changed, condition=self._condition, news=self._news)
        witness = BrokerWitness(this, trust, changed=changed, signalled=self._signalled)
        reconciler: Reconciler = Reconciler(
            this,
            resources.capacity,
            runners,
            accepting=lambda: self._accepting,
            settle=lambda slot, then: requests.settle(slot, then),
            toggled=lease.renew.ring,
        )
        requests: Requests = Requests(this, reconciler, tasks)
        self.reconciler, self.requests, self._lease = reconciler, requests, lease
        self._repairs = Repairs(this, reconciler, lease, requests.stored)
        self._handover = Handover(this, reconciler, runners.kinds)
        self.questions = Questions(me, database, runners, Keyring(settings.encryption_keys))
        self._malformed = Batcher(self._set_aside)
        self._lapse, self._moves = asyncio.Event(), Bell()
        self._accepting = self._leaving = False
        self._short = resources.short_of_memory()
        self._arrivals = 0
        parts = (lease, witness, duties, requests, self._repairs, self._malformed, reconciler)
        for work in (self._tick(), self._fence(), self.questions.run(), *(p.run() for p in parts)):
            tasks.create_task(work)
        # Two ticks, so that the others have said what room the last round has left them.
        pass_on = partial(self._handover.pass_on, runners.solos)
        tasks.create_task(repeat("passing observers on", pass_on, 2 * settings.tick))
        self._moving = tasks.create_task(repeat("moving", self._handover.move, None, self._moves))

    def _trust_changed(self) -> None:
        trust = self._trust
        if trust.queue != self._lease.named:
            self._lease.renew.ring()
        if trust.lapsed(kernel.now()):
            self._runners.kill()
            self._lapse.set()
        elif trust.deadline:
            self._runners.extend(trust.deadline)
        self._review()

    def _review(self) -> None:
        usable = self._trust.leased(kernel.now()) and not self._duties.database.down
        accepting = usable and not (self._handover.draining or self._note())
        if accepting != self._accepting:
            self._accepting = accepting
            self.reconciler.start_queue.changed.ring()

    def _note(self) -> str:
        return self._runners.broken or ("takes no work: memory is short" if self._short else "")

    def _condition(self) -> Condition:
        reconciler, runners = self.reconciler, self._runners
        arrived, self._arrivals = reconciler.arrivals - self._arrivals, reconciler.arrivals
        waiting = len(reconciler.claims) + len(reconciler.releases)
        busy = arrived > BURST or waiting > 0 or reconciler.claims.delay > self._settings.tick
        ready = reconciler.start_queue.subscribed and self._accepting
        note = self._note()
        return Condition(
            ready, self._leaving, busy, note, runners.cpu, runners.memory, runners.solos.spare
        )

    def _news(self, news: News) -> None:
        self._handover.draining = news.draining or self._leaving
        self._review()
        # In a large stop, the list would be mostly of what has ended already.
        if news.orders and len(self.reconciler.releases) < BURST:
            self._repairs.orders.ring()
        if news.items:
            self._repairs.items.ring()
        if news.moves or (news.draining and self.reconciler.slots):
            self._moves.ring()
        self.requests.inbox_reads.renewed(news.inbox)

    def _signalled(self, body: bytes) -> None:
        try:
            signal = messages.decode_signal(body)
        except messages.MALFORMED as error:
            self._malformed.add((body, error))
            return
        self.reconciler.order(signal.end)
        self.requests.inbox_reads.wake(signal.wake)
        if self._me in signal.ask:
            self.questions.asked.ring()
        if signal.renew:
            self._lease.renew.ring()

    async def _set_aside(self, batch: list[tuple[bytes, Exception]]) -> None:
        # Every service gets its own copy from the fanout, and one of them is enough to keep.
        publisher = self._duties.publisher
        with suppress(Unavailable):
            if self._me == await burial.oldest(self._duties.database):
                for body, error in batch:
                    await publisher.quarantine(publisher.names.stop, body, error)

    async def _tick(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.tick)
            self._short = self._resources.short_of_memory()
            self._trust_changed()
            self.reconciler.start_queue.follow_generation()
            self._runners.check(outage=self.requests.check())

    async def _fence(self) -> NoReturn:
        await self._lapse.wait()
        raise Lapsed

    async def leave(self, hurry: asyncio.Event) -> None:
        """Hand every observer on and deregister. The witnesses stay until the caller cancels."""
        settings, reconciler, loop = self._settings, self.reconciler, asyncio.get_running_loop()
        log.info("handing on %d observers", len(reconciler.slots))
        self._leaving = self._handover.draining = True
        self._review()
        self._lease.renew.ring()
        self._moving.cancel()
        self._handover.deadline = loop.time() + settings.shutdown_timeout
        paced = [asyncio.create_task(work) for work in (self._handover.move(), hurry.wait())]
        await asyncio.wait(paced, timeout=settings.shutdown_timeout, return_when="FIRST_COMPLETED")
        for task in paced:
            task.cancel()
        await asyncio.gather(*paced, return_exceptions=True)
        for slot in reconciler.slots.values():
            slot.leaving = True
        reconciler.cancel(reconciler.slots.values())
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(settings.stop_grace + settings.term):
                while reconciler.slots and not self._stranded():
                    await reconciler.vacated.wait(settings.tick / 5)
            await asyncio.wait_for(self.requests.flush(), settings.term)
        await self._runners.close(gently=True)
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(settings.term):
                me = (settings.term, self._me, settings.name)
                freed = await burial.resign(self._duties.database, *me, "stopped")
                self._duties.publisher.dispatch(freed)
                await self._duties.publisher.flush()

    def _stranded(self) -> bool:
        """Every copy has ended, and Postgres is not there to be told."""
        slots = self.reconciler.slots.values()
        return bool(self._duties.database.down) and not any(slot.runner for slot in slots)
