"""`everwatch service`: a supervisor that holds the connections and runs no user code."""

import asyncio
import gc
import logging
import signal
from functools import partial

import uvloop

from everwatch.common.fleet.burial import resign
from everwatch.common.fleet.installation import Installation
from everwatch.common.postgres.database import Database
from everwatch.common.settings import ServiceSettings
from everwatch.common.util import logs
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import persist
from everwatch.observer_service.ipc.wire import Checked, Up
from everwatch.observer_service.supervisor.registration import register
from everwatch.observer_service.supervisor.resources import Resources
from everwatch.observer_service.supervisor.runners.handle import Handle
from everwatch.observer_service.supervisor.runners.runners import Fate, Runners
from everwatch.observer_service.supervisor.session import Lapsed, Session

log = logging.getLogger("everwatch")

POOL = 6


class _Left(Exception):
    """Ends the session's tasks after a handover."""


class Service:
    """Registers again under a new id each time that it loses its term."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._resources = settings, Resources(settings)
        self._database = Database(settings, f"service {settings.name}", size=POOL)
        self._installation = Installation(settings, self._database)
        self._leave, self._hurry = asyncio.Event(), asyncio.Event()
        self._me: int | None = None
        self._session: Session | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        living = asyncio.create_task(self._live())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._interrupted, living)
        await asyncio.wait([living])
        self._database.close()
        if not living.cancelled():
            living.result()

    def _interrupted(self, living: asyncio.Task[None]) -> None:
        """The first signal starts a paced handover, and a second ends the pacing."""
        if self._leave.is_set():
            self._hurry.set()
        elif not self._session:
            living.cancel()
        self._leave.set()

    async def _live(self) -> None:
        while not self._leave.is_set():
            runners = Runners(self._settings, self._resources, self._received, self._orphaned)
            try:
                await runners.start()
                # The last session is all cycles, and full collections are rare in this process.
                gc.collect()
                await self._serve(await self._join(runners), runners)
            finally:
                self._session = None
                await runners.close()

    def _received(self, runner: Handle, message: Up) -> None:
        """The runners come before the session, since registering needs their kinds."""
        if self._session and type(message) is Checked:
            self._session.questions.checked(message)
        elif self._session:
            self._session.requests.received(runner, message)

    def _orphaned(self, fates: dict[int, Fate]) -> None:
        if self._session:
            self._session.reconciler.orphaned(fates)

    async def _join(self, runners: Runners) -> int:
        settings, database = self._settings, self._database
        database.mark(None)
        await self._installation.join()
        await self._installation.try_broker()
        if self._me is not None:
            # Its runners are known to be dead, so the steps of a burial are not needed.
            end = partial(resign, database, settings.term, self._me, settings.name)
            await persist("ending the last session", end, only=Unavailable)
        capacity = self._resources.capacity
        self._me = await register(settings, self._installation, runners.kinds, capacity, self._me)
        log.info("registered with room for %d of %s", capacity, ", ".join(sorted(runners.kinds)))
        return self._me

    async def _serve(self, me: int, runners: Runners) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                self._session = Session(
                    self._settings, self._installation, me, self._resources, runners, tasks
                )
                await self._leave.wait()
                await self._session.leave(self._hurry)
                raise _Left
        except* Lapsed:
            log.warning("lost both Postgres and RabbitMQ, or was buried: its observers are ended")
        except* _Left:
            log.info("stopped")


def run(settings: ServiceSettings) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    logs.configure(settings.log_level, lambda: {"service": settings.name})
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    uvloop.run(Service(settings).run())
