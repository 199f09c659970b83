"""One status and reason for the two copies of a pair, and for the observers of a group."""

from collections.abc import Sequence
from typing import NamedTuple

# A pair is as well as its better copy, and a group as its worst observer.
_WORST_FIRST = (
    "on_deleting", "failed", "retrying", "created", "processing",
    "inactive", "paused", "completed", "deleted",
)  # fmt: skip
_BEST_FIRST = ("on_deleting", "processing", "retrying", "created", "inactive", "failed")


class Told(NamedTuple):
    """`weak`: it may be `processing`, but not as it should be. `number`: how many are like it."""

    name: str
    status: str
    reason: str
    service: str | None = None
    weak: bool = False
    number: int = 1


def _rank(order: Sequence[str], one: Told) -> int:
    return order.index(one.status) if one.status in order else len(order)


def of_pair(first: Told, second: Told) -> Told:
    best, other = sorted((first, second), key=lambda one: (_rank(_BEST_FIRST, one), one.weak))
    if best.status != "processing" or best.weak:
        return best
    if other.status != "processing" or other.weak:
        reason = f"down to one copy; the other is {other.status}: {other.reason}"
    elif best.service == other.service:
        reason = f"{best.reason}; both copies are on service {best.service}, until another has room"
    else:
        return other if best.reason == "running" else best
    return best._replace(reason=reason, weak=True)


def of_group(name: str, items: int, observers: Sequence[Told], *, paused: bool) -> Told:
    if not observers:
        return Told(name, "paused" if paused else "created", "it has no items")
    worst = min(
        observers, key=lambda one: (_rank(_WORST_FIRST, one), not one.weak, one.reason == "running")
    )
    number = sum(one.number for one in observers)
    reason = f"{_count(items, 'item')} on {_count(number, 'observer')}"
    if worst.reason != "running":
        like = sum(o.number for o in observers if (o.status, o.weak) == (worst.status, worst.weak))
        plain = worst.status == "processing" and not worst.weak
        more = f" (and {like - 1:,} more)" if like > 1 and not plain else ""
        reason += f"; {worst.name}{more}: {worst.reason}"
    return Told(name, worst.status, reason, weak=worst.weak)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
