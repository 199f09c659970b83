"""Start messages and stop signals that a committed transaction calls for."""

import random
from dataclasses import dataclass, field

from msgspec import Struct

_tickets = random.Random()


class Ticket(Struct, gc=False):
    """A start message to publish: to the target's home queue, or else to the pool's."""

    id: int
    number: int
    pool: str
    target: int | None = None


@dataclass
class Dispatch:
    """All of it is also in the rows, so upkeep makes good whatever is not sent."""

    tickets: list[Ticket] = field(default_factory=list)
    ends: list[tuple[int, int]] = field(default_factory=list)
    # Observers whose inbox has grown, by owner.
    wakes: dict[int, set[int]] = field(default_factory=dict)
    # Services should read their own rows now.
    renew: bool = False
    # Services that should read their questions.
    ask: list[int] = field(default_factory=list)


def new_ticket() -> int:
    """Drawn, not counted, so that a ticket stays unique even across a restored backup."""
    return _tickets.getrandbits(52)
