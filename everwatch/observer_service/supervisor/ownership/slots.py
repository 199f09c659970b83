"""What a supervisor knows of each observer in one of its slots, and every change of its phase.

claiming ─▶ running ─▶ ending ─▶ releasing ─▶ gone, or claiming again to restart in place
  ▲ ▼  ╰──────▼
parked ─▶ voiding ─▶ gone       parked: the row has another owner, who may be dead
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from everwatch.observer_service.ipc.wire import Misfit
from everwatch.observer_service.supervisor.ownership.start_queue import Delivery
from everwatch.observer_service.supervisor.runners.handle import Handle

Phase = Literal["claiming", "parked", "voiding", "running", "ending", "releasing", "gone"]


class Slot(Struct):
    id: int
    ticket: int
    delivery: Delivery | None
    phase: Phase = "claiming"
    # The epoch at which we own the row, or None before that.
    epoch: int | None = None
    name: str = ""
    # Copies up to this epoch have been ordered to end.
    ordered: int = -1
    runner: Handle | None = None
    # How many reports this copy has made.
    reports: int = 0
    # It is to leave this service, for `target` or else for any other.
    leaving: bool = False
    target: int | None = None
    # Why its runner has refused it.
    misfit: Misfit | None = None


class Miss(NamedTuple):
    """A row that a claim did not win, though it is ours already or the ticket is good."""

    owner: int | None
    epoch: int
    # Whether this service may take it.
    fits: bool


class Owned(NamedTuple):
    """A row that names us as its owner."""

    name: str
    epoch: int
    stored: int


def undone(epoch: int, stored: float, row: Owned | None) -> str | None:
    """What Postgres has lost of a running copy whose commits it had `stored` up to that number."""
    if row is None or row.epoch < epoch:
        return "start"
    return "commits" if row.epoch == epoch and row.stored < stored else None


def sort_message(slot: Slot, ticket: int) -> Literal["hold", "drop", "defer"]:
    """A further start message. Another ticket may be good once this slot has gone."""
    if ticket == slot.ticket:
        return "hold" if slot.delivery is None else "drop"
    return "drop" if slot.phase in ("running", "ending") else "defer"


def lose_message(slot: Slot) -> None:
    slot.delivery = None
    if slot.phase == "parked":
        slot.phase = "gone"


def win(slot: Slot, epoch: int) -> None:
    slot.epoch, slot.reports = epoch, 0
    slot.phase = "releasing" if slot.ordered >= epoch or slot.leaving else "running"


def miss(slot: Slot, row: Miss | None, me: int, buried: set[int], *, patient: bool) -> None:
    """`row` is None if the ticket is stale."""
    if row and row.owner == me:
        slot.epoch, slot.phase = row.epoch, "releasing"
        slot.leaving = slot.leaving or not row.fits
    elif row is None or slot.delivery is None:
        slot.phase = "gone"
    elif row.fits if row.owner is None else row.owner in buried:
        # It was only locked, but must not keep a slot from others for long. Upkeep offers it again.
        slot.phase = "claiming" if patient else "voiding"
    else:
        slot.phase = "voiding" if row.owner is None else "parked"


def unpark(slot: Slot, *, buried: bool) -> None:
    slot.phase = "claiming" if buried else "voiding"


def order(slot: Slot, epoch: int) -> bool:
    """Whether the order reaches the present copy. One whose claim is under way meets it later."""
    slot.ordered = max(slot.ordered, epoch)
    return slot.epoch is not None and slot.epoch <= epoch


def cancel(slot: Slot) -> bool:
    """Whether there is a copy to be told."""
    if running := slot.phase == "running":
        slot.phase = "ending"
    return running


def end(slot: Slot) -> None:
    slot.phase, slot.runner = "releasing", None


def give_up(slot: Slot, *, staying: bool = False) -> None:
    """Its row has been released, or its ticket voided."""
    slot.phase = "claiming" if staying else "gone"
