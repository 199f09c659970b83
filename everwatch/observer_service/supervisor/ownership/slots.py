"""What a supervisor knows of each observer that takes up one of its slots."""

from typing import Literal

from msgspec import Struct

from everwatch.observer_service.supervisor.ownership.start_queue import Delivery
from everwatch.observer_service.supervisor.runners.handle import Handle

# claiming ─▶ running ─▶ ending ─▶ releasing ─▶ gone, or claiming again to restart in place
#    ▲ ▼
#   parked: the row has another owner, who may be dead
Phase = Literal["claiming", "parked", "running", "ending", "releasing"]


class Slot(Struct):
    id: int
    ticket: int
    delivery: Delivery | None
    phase: Phase = "claiming"
    # The epoch at which we own the row, or None before that.
    epoch: int | None = None
    # Copies up to this epoch have been ordered to end.
    ordered: int = -1
    runner: Handle | None = None
    seq: int = 0
    # It is to leave this service, for `target` or else for any other.
    leaving: bool = False
    target: int | None = None
