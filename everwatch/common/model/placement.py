"""Where observers should go, as plain functions. The broker places them unless these do."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from everwatch.common.model.offers import Need, Offer


@dataclass
class Member:
    """A service that takes work. `load` counts what it runs and what is on its way to it."""

    id: int
    name: str
    pool: str
    kinds: Mapping[str, Offer]
    capacity: int
    load: int

    def can_run(self, need: Need) -> bool:
        return need.kind in self.kinds and self.kinds[need.kind].lacks(need, self.id) is None

    def takes(self, need: Need) -> bool:
        return self.load < self.capacity and self.can_run(need)


def kinds_with_room(members: Iterable[Member]) -> list[str]:
    return list({kind for m in members if m.load < m.capacity for kind in m.kinds})


def emptiest(members: Iterable[Member], need: Need) -> Member | None:
    """The member that is least full with this one more, if any takes it."""
    able = (member for member in members if member.takes(need))
    return min(able, key=lambda member: (member.load + 1) / member.capacity, default=None)


def assign(members: Iterable[Member], need: Need) -> int | None:
    """Count one more on the emptiest member, and return its id."""
    if (member := emptiest(members, need)) is None:
        return None
    member.load += 1
    return member.id


def successor(members: Sequence[Member], need: Need, share: int) -> Member | None:
    """Where an observer of a leaving service goes: to the newest member below `share`.

    In a rolling deploy the older members are about to leave too, and would move it again.
    """
    able = (member for member in members if member.takes(need) and member.load < share)
    return max(able, key=lambda member: member.id, default=None) or emptiest(members, need)


def expect(members: Sequence[Member], moves: Iterable[tuple[int, int]]) -> None:
    """Count moves (from, to) that the rows do not show."""
    change: Counter[int] = Counter()
    for source, target in moves:
        change.update({source: -1, target: 1})
    for member in members:
        member.load += change[member.id]


def even_loads(members: Sequence[Member]) -> dict[int, int]:
    """Each member's share of the load, by capacity. Ties go to those that need not move any."""
    total = sum(member.load for member in members)
    capacity = sum(member.capacity for member in members)
    shares = {member.id: total * member.capacity // capacity for member in members}
    spare = total - sum(shares.values())
    roomy = (member for member in members if shares[member.id] < member.capacity)
    for member in heapq.nlargest(spare, roomy, key=lambda m: m.load - shares[m.id]):
        shares[member.id] += 1
    return shares


def rebalance(
    members: Sequence[Member], placed: Iterable[tuple[int, Need, int]]
) -> list[tuple[int, int, int]]:
    """The fewest (observer, from, to) that even one pool's load, given (observer, need, owner)."""
    shares = even_loads(members)
    excess = Counter({member.id: member.load - shares[member.id] for member in members})
    short = [member for member in members if excess[member.id] < 0]
    moves = []
    for observer, need, owner in placed:
        if excess[owner] > 0:
            target = next((m for m in short if excess[m.id] < 0 and m.can_run(need)), None)
            if target is not None:
                excess[owner] -= 1
                excess[target.id] += 1
                moves.append((observer, owner, target.id))
    return moves
