"""Whether a copy is failing: from a failure, or its own report, until it has really worked again.

A copy has one of these only while there is something to watch or to say.
"""

from __future__ import annotations

import asyncio
import logging
import math
from contextvars import Context
from typing import Protocol

from everwatch.common.model.lifecycle import REPORTED, TRYING
from everwatch.common.model.messages import Live
from everwatch.common.util.masking import storable
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.kinds import RunOptions
from everwatch.observer_service.api.retry import REASON_LENGTH, causes
from everwatch.observer_service.ipc.wire import Tried

log = logging.getLogger("everwatch.observer")

# An attempt must outlast its first data by this, since a last event often comes with an error.
SETTLE = 0.5
# A connection that takes longer than this is shown. Quicker ones cost no report.
SLOW_CONNECTION = 3.0
# The same for the first, which must show well within the half second that `--wait` allows.
SLOW_FIRST_CONNECTION = 0.15
# An attempt that lasted longer than this before it timed out was not just waiting for an answer.
LONGEST_TIMEOUT = 600.0
MARGIN = 1.5
# After a burst, new words go out at this pace. A change between well and unwell waits less.
BURST, WORD_EVERY, CHANGE_EVERY = 5, 5.0, 1.0


class Watched(Protocol):
    """What is needed of the copy.

    `began` is the start of its run, on the loop's clock. `seen` is 0 until it has had data.
    """

    id: int
    epoch: int
    failures: int
    began: float
    seen: float
    health: Health | None
    run_options: RunOptions
    supervisor: SupervisorClient

    @property
    def under_way(self) -> bool: ...
    def scope(self) -> Context: ...
    def tell(self, event: str, status: Live, reason: str) -> None: ...


