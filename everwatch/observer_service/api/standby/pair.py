"""One copy's side of a pair: gives `Lead` its clock and its notes, and sends what it decides."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable

import msgspec

from everwatch.observer_service.api.standby import notes
from everwatch.observer_service.api.standby.gaps import Span, shared_gap
from everwatch.observer_service.api.standby.lead import HOLD, Lead, Run, Sends
from everwatch.observer_service.api.standby.notes import Note, Sight

# Held bytes at which `emit` waits.
MOST_HELD = 32 * 2**20
# How long a copy goes on sending notes to a standby that has been turned off, and is ending.
PARTING = 5.0


class Pair:
    """It has a timer only while it holds events or waits for an answer."""

    def __init__(
        self,
        partner: int,
        *,
        second: bool,
        blind_since: float | None,
        publish: Callable[[Run], None],
        note: Callable[[int, bytes], None],
        gap: Callable[[float, float], None],
    ) -> None:
        self._publish, self._note, self._gap = publish, note, gap
        self._loop, self._partner = asyncio.get_running_loop(), partner
        # Since when the other copy is stopping for good, if it is.
        self.parting: float | None = None
        # Whether the copy began with its partner, and has had one ever since.
        self.from_start = True
        self.second, self.lead = second, Lead(second=second)
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._sight, self._exact = Sight(blind_since), False
        self._question: tuple[Span, bool, asyncio.TimerHandle] | None = None
        # When this copy last had data, unless it is blind, and when the other last said so.
        self._seen: float | None = None
        self._other_seen: float | None = None

    @property
    def full(self) -> bool:
        return self.lead.size > MOST_HELD

    @property
    def busy(self) -> bool:
        return self.lead.size > 0 or self._question is not None

    @property
    def parted(self) -> bool:
        """Whether the copy can do without this from now on."""
        if self.parting is None or self.busy:
            return False
        return self.lead.leads and self._loop.time() > self.parting + PARTING

    def change(self, partner: int | None) -> None:
        self._partner = partner or self._partner
        self.from_start &= partner is not None
        self.parting = None if partner else self.parting or self._loop.time()

    def carry_on(self) -> None:
        """The copy has data already, and has been publishing it."""
        self._sight = Sight(None, time.time())
        self.lead.leads = True

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def emit(self, run: Run, seen: float | None) -> None:
        self._seen = seen
        self._send(self.lead.emit(run, self._loop.time()))

    def hear(self, lines: bytes) -> None:
        try:
            heard = notes.decode(lines)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            logging.getLogger("everwatch").warning("a malformed note is ignored: %.200s", error)
            return
        for note in heard:
            self._other_seen = note.seen or self._other_seen
            self._send(self.lead.hear(note, self._loop.time()))
            if note.asks:
                self._send([Note(answers=self._sight)])
            if note.answers is not None:
                self._decide(note.answers)

    def blinded(self, since: float | None) -> None:
        if self._sight.until is not None:
            self._exact = True
        self._sight, self._seen = Sight(since), None
        self._send(self.lead.disconnect())

    def sighted(self, since: float | None, now: float) -> None:
        """It has data again. Whether that ends a gap depends on the other, which may be dead."""
        self._decide(None)
        self._sight = Sight(since, now, asking=since is not None)
        if since is not None:
            timer = self._loop.call_later(HOLD, self._decide, None)
            self._question = (since, now), self._exact, timer
            self._send([Note(asks=True)])

    def _decide(self, answer: Sight | None) -> None:
        if self._question is None:
            return
        (span, exact, timer), self._question = self._question, None
        timer.cancel()
        gap = shared_gap(span, answer or Sight(self._other_seen), exact=exact)
        if self._sight.asking:
            self._sight.asking, self._sight.reported = False, gap is not None
        if gap is not None:
            self._gap(*gap)
        self._changed.set()

    def _send(self, sends: Sends) -> None:
        for each in sends:
            if isinstance(each, Run):
                self._publish(each)
            else:
                each.seen = self._seen
                self._note(self._partner, notes.encode(each))
        self._changed.set()
        due = self.lead.due
        # A timer that is early does no harm, so a busy stream sets only a few a second.
        if due is not None and (self._timer is None or due < self._timer.when()):
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_at(due + 0.001, self._wake, context=contextvars.Context())

    def _wake(self) -> None:
        self._timer = None
        self._send(self.lead.wake(self._loop.time()))
