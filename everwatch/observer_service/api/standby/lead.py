"""Which copy publishes an event. No I/O: each step takes the time, and returns what to send.

A copy drops an event only when a note names it, so whatever else goes wrong costs a repeat or a
delay, and no event that has an id.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from everwatch.observer_service.api.standby.notes import IDS_A_NOTE, Note, keys_of

# Counted from when the oldest held event came: say so, and then publish it.
CLAIM, HOLD = 0.5, 1.0
# How long the second row of a new pair leaves the first to subscribe alone.
HEAD_START = 2.0
# A copy that has just connected may lack what the other holds, so it lets that claim first.
NEWCOMERS_CLAIM = 0.65
# For the first row and the second, when the other's claim has priority and nothing follows it.
DEFERRED = 1.25, 1.35
# From a claim to its takeover at the least, so that a copy that was frozen reads its notes first.
NOTICE = 0.35
# A leader that has published nothing for this long gives way.
QUIET = 0.4
# Keys that were noted ahead of their events are kept in two sets, each up to this size and age.
EARLY_KEYS, EARLY_SECONDS = 100_000, 30.0
# What a held event costs beside its body.
HELD_OVERHEAD = 300


class Run(NamedTuple):
    """Events that were emitted together."""

    topic: str
    bodies: Sequence[bytes]
    ids: Sequence[str] | None


class _Held(NamedTuple):
    at: float
    run: Run
    keys: list[str]
    size: int


# In this order. A note leaves only once the broker has the runs before it.
Sends = list[Run | Note]


class Lead:
    def __init__(self, *, second: bool) -> None:
        self._second = second
        self.leads = False
        # Whether it has a connection, and whether the other has noted an event from that.
        self._connected = self._in_step = False
        self._held: deque[_Held] = deque()
        self.size = 0
        self._unnoted: set[str] = set()
        self._early: set[str] = set()
        self._earlier: set[str] = set()
        self._early_since = -math.inf
        # When it last published, heard the other lead, claimed, and gave way to a claim.
        self._published = self._heard = self._claimed = self._deferred = -math.inf

    @property
    def due(self) -> float | None:
        """When to call `wake`, or None while nothing is held."""
        if not self._held:
            return None
        oldest = self._held[0].at
        if self._deferring:
            return oldest + DEFERRED[self._second]
        if self._claimed < oldest:
            return oldest + (CLAIM if self._in_step else NEWCOMERS_CLAIM)
        return max(oldest + HOLD, self._claimed + NOTICE)

    def emit(self, run: Run, now: float) -> Sends:
        self._connected = True
        if self.leads and not (self._early or self._earlier):
            return self._publish(run, now)
        keys = keys_of(run.topic, run.ids).split("\n") if run.ids else []
        new = set(keys)
        self._forget(now)
        for early in (self._early, self._earlier):
            if noted := new & early:
                early -= noted
                new -= noted
                self._in_step = True
        if self.leads:
            return self._publish(_only(run, keys, new), now)
        if new or not keys:
            size = sum(map(len, run.bodies)) + HELD_OVERHEAD * len(run.bodies)
            self._held.append(_Held(now, run, keys, size))
            self._unnoted |= new
            self.size += size
            self._trim()
        return []

    def hear(self, note: Note, now: float) -> Sends:
        if note.keys:
            named = set(note.keys.split("\n"))
            if noted := named & self._unnoted:
                self._unnoted -= noted
                named -= noted
                self._in_step = self._connected
            self._forget(now)
            self._early |= named
        quiet = now - self._published >= QUIET
        if note.leads:
            self._heard = now
            self.leads = self.leads and not (self._second or quiet)
        self._trim()
        if note.resigns:
            self._heard = -math.inf
            return self._take_over(now) if self._in_step else []
        if note.claims is not None and (quiet or not self.leads):
            self.leads = False
            if not self._ahead_of(note.claims, note.in_step):
                self._deferred = now
            elif self._claimed < self._held[0].at:
                return self._claim(now)
        return []

    def wake(self, now: float) -> Sends:
        sends: Sends = []
        while (due := self.due) is not None and due <= now:
            if self._claimed < self._held[0].at and not self._deferring:
                sends += self._claim(now)
            elif now - self._heard < CLAIM:
                # The other is still at work, and has only missed these or fallen behind.
                sends += self._release(now)
            else:
                sends += self._take_over(now)
        return sends

    def disconnect(self) -> Sends:
        """Its stream has ended. What it holds stays held, and the next stream begins by holding."""
        led, self.leads, self._connected, self._in_step = self.leads, False, False, False
        return [Note(resigns=True)] if led else []

    @property
    def _deferring(self) -> bool:
        return self._deferred > self._held[0].at - CLAIM

    def _first_key(self) -> str:
        return next((k for held in self._held for k in held.keys if k in self._unnoted), "")

    def _ahead_of(self, theirs: str, in_step: bool) -> bool:
        """Whether what it holds begins earlier than the other does.

        A newcomer loses a tie, since it may not have all its items yet. Or else the first row wins.
        """
        if theirs == self._first_key():
            return bool(self._held) and (self._in_step, not self._second) > (in_step, self._second)
        return not theirs or theirs in self._unnoted

    def _claim(self, now: float) -> Sends:
        self._claimed = now
        return [Note(claims=self._first_key(), in_step=self._in_step)]

    def _take_over(self, now: float) -> Sends:
        self.leads = self._in_step = self._connected
        sends: Sends = []
        while self._held:
            sends += self._release(now)
        return sends

    def _release(self, now: float) -> Sends:
        _, run, keys, size = self._held.popleft()
        self.size -= size
        run = _only(run, keys, self._unnoted)
        self._unnoted.difference_update(keys)
        self._trim()
        return self._publish(run, now)

    def _publish(self, run: Run, now: float) -> Sends:
        if not run.bodies:
            return []
        self._published = now
        return [run, *(Note(keys, self.leads) for keys in _keys(run))]

    def _trim(self) -> None:
        """Drop the oldest runs that are all noted, or that have no ids and had a leader."""
        while self._held:
            at, _, keys, size = self._held[0]
            if not (self._unnoted.isdisjoint(keys) if keys else self._heard > at - HOLD):
                return
            self._held.popleft()
            self.size -= size

    def _forget(self, now: float) -> None:
        age = now - self._early_since
        if age > EARLY_SECONDS or len(self._early) > EARLY_KEYS:
            self._earlier = self._early if age < 2 * EARLY_SECONDS else set()
            self._early, self._early_since = set(), now


def _only(run: Run, keys: list[str], wanted: set[str]) -> Run:
    if run.ids is None or wanted.issuperset(keys):
        return run
    chosen = list(map(wanted.__contains__, keys))
    return Run(run.topic, list(compress(run.bodies, chosen)), list(compress(run.ids, chosen)))


def _keys(run: Run) -> Iterator[str]:
    if run.ids is None:
        yield ""
        return
    for at in range(0, len(run.ids), IDS_A_NOTE):
        yield keys_of(run.topic, run.ids[at : at + IDS_A_NOTE])
