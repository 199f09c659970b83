"""The lifecycle, as plain functions over one observer's row.

Each function changes the row in place and returns the event for its history, or None if it left
the row alone. Callers hold the row's lock and store what changed (see `rows`). The one transition
made in SQL alone is the claim, which is on the path of every start.
"""

import random
from typing import Literal, get_args

from msgspec import Struct

from everwatch.common.model.messages import Live, Report

Status = Literal[
    "created", "processing", "retrying", "inactive",
    "paused", "failed", "completed", "on_deleting", "deleted",
]  # fmt: skip
Verb = Literal["stop", "pause", "resume", "restart"]
Wanted = Literal["run", "pause", "stop"]
Ending = Literal["failed", "completed"]
Outcome = Literal["cancelled", Ending]

ACTIVE = get_args(Live)
WAITING = "waiting for a service"
FOLLOWING = "waiting for the stopped observer of this name to end"
PAUSED = "paused; `everwatch resume` starts it again"
STOPPED = "stopped"
TRYING = "trying again; it has not worked since it began to fail"
# The event of a report that only brings new words. It gets no line in the history.
REPORTED = "reported"

# This many burials in a row, each soon after its start, may be chance.
FREE_BURIALS = 3


class Row(Struct, gc=False):
    """The columns that the lifecycle decides on. Times are seconds on the database's clock."""

    id: int
    name: str
    pool: str
    status: Status
    reason: str
    wanted: Wanted
    generation: int
    # The copy that runs now must end, because a later order replaced the one it started under.
    ordered: bool
    owner: int | None
    service: str | None
    target: int | None
    epoch: int
    seq: int
    ticket: int | None
    attempt: int
    due_at: float | None
    burials: int
    isolated: bool
    claimed_at: float | None
    # While `ordered`: one of those orders asks for a new run, however this one ends.
    rerun: bool = False
    # How it ended by itself. That outlasts a pause or a stop, but no restart or update.
    ending: Ending | None = None
    ending_reason: str | None = None
    # See `succession`: it waits for an earlier holder of its name, or a later one may wait for it.
    follows: int | None = None
    replaced: bool = False
    # From a failure, or its own report, until it has worked again. Never while it is at rest.
    failing: bool = False
    # Its group's row, its other copy's, and whether this is a group's own row.
    head: int | None = None
    twin: int | None = None
    is_group: bool = False

    @property
    def directed(self) -> bool:
        """Whether only `arranging` may choose its service."""
        return self.head is not None or self.twin is not None


def order(row: Row, verb: Verb | Literal["update"]) -> str | None:
    """Record a user's order. It finishes at once if no service owns the observer."""
    if row.wanted == "stop" or not _applies(row, verb):
        return None
    row.generation += 1
    row.rerun = row.rerun and row.ordered
    # Rows that ended under release 0.1 have only their status to say so.
    if row.status == "failed" or row.status == "completed":
        row.ending, row.ending_reason = row.status, row.reason
    if verb == "stop" or verb == "pause":
        row.wanted = verb
    elif verb == "resume":
        row.wanted, row.failing = "run", row.attempt > 0
    else:
        row.attempt, row.due_at, row.burials, row.isolated = 0, None, 0, False
        row.rerun, row.ending, row.ending_reason, row.failing = True, None, None, False
    if row.owner is None:
        _leave(row, WAITING)
    else:
        row.ordered = True
        row.status = "on_deleting" if verb == "stop" else row.status
        row.reason = f"{verb} ordered; waiting for service {row.service} to end it"
    return verb


def owe(row: Row, verb: Literal["restart", "update"]) -> str:
    """Record an order that must wait until the other copy of its pair has data."""
    row.generation += 1
    row.reason = f"{verb} ordered; waiting for its other copy to have data"
    return verb


def pay(row: Row) -> str | None:
    """Its turn has come. To a rollout, this is still the order that it gave."""
    generation, event = row.generation, order(row, "restart")
    row.generation = generation
    return event


def _applies(row: Row, verb: str) -> bool:
    """A pause outlasts restarts and updates, and only those two revive what has ended."""
    if verb == "pause":
        return row.wanted == "run"
    if verb == "resume":
        return row.wanted == "pause"
    return True


def release(row: Row, outcome: Outcome, reason: str, stay_in: str | None) -> str | None:
    """The owner's copy has ended. None: the owner keeps the row and starts it again.

    `stay_in` is the owner's pool if it is willing to keep the observer.
    """
    if outcome != "cancelled" and not (row.ordered and row.rerun):
        row.ending, row.ending_reason, row.due_at = outcome, reason, None
        _leave(row, reason)
        return "deleted" if row.wanted == "stop" else outcome
    if row.wanted == "run" and row.pool == stay_in and row.ending is None:
        return None
    _leave(row, reason)
    return "released" if row.wanted == "run" else row.status


def end_as(row: Row, ending: Ending, reason: str) -> str:
    """Take back the run that a create or an update has just asked for: it had ended like this."""
    row.ending, row.ending_reason = ending, reason
    if row.owner is None:
        _leave(row, WAITING)
    return "restored"


def bury(row: Row, died_at: float, now: float, term: float, rng: random.Random) -> str:
    """The owner is dead. An observer whose services keep dying under it backs off."""
    young = row.claimed_at is not None and died_at - row.claimed_at < term
    row.burials = row.burials + 1 if young else 0
    reason = f"service {row.service} died"
    if row.burials > FREE_BURIALS:
        ceiling = min(60.0, 0.05 * 2 ** min(row.burials - FREE_BURIALS, 20))
        row.due_at = max(row.due_at or 0.0, now + rng.uniform(0, ceiling))
        reason = f"{row.burials} services in a row died soon after starting it"
    # Its message is on the way back through the broker, unless an order has outdated it.
    ticket = None if row.ordered else row.ticket
    _leave(row, reason)
    row.ticket = ticket
    return "lost"


def report(row: Row, told: Report) -> str | None:
    """Accept a report only from the current copy, once, in order, and before any later order."""
    current = row.owner is not None and told.epoch == row.epoch and told.seq > row.seq
    same = (row.status, row.failing) == (told.status, told.failing)
    if not current or row.ordered or (same and row.reason == told.reason):
        return None
    row.seq, row.status, row.reason, row.failing = told.seq, told.status, told.reason, told.failing
    # The report that made the change may have been lost.
    return "running" if told.event == REPORTED and not same else told.event


def needs_ticket(row: Row) -> bool:
    """Whether a start message must be issued for the row as it now stands."""
    waits = row.status == "created" and row.owner is None
    return waits and row.ticket is None and row.follows is None


def _leave(row: Row, reason: str) -> None:
    row.owner = row.service = row.target = row.ticket = None
    row.ordered = False
    if row.wanted == "run" and row.ending:
        row.status, row.reason = row.ending, row.ending_reason or ""
    elif row.wanted == "run":
        row.status, row.reason = "created", reason if row.follows is None else FOLLOWING
    elif row.wanted == "pause" and row.ending:
        row.status = "paused"
        row.reason = f"paused after it {row.ending}; `everwatch resume` does not run it again"
    elif row.wanted == "pause":
        row.status, row.reason = "paused", PAUSED
    else:
        row.status, row.reason = "deleted", STOPPED
    row.failing = row.status == "failed" or (row.failing and row.status == "created")
