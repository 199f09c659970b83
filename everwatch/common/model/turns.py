"""Which copy of a pair may be moved or restarted now, as plain functions."""

from collections.abc import Sequence
from typing import NamedTuple

# How long a copy waits for the other to have data.
PATIENCE = 30.0
# A start counts as running from its claim on, so give a failing one the time to show.
STEADY = 1.0


class Copy(NamedTuple):
    """Times are seconds ago."""

    id: int
    twin: int | None
    standby: bool
    # Since when it is `processing` on a service that renews its lease.
    running: float | None
    # It has been told to end or to move.
    going: bool
    last_data: float | None
    # Since when it waits for its turn.
    waited: float | None


def covers(other: Copy, copy: Copy, term: float) -> bool:
    """Whether `other` runs, and has data if `copy` has ever had any."""
    if other.running is None or other.running < STEADY or other.going:
        return False
    if copy.last_data is None:
        return True
    return other.last_data is not None and other.last_data < min(
        other.running, copy.last_data + term
    )


def _tired(waited: float, other: Copy) -> bool:
    """A twin that has itself just waited and gone gets its full time to come back, once."""
    fresh = other.going or other.running is None or other.running < PATIENCE
    return waited > (2 * PATIENCE if fresh else PATIENCE)


def due(copies: Sequence[Copy], term: float) -> list[int]:
    """Those whose turn has come: of a pair that runs, one at most, and the standby first."""
    by_id, chosen = {copy.id: copy for copy in copies}, {}
    for copy in sorted(copies, key=lambda copy: (copy.running is not None, not copy.standby)):
        if copy.waited is None:
            continue
        other = by_id.get(copy.twin or 0)
        if (
            other is None
            or copy.running is None
            or (
                other.id not in chosen and (_tired(copy.waited, other) or covers(other, copy, term))
            )
        ):
            chosen[copy.id] = copy
    return list(chosen)
