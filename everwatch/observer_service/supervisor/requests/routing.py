"""Takes each message from a runner to the part of the supervisor that deals with it."""

import asyncio
from collections.abc import Callable
from functools import partial

from everwatch.common.model.messages import Report
from everwatch.common.util.loops import Batcher, persist, together
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.supervisor.budgets.permits import Permits
from everwatch.observer_service.supervisor.ownership.reconciler import Reconciler
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.registration import ThisService
from everwatch.observer_service.supervisor.requests.calls import Calls
from everwatch.observer_service.supervisor.requests.commits import Commits
from everwatch.observer_service.supervisor.requests.inbox_reads import InboxReads
from everwatch.observer_service.supervisor.requests.partner_notes import PartnerNotes, gathered
from everwatch.observer_service.supervisor.requests.telemetry import Telemetry
from everwatch.observer_service.supervisor.runners.handle import Handle

Emitted = tuple[Handle, wire.Emit] | Callable[[], None]


class Requests:
    def __init__(self, this: ThisService, reconciler: Reconciler, tasks: asyncio.TaskGroup) -> None:
        settings, me, duties = this
        self._settings, self._publisher, self._reconciler = settings, duties.publisher, reconciler
        self.inbox_reads = InboxReads(duties.database)
        self.telemetry = Telemetry(settings, duties)
        self._commits = Commits(me, duties, self.inbox_reads.wake)
        self.stored = self._commits.stored
        self._calls = Calls(duties.installation, me, reconciler.slots)
        self._permits = Permits(duties.database, tasks.create_task)
        self._notes = PartnerNotes(duties.installation, me, self._noted)
        self._emits: Batcher[Emitted] = Batcher(
            self._publish, 2000, lambda each: 1 if callable(each) else len(each[1].events) or 1
        )
        # Observers that have ended and wait for the broker to confirm their events.
        self._flushing: dict[int, Callable[[], None]] = {}

    async def run(self) -> None:
        queues = self._commits.queue, self.inbox_reads.queue, self.inbox_reads.sweeps, self._emits
        running = (part.run() for part in (*queues, self._calls, self._notes, self.telemetry))
        await together(*running, self._commits.watch_outbox(self._settings.tick))

    def check(self) -> bool:
        """Once a tick. Whether observers' calls are being held up by a server."""
        tick = self._settings.tick
        if self._emits.delay > tick:
            # A stop does not wait for the broker. The events stay queued here.
            for observer in list(self._flushing):
                self._flushed(observer)
        delay = max(self._commits.queue.delay, self._emits.delay)
        return delay > tick or self._commits.withheld is not None or bool(self._commits.held)

    async def flush(self) -> None:
        await self._emits.drained()
        await self.telemetry.reports.drained()
        await self.telemetry.store_logs()

    def settle(self, slot: Slot, then: Callable[[], None]) -> None:
        """Let an ended copy's commits and events go ahead of the next copy's."""

        def stored() -> None:
            self.inbox_reads.forget(slot.id)
            self._notes.forget(slot.id)
            self.stored.pop(slot.id, None)
            if self._emits.idle or self._emits.delay > self._settings.tick:
                then()
            else:
                self._flushing[slot.id] = then
                self._emits.add(lambda: self._flushed(slot.id, then))

        self._commits.after(slot.id, stored)

    def _flushed(self, observer: int, only: Callable[[], None] | None = None) -> None:
        if observer in self._flushing and only in (None, self._flushing[observer]):
            self._flushing.pop(observer)()

    def received(self, runner: Handle, message: wire.Up) -> None:
        if isinstance(message, wire.FromCopy):
            slot = self._reconciler.slots.get(message.id)
            if slot is not None and slot.runner is runner and slot.epoch == message.epoch:
                self._from_copy(runner, slot, message)
            elif isinstance(message, wire.Call):
                runner.send(wire.Stale(message.call))
            return
        match message:
            case wire.Emit():
                self._emits.add((runner, message))
            case wire.Replied():
                self._calls.replies.add(message)
            case wire.Pulse():
                self.telemetry.pulse(message)
            case wire.Withdraw():
                self._permits.withdraw(runner, message)
            case wire.Hold():
                self._permits.hold(message)

    def _from_copy(self, runner: Handle, slot: Slot, message: wire.FromCopy) -> None:
        match message:
            case wire.Ended():
                slot.misfit = message.misfit
                self._reconciler.ended(slot, message.outcome, message.reason)
            case wire.Commit() | wire.Tried():
                self._commits.add(runner, message.epoch, message)
            case wire.Fetch():
                wait = partial(
                    self.inbox_reads.wait, message.id, runner, message.call, message.after
                )
                self._commits.after(message.id, wait)
            case wire.Told(id, epoch, event, status, reason, failing):
                slot.reports += 1
                self.telemetry.report(
                    Report(id, epoch, slot.reports, event, status, reason, failing)
                )
            case wire.Listen():
                self._notes.listen(slot.id, partial(runner.send, wire.Done(message.call)))
            case wire.Acquire():
                self._permits.ask(runner, message)
            case wire.Stuck():
                self._reconciler.evict(runner, message)

    def _noted(self, observer: int, lines: bytes) -> None:
        if (slot := self._reconciler.slots.get(observer)) and slot.runner:
            slot.runner.send(wire.Noted(observer, lines))

    async def _publish(self, batch: list[Emitted]) -> None:
        emits = [each[1] for each in batch if not callable(each)]
        if events := [event for emit in emits for event in emit.events]:
            self.telemetry.unsent_since = events[0].time
            await persist("emitting", partial(self._publisher.events, events))
            self.telemetry.unsent_since = None
        if notes := gathered(note for emit in emits for note in emit.notes):
            await self._publisher.notes(notes)
        for each in batch:
            each() if callable(each) else each[0].send(wire.Done(each[1].call))
