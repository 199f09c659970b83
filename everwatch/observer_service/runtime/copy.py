"""One copy of an observer, from its start to its end: attempts, retries and stalls.

A running copy is its user's task and nothing more: no wrapper coroutine and no timer, unless it
has `stall_after`, active hours or a recent failure. What happens between attempts is a task of its
own.
"""

import asyncio
import contextvars
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from everwatch.common.model import hours, numbers
from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.messages import Live
from everwatch.common.model.spec import Options
from everwatch.common.util import masking, tracing
from everwatch.common.util.masking import storable
from everwatch.common.util.units import format_duration
from everwatch.observer_service.api.calls.caller import Caller
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.context import Context, log
from everwatch.observer_service.api.errors import Crashed, Fatal, RetryAfter, Returned, Stalled
from everwatch.observer_service.api.kinds import Kind
from everwatch.observer_service.api.parameters import BadParameters
from everwatch.observer_service.api.retry import Verdict, causes, judge, summarise
from everwatch.observer_service.ipc.wire import Begin, Ended, Hold, Misfit, Tried
from everwatch.observer_service.runtime import phases, secrets
from everwatch.observer_service.runtime.offspring import Offspring
from everwatch.observer_service.runtime.plain import attempt as plain

ERROR_LENGTH = 16_000
RETURNED = "its function returned"
# How long an order waits for the broker to take the last events of a copy that has completed.
LAST_EVENTS_WAIT = 1.0
# Timers do not follow the wall clock when it is set, or when the machine sleeps.
READ_CLOCK_EVERY = 60.0

current = contextvars.ContextVar["Copy | None"]("observer", default=None)
masking.writers_secrets = lambda: copy.hidden if (copy := current.get()) else None
_split_spec = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


_EVENTS: dict[type, str] = {Stalled: "stalled", Crashed: "crashed"}


