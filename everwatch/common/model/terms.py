"""When a service may keep its observers, and when others may bury it. No clock and no socket.

A service keeps them while it has both:

- **a witness**: the Postgres connection that holds its lock, or the broker connection that holds
  the canary in the queue that its row names;
- **time**: a lease renewal or a proof of life was confirmed, sent less than a term ago.

It is buried **early** on positive word that both witnesses have closed, and **late** when it has
run out of time. Only a majority of a broker cluster confirms a proof, so a node that is cut off
can neither extend a term nor, by its silence, end one.
"""

import math
from typing import Literal, NamedTuple

Witness = Literal["postgres", "broker"]
# The most that time synchronisation slews a clock by.
DRIFT = 0.0005


class Trust:
    """The service's side. Once it has lapsed, nothing brings it back.

    Each confirmation counts from its request, since the server may have spoken right after that.
    A server drops a silent client after more than a term, so a witness too counts for a term.
    """

    def __init__(self, term: float) -> None:
        self._term = term
        self._time = self._renewed = self._postgres = self._broker = 0.0
        self._named: str | None = None
        self._begun = self._lapsed = False
        # The queue whose canary it holds now.
        self.queue: str | None = None

    @property
    def deadline(self) -> float:
        broker = self._broker if self.queue == self._named else 0.0
        return 0.0 if self._lapsed else min(self._time, max(self._postgres, broker))

    def renewed(self, sent: float, now: float, queue: str | None, *, locked: bool) -> None:
        """The row names `queue`. With no lock, as behind a pooler, no burial can be early."""
        if not self.lapsed(now):
            self._renewed = until = sent + self._term
            self._time, self._named = max(self._time, until), queue
            self._postgres = until if locked else math.inf
            self._begun = self._begun or now < self.deadline

    def proved(self, sent: float, now: float) -> None:
        if not self.lapsed(now):
            self._time = max(self._time, sent + self._term)

    def heard(self, queue: str, sent: float, now: float) -> None:
        """The connection that holds this queue's canary has answered."""
        if not self.lapsed(now):
            self.queue, self._broker = queue, sent + self._term

    def lose(self, witness: Witness) -> None:
        """Its connection has closed, or is about to be."""
        if witness == "broker":
            self.queue, self._broker = None, 0.0
        else:
            self._renewed = 0.0
            self._postgres = self._postgres if self._postgres == math.inf else 0.0

    def revoke(self) -> None:
        self._lapsed = True

    def leased(self, now: float, margin: float = 0.0) -> bool:
        """Whether the lease, on a connection that is still open, has more than `margin` left."""
        return not self._lapsed and now + margin < self._renewed

    def lapsed(self, now: float) -> bool:
        self._lapsed = self._lapsed or (self._begun and now >= self.deadline)
        return self._lapsed


class Sighting(NamedTuple):
    """A live service's row and lock, as a watcher has just read them."""

    id: int
    renewals: int
    queue: str | None
    locked: bool
    # Its last renewal held the lock, and came after the watcher's own connection was made.
    locked_lately: bool
    # Seconds on the database's clock: the present, and the end of its lease or last proof.
    at: float
    until: float


def lock_closed(seen: Sighting, locked_at_first: set[tuple[int, int]]) -> bool:
    """A missing lock counts only if it was held during this connection: a restart drops them all.

    `locked_at_first` is the (service, renewals) of those that held theirs at its first look.
    """
    return not seen.locked and (seen.locked_lately or (seen.id, seen.renewals) in locked_at_first)


def canary_returned(ready: int | None, consumers: int | None) -> bool:
    """Only a running node that saw the close says so. A restart drops the canary."""
    return (ready, consumers) == (1, 0)


class Clock(NamedTuple):
    """A reading of the database's clock, between two times on a clock that never jumps."""

    at: float
    asked: float
    answered: float


def jumped(earlier: Clock, later: Clock, settle: float) -> bool:
    """A step forward makes leases look expired that their owners still count on."""
    elapsed = later.answered - earlier.asked
    return later.at - earlier.at > elapsed * (1 + DRIFT) + settle


def may_challenge(seen: Sighting, connected_for: float, term: float, settle: float) -> bool:
    """A server that was wiped, promoted or set forward since may not know what it has promised."""
    return seen.until + settle < seen.at and connected_for >= term


def out_of_time(challenged_at: float, proved_at: float | None, now: float, term: float) -> bool:
    """Judged once every proof ahead of the challenge is written. Its lease had already expired.

    Proofs expire in the queue, so a challenge that has waited long may have lost those before it.
    """
    proved = proved_at is not None and proved_at + term > challenged_at
    return not proved and now < challenged_at + 2 * term
