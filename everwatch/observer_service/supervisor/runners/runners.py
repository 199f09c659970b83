"""A service's runners: which one gets an observer, and what follows a death."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import psutil

from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.spec import KindInfo
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.units import YEAR
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.ipc.wire import Begin, Stuck, Told, Up
from everwatch.observer_service.supervisor.resources import Resources
from everwatch.observer_service.supervisor.runners import blame
from everwatch.observer_service.supervisor.runners.blame import Cause
from everwatch.observer_service.supervisor.runners.forks import Forks
from everwatch.observer_service.supervisor.runners.handle import Handle
from everwatch.observer_service.supervisor.runners.memory_guard import MemoryGuard
from everwatch.observer_service.supervisor.runners.solos import Solos

log = logging.getLogger("everwatch")

# Ticks between two tries to start a runner whose code does not load.
RETRY_BOOT = 5
BOOTING = "waiting for its runner to start"


@dataclass(frozen=True)
class Fate:
    """What becomes of an observer whose runner is gone."""

    reason: str
    # Where it starts again, if it must stay with the same suspects.
    runner: Handle | None = None
    guilty: bool = False
    stack: str = ""
    # This service cannot run it at all now.
    leave: bool = False
    kills: int = 0
    # If it had completed or given up, and only what it left behind went on: that, and why.
    outcome: Outcome = "cancelled"
    ending: str = ""


class Runners:
    def __init__(
        self,
        settings: ServiceSettings,
        resources: Resources,
        received: Callable[[Handle, Up], None],
        orphaned: Callable[[dict[int, Fate]], None],
    ) -> None:
        self._settings, self._resources = settings, resources
        self._received, self._orphaned = received, orphaned
        # By `solo`: a shared runner must not wait behind a thousand others.
        self._booting = {solo: asyncio.Semaphore(resources.cores) for solo in (False, True)}
        self.solos = Solos()
        self._forks = Forks(settings)
        self._tasks: dict[Handle, asyncio.Task[None]] = {}
        self._shared: list[Handle] = []
        # Runners to be killed once only culprits are left, with the fates of their observers.
        self._condemned: dict[Handle, dict[int, Fate]] = {}
        self._deadline = kernel.now() + YEAR
        self._supervisor = psutil.Process()
        self._ticks = 0
        self._closed = False
        self._guard = MemoryGuard(resources.containers, lambda: list(self._tasks))
        self.kinds: dict[str, KindInfo] = {}
        self.broken: str | None = None
        self.cpu, self.memory = 0.0, 0

    async def start(self) -> None:
        """Start the shared runners and learn their kinds, or raise why they cannot start."""
        self._guard.start()
        for runner in [self._add() for _ in range(self._resources.processes)]:
            hello = await asyncio.shield(runner.hello)
            if hello is None or hello.error:
                died = self.broken or "a runner died while importing"
                raise EverwatchError(hello.error if hello else died)
            self.kinds = {(i := KindInfo.model_validate_json(k)).name: i for k in hello.kinds}
        size = max((runner.measure()[1] for runner in self._shared), default=0)
        self.solos.limit = self._settings.isolated_capacity or self._resources.runners_that_fit(
            size
        )

    @property
    def warm(self) -> bool:
        """Whether a new observer that shares a runner would get one that is up."""
        return any(runner.phase == "up" for runner in self._shared[: self._resources.processes])

    def any_up(self) -> Handle | None:
        return next((runner for runner in self._shared if runner.phase == "up"), None)

    def begin(self, begin: Begin, *, solo: bool, fate: Fate | None) -> Handle:
        plain = self.kinds[begin.kind].plain
        if solo := solo or plain:
            forks = self._forks if plain else None
            runner = Handle(self._settings, self._received, solo=True, forks=forks)
        else:
            runner = self._choose(begin, fate)
        if fate:
            runner.kills = fate.kills
        runner.begin(begin)
        if solo and self.solos.enter(runner):
            self._launch(runner)
        elif solo:
            full = f"service {self._settings.name} has no room for another runner"
            cure = f"add a service, or raise its `isolated_capacity` from {self.solos.limit}"
            self._tell_waiting(runner, begin, f"waiting: {full}; {cure}")
        if begin.announced and runner.phase != "up":
            # The runner that the claim counted on has died since.
            self._tell_waiting(runner, begin, BOOTING)
        return runner

    def _tell_waiting(self, runner: Handle, begin: Begin, reason: str) -> None:
        begin.announced = False
        status: Final = "retrying" if begin.wait else "created"
        told = Told(begin.id, begin.epoch, "waiting", status, reason, begin.failing)
        # Only once the caller has noted the runner does a message from it count.
        asyncio.get_running_loop().call_soon(self._received, runner, told)

    def _choose(self, begin: Begin, fate: Fate | None) -> Handle:
        if fate and fate.runner in self._shared:
            return fate.runner
        if len(self._shared) == 1:
            return self._shared[0]
        # Runners beyond the usual number came of a split. They take nothing new, and end empty.
        usual = self._shared[: self._resources.processes] or [self._add()]
        return min(usual, key=lambda r: (r.kin[begin.family], r.phase != "up", len(r.observers)))

    def vacate(self, runner: Handle, observer: int) -> None:
        runner.vacate(observer)
        spare = runner in self._shared[self._resources.processes :]
        if runner.observers and runner in self._condemned:
            self._kill_if_vacated(runner)
        elif not runner.observers and (runner.solo or spare or runner in self._condemned):
            if spare:
                self._shared.remove(runner)
            self.solos.leave(runner)
            runner.retire()

    def condemn(self, runner: Handle, stuck: Stuck) -> dict[int, Fate]:
        """Give it nothing new. Returns the fates that this changes."""
        if runner not in self._condemned:
            log.warning("an observer %s; its runner is being replaced", stuck.what)
            changed = dict.fromkeys(runner.observers, Fate(f"a neighbour {stuck.what}"))
        else:
            changed = {}
        reason = f"it {stuck.what}, and now runs alone"
        changed[stuck.id] = Fate(
            reason, guilty=True, stack=stuck.stack, outcome=stuck.outcome, ending=stuck.reason
        )
        self._condemned.setdefault(runner, {}).update(changed)
        if runner in self._shared:
            self._shared.remove(runner)
            self._replenish()
        self._kill_if_vacated(runner)
        return changed

    def _kill_if_vacated(self, runner: Handle) -> None:
        fates = self._condemned[runner]
        if all(fates[id].guilty for id in runner.observers):
            runner.kill(Cause("held an attempt that would not end"))

    def extend(self, deadline: float) -> None:
        self._deadline = deadline
        for runner in self._tasks:
            runner.extend(deadline)

    def check(self, *, outage: bool) -> None:
        """Once a tick: look for blocked and oversized runners, and measure them all."""
        self._ticks += 1
        self.cpu, self.memory = self._supervisor.cpu_percent(), self._supervisor.memory_info().rss
        for runner in self._tasks:
            runner.check(outage=outage)
            cpu, size = runner.measure()
            self.cpu, self.memory = self.cpu + cpu, self.memory + size
            if size > (limit := self._resources.runner_memory):
                what = f"outgrew its runner's memory limit of {limit // 2**20} MiB"
                runner.kill(Cause(what, certain=True))
        for runner in self.solos.next():
            self._launch(runner)
            for begin, _ in runner.unsent.values():
                self._tell_waiting(runner, begin, BOOTING)
        if self.broken and self._ticks % RETRY_BOOT == 0:
            self._replenish()
            if all(runner.hello.done() for runner in self._tasks):
                # Only to see whether it boots now.
                self._add(solo=True)

    def kill(self) -> None:
        """End every runner now, for good."""
        self._closed = True
        for runner in self._tasks:
            runner.kill(Cause("was killed with its service"))

    async def close(self, *, gently: bool = False) -> None:
        self._closed = True
        self._guard.close()
        for runner in self._tasks:
            runner.retire() if gently and not runner.observers else runner.kill(Cause("was killed"))
        self._forks.close()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _add(self, *, solo: bool = False) -> Handle:
        self._launch(runner := Handle(self._settings, self._received, solo=solo))
        return runner

    def _launch(self, runner: Handle) -> None:
        runner.extend(self._deadline)
        if self._closed:
            return
        runner.hello.add_done_callback(lambda _: self._greeted(runner))
        self._tasks[runner] = asyncio.create_task(self._keep(runner))
        if not runner.solo:
            self._shared.append(runner)

    def _replenish(self) -> None:
        for _ in range(self._resources.processes - len(self._shared)):
            self._add()

    def _greeted(self, runner: Handle) -> None:
        hello = runner.hello.result()
        if runner.over:
            return
        if not self.kinds:
            # `start` judges this one.
            runner.admit()
            return
        if hello is None:
            problem: str | None = "it died while importing"
        else:
            problem = hello.error or _changed(self.kinds, hello.kinds)
        self._boot_ended(runner, problem)
        if runner.solo and not runner.observers:
            runner.retire()

    def _boot_ended(self, runner: Handle, problem: str | None) -> None:
        if problem and not self.broken:
            log.error("cannot start a runner: %s", problem)
        self.broken = problem and f"cannot start a runner: {problem}"
        if self.broken:
            runner.reject(self.broken)
            if runner.forks:
                runner.forks.discard()
        else:
            runner.admit()

    async def _keep(self, runner: Handle) -> None:
        try:
            cause = await runner.run(self._booting[runner.solo])
        except Exception as error:
            self._boot_ended(runner, str(error))
            cause = Cause(str(error))
            if not runner.hello.done():
                runner.hello.set_result(None)
        finally:
            del self._tasks[runner]
            fates = self._condemned.pop(runner, None)
            self.solos.leave(runner)
            if runner in self._shared:
                self._shared.remove(runner)
        if (
            kernel.now() > self._deadline
            or self._closed
            or runner.phase == "retired"
            or not self.kinds
        ):
            return
        if runner.phase == "broken":
            self._orphaned(dict.fromkeys(runner.observers, Fate(self.broken or "", leave=True)))
        elif fates:
            self._orphaned({id: fates[id] for id in runner.observers})
        else:
            self._orphaned(self._fates(runner, cause))
            self._replenish()

    def _fates(self, dead: Handle, cause: Cause) -> dict[int, Fate]:
        observers = sorted(dead.observers)
        now = time.monotonic()
        kills = blame.kills_in_a_row(dead.kills, len(observers), now - dead.started_at)
        culprit = blame.culprit(cause, observers, kills)
        log.warning("a runner of %d observers ended: an observer %s", len(observers), cause.what)
        fates = {}
        if culprit is not None:
            observers.remove(culprit)
            reason = f"it {cause.what}, and now runs alone"
            fates[culprit] = Fate(reason, guilty=True, stack=cause.stack, kills=kills)
        elif dead.solo:
            return dict.fromkeys(observers, Fate(f"it or the machine {cause.what}", kills=kills))
        split = culprit is None and (cause.certain or now < dead.suspect_until)
        for group in blame.regroup(observers, split=split, runners=len(self._shared)):
            runner = self._add()
            if culprit is None:
                runner.suspect_until = now + blame.SUSPICION
            who = "a neighbour" if culprit is not None else "it, a neighbour or the machine"
            fates |= dict.fromkeys(group, Fate(f"{who} {cause.what}", runner, kills=kills))
        return fates


def _changed(registered: dict[str, KindInfo], loaded: list[str]) -> str | None:
    """How the code on disk has ceased to be what the service was given observers for."""
    now = {info.name: info.version for info in map(KindInfo.model_validate_json, loaded)}
    for name, info in sorted(registered.items()):
        if name not in now:
            return f"kind {name} is gone"
        if now[name] != info.version:
            return f"kind {name} is now version {now[name]}; restart the service"
    return None