class Copy(Caller):
    """Runs a kind's function until it is cancelled, gives up or completes."""

    __slots__ = (
        "access",
        "children",
        "credentials",
        "final",
        "offspring",
        "params",
        "phase",
        "task",
        "timer",
    )

    def __init__(self, supervisor: SupervisorClient, kind: Kind, begin: Begin) -> None:
        spec = _split_spec(begin.spec)
        self.params = bytes(spec.pop("params", b"{}"))
        self.credentials = secrets.written_out(self.params, kind.info)
        self.access = secrets.NO_ACCESS
        if listed := spec.pop("secrets", None):
            names = msgspec.json.decode(listed)
            self.access = secrets.Access(names, begin.secrets or None, begin.unreadable or None)
        run_options = kind.run_options
        if spec:
            options = {key: msgspec.json.decode(value) for key, value in spec.items()}
            run_options = kind.run_options_for(Options.model_validate(options))
        Caller.__init__(self, supervisor, kind, begin, run_options)
        self.phase: phases.Phase = "new"
        self.task: asyncio.Task[None] | None = None
        self.timer: asyncio.TimerHandle | None = None
        # What the attempt has started: tasks, and for a few also threads and processes.
        self.children: set[asyncio.Task[Any]] | None = None
        self.offspring: Offspring | None = None
        # The outcome and its reason, once an attempt has ended by itself and none is to follow.
        self.final: tuple[Outcome, str] | None = None

    @property
    def stopping(self) -> bool:
        return self.phase == "stopping"

    @property
    def under_way(self) -> bool:
        return self.phase == "running" and self.task is not None and not self.task.done()

    def scope(self) -> contextvars.Context:
        context = contextvars.Context()
        context.run(current.set, self)
        return context

    @property
    def live(self) -> bool:
        return self.phase not in ("new", "ended")

    def begin(self, begin: Begin) -> None:
        """Call it in a context of the copy's own."""
        current.set(self)
        if begin.trace:
            tracing.mark_start(begin.trace, self.name, self.epoch)
        if begin.blame:
            self._spawn(self._after(Crashed(begin.blame[0]), begin.blame[1]))
        elif begin.wait > 0 or self.run_options.budget or self.run_options.hours or self.pair:
            self._spawn(self._again(begin.wait))
        else:
            self._attempt(announce=not begin.announced)

    def cancel(self) -> None:
        """End the copy."""
        if self.phase == "running" and self.task and self.task.done():
            self._foresee(_error_of(self.task))
        self._interrupt("cancel")

    def _interrupt(self, cue: phases.Cue) -> None:
        before, self.phase = self.phase, phases.after(self.phase, cue)
        if self.task and phases.interruptible(before):
            self.supervisor.ending.setdefault(self.id, self.supervisor.loop.time())
            self.task.cancel()

    def forget(self, child: asyncio.Task[Any]) -> None:
        if self.children is not None:
            self.children.discard(child)
            self.children = self.children or None

    def _spawn(self, coroutine: Coroutine[Any, Any, None], cue: phases.Cue = "rest") -> None:
        self.phase = phases.after(self.phase, cue)
        # Not through the loop's factory, which would count it among the observer's children.
        loop, context = self.supervisor.loop, contextvars.copy_context()
        self.task = asyncio.Task(coroutine, loop=loop, name=self.name, context=context)
        self.task.add_done_callback(self._done, context=context)

    def resolved(self, spell: Callable[[str], str] = str) -> Any:
        given, folder = numbers.load(self.params), self.supervisor.secrets_dir
        return secrets.resolve(given, self.access, folder, self.hide, spell)

    def _attempt(self, *, announce: bool) -> None:
        context, params = Context(self), self.params
        try:
            if b"${secret" in params:
                params = numbers.encode(self.resolved())
            function, arguments = (
                self.kind.function,
                self.kind.parameters.arguments(params, self.params),
            )
            if self.kind.info.plain:
                coroutine = plain.run(function, context, *arguments)
            else:
                coroutine = function(context, *arguments)
        except Exception as error:
            self._spawn(self._after(error))
            return
        self.context, self.attempts, self.waiting = context, self.attempts + 1, 0
        self._spawn(coroutine, "attempt")
        self.last_beat = self.began = self.supervisor.loop.time()
        if announce:
            self.tell_running("running")
        if self.health is not None:
            self.health.look()
        if self.run_options.stall_after or self.run_options.hours:
            self._watch()

    def _watch(self) -> None:
        """Look for the hours' end and a stall, and sleep until one can be due."""
        now, limit, due = self.supervisor.loop.time(), self.run_options.stall_after, []
        if (active := self.run_options.hours) and self.phase == "running":
            if hours.is_active(active, wall := time.time()):
                due.append(now + hours.time_left(active, wall, READ_CLOCK_EVERY))
            elif self.task and not self.task.done():
                self._interrupt("close")
                return
        if limit and self.phase == "running":
            quiet_since = now if self.waiting else self.last_beat
            if now >= quiet_since + limit:
                self._interrupt("stall")
                return
            due.append(quiet_since + limit)
        self.timer = self.supervisor.loop.call_at(min(due) + 0.001, self._watch) if due else None

    def _done(self, task: asyncio.Task[None]) -> None:
        """Any task of ours has ended: the user's function, or the time between two attempts."""
        error = _error_of(task)
        if task is not self.task:
            return
        attempt, self.context = self.context is not None, None
        if attempt:
            self.blinded()
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        if self.health is not None:
            self.health.rest()
        if (
            self.phase in ("stopping", "closing")
            and attempt
            and error is not None
            and not task.cancelled()
        ):
            log.warning("its cleanup failed", exc_info=error)
        if self.phase == "closing":
            self._spawn(self._close())
            return
        if self.phase == "stopping":
            # What it emitted is with the supervisor, which sends it ahead of the release.
            if self.final:
                self._spawn(self._conclude(*self.final))
            elif self.children or self.offspring or (self.pair and self.pair.busy):
                self._spawn(self._settle())
            else:
                self._end("cancelled", "")
            return
        if self.phase == "stalled":
            error = Stalled(f"no data for {format_duration(self.run_options.stall_after or 0)}")
        self._foresee(error)
        self._spawn(self._after(error))

    def _foresee(self, error: BaseException | None) -> None:
        """Note an ending at once, so that an order during the cleanup does not undo it."""
        if error is None and self.kind.info.finite:
            self.final = "completed", RETURNED
            return
        error = error or Returned(RETURNED)
        verdict = judge(self.run_options.retry, error, self.failures + 1, self.supervisor.rng)
        self.final = ("failed", _gave_up(error, verdict)) if verdict.delay is None else None

    async def _conclude(self, outcome: Outcome, reason: str) -> None:
        """An order has overtaken its ending. It has completed only if its events are safe."""
        await self._settle()
        if outcome == "completed" and self.emitted is not None:
            _, unsent = await asyncio.wait([self.emitted], timeout=LAST_EVENTS_WAIT)
            if unsent:
                return self._end("cancelled", "")
        if outcome == "completed":
            await self.acknowledge()
        return self._end(outcome, reason)

    async def _settle(self) -> None:
        """End what the attempt left behind, so that the next one is alone and sees all of it."""
        supervisor = self.supervisor
        since = supervisor.ending.setdefault(self.id, supervisor.loop.time())
        await self._end_children()
        if self.offspring:
            force_at = (supervisor.loop.time() + since + supervisor.grace) / 2
            while left := self.offspring:
                ended = await left.ended(force=supervisor.loop.time() > force_at)
                # A thread may start tasks, also as it ends, and they may start threads.
                await asyncio.sleep(0)
                if self.children:
                    await self._end_children()
                elif ended and not left.work:
                    self.offspring = None
        supervisor.ending.pop(self.id, None)
        if (pair := self.pair) and (self.stopping or self.final):
            # Within a second or so, what it holds is either noted or published.
            await pair.until(lambda: not pair.busy)
        if self.committing is not None and not self.committing.done():
            await self.wait(asyncio.shield(self.committing))

    async def _end_children(self) -> None:
        while self.children:
            children, self.children = self.children, None
            for child in children:
                # Python closes an abandoned async generator in a task: that is cleanup already.
                if type(child.get_coro()).__name__ != "async_generator_athrow":
                    child.cancel()
            try:
                await asyncio.wait(children)
            finally:
                self.children = {c for c in (*children, *(self.children or ())) if not c.done()}

    async def _after(self, error: BaseException | None, detail: str | None = None) -> None:
        if error is None:
            await self.acknowledge()
        if self.offspring:
            self.offspring.ending = self.final or (
                "cancelled",
                summarise(error) if error else RETURNED,
            )
        await self._settle()
        if error is None and self.kind.info.finite:
            await self.confirmed()
            return self._end("completed", RETURNED)
        error = error or Returned(RETURNED)
        self.supervisor.failed(error)
        summary = summarise(error)
        self.watched().failed(error, summary)
        self.failures = min(self.failures + 1, 2**31 - 1)
        verdict = judge(self.run_options.retry, error, self.failures, self.supervisor.rng)
        detail = storable(detail or "".join(traceback.format_exception(error)), ERROR_LENGTH)
        in_hand, crashed = self.inbox.fail() if self.inbox else None, isinstance(error, Crashed)
        if any(isinstance(each, RetryAfter) for each in causes(error)):
            in_hand = None
        failure = verdict.delay, detail, in_hand, crashed, isinstance(error, Stalled)
        self.supervisor.send(Tried(self.id, self.epoch, self.failures, *failure))
        if verdict.hold and self.run_options.budget:
            self.supervisor.send(Hold(self.run_options.budget, verdict.hold))
        if verdict.delay is None:
            log.error("%s: %s", verdict.why, summary if isinstance(error, Fatal) else detail)
            misfit = error.misfit if isinstance(error, BadParameters) else None
            reason = str(error) if misfit == "spec" else _gave_up(error, verdict)
            return self._end("failed", reason, misfit)
        reason = f"{summary}; attempt {self.failures + 1} in {format_duration(verdict.delay)}"
        log.warning("%s", reason)
        self.tell(_EVENTS.get(type(error), "error"), "retrying", reason)
        # The traceback would keep the attempt's frames, and their sockets, through the wait.
        return self._spawn(self._again(verdict.delay))

    async def _close(self) -> None:
        """Its hours have ended the attempt. That counts against neither it nor an event in hand."""
        await self._settle()
        if self.inbox:
            self.inbox.fail()
        await self._again(0)

    async def _again(self, wait: float) -> None:
        if active := self.run_options.hours:
            await self._ready_within(active, self.supervisor.loop.time() + wait)
        else:
            await self._ready(wait)
        self._attempt(announce=True)

    async def _ready_within(self, active: hours.Hours, due: float) -> None:
        """The hours may end during a back-off or a wait for the budget, too."""
        while True:
            if not hours.is_active(active, now := time.time()):
                await self._sleep_outside(active, now)
                self._tell_delay(due - self.supervisor.loop.time())
            with suppress(TimeoutError):
                async with asyncio.timeout(hours.time_left(active, time.time())):
                    await self._ready(due - self.supervisor.loop.time())
                if hours.is_active(active, time.time()):
                    return

    async def _sleep_outside(self, active: hours.Hours, now: float) -> None:
        reason = hours.describe(active, hours.next_change(active, now))
        log.info("%s", reason)
        self.tell("inactive", "inactive", reason)
        while not hours.is_active(active, now):
            await asyncio.sleep(hours.time_left(active, now, READ_CLOCK_EVERY))
            now = time.time()

    def _tell_delay(self, wait: float) -> None:
        """Its hours have begun. Say so, if something else still holds it back."""
        status: Live = "retrying" if wait > 0 or self.failures else "created"
        if wait > 0:
            self.tell("waiting", status, f"attempt {self.failures + 1} in {format_duration(wait)}")
        elif budget := self.run_options.budget:
            self.tell("throttled", status, f"waiting for budget {budget}")

    async def _ready(self, wait: float) -> None:
        if self.pair and not self.attempts:
            await self.listen()
        if wait > 0:
            await self.supervisor.back_off(wait)
        if budget := self.run_options.budget:
            self.kind.prepare()
            await self.acquire(budget, 1)

    def _end(self, outcome: Outcome, reason: str, misfit: Misfit | None = None) -> None:
        self.phase, self.task = phases.after(self.phase, "end"), None
        self.supervisor.ending.pop(self.id, None)
        self.supervisor.flush()
        self.supervisor.send(Ended(self.id, self.epoch, outcome, reason, misfit))


def _gave_up(error: BaseException, verdict: Verdict) -> str:
    return f"{summarise(error)} ({verdict.why}); fix it, then `restart`"


def _error_of(task: asyncio.Task[None]) -> BaseException | None:
    try:
        return task.exception()
    except asyncio.CancelledError as cancelled:
        return cancelled