class Health:
    __slots__ = (
        "_cause", "_connecting", "_copy", "_first", "_free_at", "_hang", "_missed", "_ok",
        "_pacing", "_settle", "_shown", "_slow", "_timer", "_told_at", "_word", "_worked_at",
        "failing",
    )  # fmt: skip

    def __init__(self, copy: Watched, *, failing: bool = False) -> None:
        self._copy, self.failing = copy, failing
        self._cause: str | None = None
        # How long an attempt must last to have worked: after its first data, and with none.
        self._settle, self._hang = SETTLE, 0.0
        self._free_at = self._told_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._pacing: asyncio.TimerHandle | None = None
        self.rest()

    def rest(self) -> None:
        """No attempt is under way. What the last one said of itself has ended with it."""
        for timer in (self._timer, self._pacing):
            if timer is not None:
                timer.cancel()
        self._timer = self._pacing = None
        self._word: str | None = None
        self._worked_at: float | None = None
        self._ok, self._slow, self._connecting = True, False, 0
        # Whether its last connection is the one that it starts with, and whether that has failed.
        self._first = self._missed = False
        self._shown = self.failing

    def failed(self, error: BaseException, summary: str) -> None:
        """If it had seemed to recover, or timed out, the next attempt must outlast this one."""
        began = self._copy.began
        lasted = self._copy.supervisor.loop.time() - began if began else 0.0
        if self._copy.failures and not self.failing:
            self._settle = max(SETTLE, MARGIN * lasted)
        timed_out = any("Timeout" in type(each).__name__ for each in causes(error))
        self._hang = MARGIN * lasted if timed_out and lasted < LONGEST_TIMEOUT else 0.0
        self.failing = self._shown = True
        self._cause = summary

    def worked(self) -> None:
        """It has had data, or says that it is well."""
        unproved = self._missed or (self.failing and self._worked_at is None)
        if unproved and not self._connecting:
            loop = self._copy.supervisor.loop
            self._worked_at, self._missed = loop.time(), False
            # A thread may beat.
            loop.call_soon_threadsafe(self.look)

    def has_said(self, text: str, ok: bool) -> bool:
        return text == self._word and ok == self._ok

    def report(self, text: str, ok: bool) -> None:
        changes = ok != self._ok
        self._word, self._ok = text, ok
        if changes:
            self.failing = not ok
            self.look()
        self.worked()
        if self._pacing is None or (changes and self.failing != self._shown):
            self._pace()

    def connect(self) -> None:
        copy, now = self._copy, self._copy.supervisor.loop.time()
        self._connecting += 1
        self._worked_at = None
        self._first = self._missed or (not copy.seen and now < copy.began + SLOW_CONNECTION)
        self._wake(now + (SLOW_FIRST_CONNECTION if self._first else SLOW_CONNECTION))

    def connected(self, *, well: bool) -> None:
        """Its run counts from here. With a stall limit, only data shows that it works."""
        self._connecting -= 1
        self._copy.began = now = self._copy.supervisor.loop.time()
        self._missed = self._first and not (well or self.failing)
        if self._missed:
            self._show_connecting()
        if not well:
            # The error is most likely about to end the attempt.
            return self._wake(now + SETTLE)
        if not self._copy.run_options.stall_after:
            self.worked()
        return self.look()

    @property
    def status(self) -> Live:
        return "created" if self._slow else "processing"

    @property
    def reason(self) -> str:
        """That of an attempt under way."""
        if self._word:
            return " ".join(self._copy.scope().run(storable, self._word, REASON_LENGTH).split())
        if self.failing and self._cause:
            return f"{self._cause}; attempt {self._copy.failures + 1} has not worked yet"
        if self._slow and not self.failing:
            return "connecting" if self._first else "reconnecting"
        return TRYING if self.failing else "running"

    def look(self) -> None:
        """End the failing, and later the count of failures, or wait until one can be due."""
        copy, now = self._copy, self._copy.supervisor.loop.time()
        if self._connecting or copy.health is not self or not copy.under_way:
            return None
        if self._missed and now < (due := copy.began + copy.run_options.retry.reset_after):
            return self._wake(due)
        if self._slow:
            self._slow = self._missed = False
            self._tell("connected")
        if not self._ok:
            return None
        options = copy.run_options
        # With a stall limit, only a run that outlasts it has shown that data flows.
        healthy_at = copy.began + max(
            options.retry.reset_after, MARGIN * (options.stall_after or 0)
        )
        if self.failing:
            if self._worked_at is None:
                due = max(healthy_at, copy.began + self._hang)
            else:
                due = min(healthy_at, self._worked_at + self._settle)
            if now < due:
                return self._wake(due)
            self.failing = False
            self._tell("recovered")
        if copy.failures and now < healthy_at:
            return self._wake(healthy_at)
        if copy.failures:
            copy.failures, self._settle = 0, SETTLE
            copy.supervisor.send(Tried(copy.id, copy.epoch, 0))
        if self._word is None:
            self.rest()
            copy.health = None
        return None

    def _wake(self, at: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._copy.supervisor.loop.call_at(at + 0.001, self._woken)

    def _woken(self) -> None:
        if self._connecting:
            self._show_connecting()
        self.look()

    def _show_connecting(self) -> None:
        if not (self.failing or self._slow):
            self._slow = True
            self._tell("connecting")

    def _pace(self) -> None:
        loop = self._copy.supervisor.loop
        if self._pacing is not None:
            self._pacing.cancel()
        due = self._free_at - BURST * WORD_EVERY
        if self.failing != self._shown:
            due = min(due, self._told_at + CHANGE_EVERY)
        if loop.time() < due:
            self._pacing = loop.call_at(due, self._say)
        else:
            self._say()

    def _say(self) -> None:
        self._pacing, self._told_at = None, self._copy.supervisor.loop.time()
        most = self._told_at + (BURST + 1) * WORD_EVERY
        self._free_at = min(most, max(self._free_at, self._told_at) + WORD_EVERY)
        if self.failing == self._shown:
            self._tell(REPORTED)
        else:
            self._tell("failing" if self.failing else "recovered")

    def _tell(self, event: str) -> None:
        self._shown = self.failing
        if self._copy.under_way:
            reason = self.reason
            if event == "failing":
                self._copy.scope().run(log.warning, "failing: %s", reason)
            self._copy.tell(event, self.status, reason)
