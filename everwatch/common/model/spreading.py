"""Where the observers of groups and the copies of pairs go, as plain functions.

A family is a group with all its copies, or a lone pair, and what still runs of an earlier entry of
its name. The broker cannot keep these apart, so each is directed to a service.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from everwatch.common.model.offers import Need
from everwatch.common.model.placement import Member, even_loads

# As a target: it must leave its service, though no other can take it.
NOWHERE = 0


@dataclass
class Seat:
    """One copy that has a service or needs one. `most` is its `max_per_service`."""

    id: int
    need: Need
    family: str
    most: int | None = None
    twin: int | None = None
    standby: bool = False
    owner: int | None = None
    target: int | None = None
    # It is ending, or waits for an earlier holder of its name. It counts, but is not directed.
    busy: bool = False

    @property
    def place(self) -> int | None:
        """Where it is going to be."""
        return self.owner if self.target is None else self.target or None


@dataclass
class Arrangement:
    targets: dict[int, int] = field(default_factory=dict)
    # Those to look at again, because they are not yet where they should be.
    crowded: set[int] = field(default_factory=set)
    waiting: int = 0


def arrange(
    seats: Sequence[Seat],
    members: Sequence[Member],
    leaving: Container[int] = (),
    even: bool = False,
) -> Arrangement:
    """`seats` are whole families of one pool. With `even`, also move them to even the load."""
    by_pair = sorted(seats, key=lambda s: (min(s.id, s.twin or s.id), s.standby))
    found = _Floor(by_pair, members).arrange(leaving, even)
    if found.waiting and any(seat.twin for seat in seats):
        # Room is short, so none gets a second copy before each has a first.
        found = _Floor(sorted(by_pair, key=lambda s: s.standby), members).arrange(leaving, even)
    return found


class _Floor:
    """Works on copies of what it is given."""

    def __init__(self, seats: Iterable[Seat], members: Iterable[Member]) -> None:
        self._seats = {seat.id: replace(seat) for seat in seats}
        self._members = {member.id: replace(member) for member in members}
        self._found = Arrangement()
        # By family and service: those that will be there, and those that are there but will not.
        self._staying = Counter((s.family, s.place) for s in self._seats.values())
        self._going = Counter(
            (s.family, s.owner) for s in self._seats.values() if s.target is not None
        )
        self._coming = Counter((s.family, s.target) for s in self._seats.values() if s.owner)
        self._swappable: dict[tuple[str, int], list[Seat]] = {}

    def arrange(self, leaving: Container[int], even: bool) -> Arrangement:
        free = [s for s in self._seats.values() if s.target is None and not s.busy]
        waiting = [seat for seat in free if seat.owner is None]
        for seat in sorted(waiting, key=lambda seat: self._twin(seat)[0] is not None):
            if not self._place(seat):
                self._found.waiting += 1
        # Of a pair that must part, the standby goes.
        placed = sorted((s for s in free if s.owner is not None), key=lambda s: not s.standby)
        only = []
        for seat in placed:
            if self._twin(seat)[0] is None:
                only.append(seat)
            else:
                self._correct(seat, seat.owner in leaving)
        # So where a service has too many, an observer's only copy is the last to go.
        for seat in only:
            self._correct(seat, seat.owner in leaving)
        self._make_room(waiting, placed)
        self._begin_swaps(placed)
        if even and self._members:
            shares = even_loads(list(self._members.values()))
            for seat in self._fullest_first(placed):
                if seat.target is None and seat.owner in self._members:
                    self._even(seat, self._members[seat.owner], shares)
        self._found.crowded = {s.id for s in self._seats.values() if self._crowded(s)}
        return self._found

    def _place(self, seat: Seat) -> bool:
        """Room beside its twin goes to another copy instead, whose room it then gets."""
        best = self._best(seat)
        if best and best == self._twin(seat)[0] and (other := self._swap_for(seat, best)):
            # One that is on its way there already will leave the room.
            self._coming[seat.family, best] -= 1
            if self._coming[seat.family, best] < 0:
                self._send(other, best)
            return False
        return self._send(seat, best)

    def _begin_swaps(self, placed: Iterable[Seat]) -> None:
        """Where every service has its most, a pair can part only if its standby ends first."""
        unsettled = self._unsettled()
        for seat in placed:
            shares = seat.standby and seat.owner == self._twin(seat)[0]
            if shares and seat.family not in unsettled and self._swap_for(seat, seat.owner or 0):
                self._send(seat, NOWHERE)
                unsettled.add(seat.family)

    def _swap_for(self, seat: Seat, service: int) -> Seat | None:
        """A copy that could change places with this one, and whose twin covers its move."""
        if seat.most is None or service not in self._members:
            return None
        if (key := (seat.family, service)) not in self._swappable:
            self._swappable[key] = [
                other
                for other in self._seats.values()
                if other.family == seat.family and other.owner in self._members and not other.busy
                if service not in (other.owner, *self._twin(other))
            ]
        for other in self._swappable[key]:
            there, (going, now) = self._members[other.owner or 0], self._twin(other)
            free = other.target is None and now is not None and going == now
            fits = there.load <= there.capacity and not self._over(other, there.id)
            able = free and fits and there.can_run(seat.need)
            if able and self._members[service].can_run(other.need):
                return other
        return None

    def _unsettled(self) -> set[str]:
        moving = (s for s in self._seats.values() if s.busy or s.target is not None)
        return {seat.family for seat in moving if seat.owner}

    def _make_room(self, waiting: Iterable[Seat], placed: Iterable[Seat]) -> None:
        """An observer that has no copy gets the room of a second copy in its group."""
        # One that is on its way out may leave room enough.
        unsettled = self._unsettled()
        uncovered: dict[str, list[Seat]] = {}
        for seat in waiting:
            if not (seat.standby or seat.place or self._twin(seat)[0] or seat.family in unsettled):
                uncovered.setdefault(seat.family, []).append(seat)
        for seat in placed:
            needy, owner = uncovered.get(seat.family), self._members.get(seat.owner or NOWHERE)
            spare = seat.standby and self._twin(seat)[1] is not None
            if spare and needy and owner and owner.can_run(needy[-1].need):
                needy.pop()
                self._send(seat, NOWHERE)

    def _fullest_first(self, seats: Sequence[Seat]) -> Iterator[Seat]:
        """Each from the service that has the most of its family, counting the moves so far."""
        families: dict[str, dict[tuple[str, int | None], list[Seat]]] = {}
        for seat in reversed(seats):
            left = families.setdefault(seat.family, {})
            left.setdefault((seat.family, seat.owner), []).append(seat)
        for left in families.values():
            while left:
                fullest = max(left, key=self._staying.__getitem__)
                yield left[fullest].pop()
                if not left[fullest]:
                    del left[fullest]

    def _twin(self, seat: Seat) -> tuple[int | None, int | None]:
        """Where the other copy is going to be, and where it is."""
        twin = self._seats.get(seat.twin or 0)
        return (twin.place, twin.owner) if twin else (None, None)

    def _over(self, seat: Seat, service: int | None) -> bool:
        return seat.most is not None and self._staying[seat.family, service] > seat.most

    def _crowded(self, seat: Seat) -> bool:
        # A move may be called off, so one that is made to get away counts until it is over.
        if seat.owner is not None and seat.target is not None:
            return True
        return seat.place is not None and (
            self._over(seat, seat.place) or seat.place == self._twin(seat)[0]
        )

    def _able(self, seat: Seat) -> list[Member]:
        def held(member: Member) -> int:
            return self._staying[seat.family, member.id] + self._going[seat.family, member.id]

        return [
            member
            for member in self._members.values()
            if member.id != seat.owner and member.takes(seat.need)
            if seat.most is None or held(member) < seat.most
        ]

    def _best(self, seat: Seat, among: Iterable[Member] | None = None) -> int | None:
        """Away from its twin, then with the fewest of its family, then the emptiest and newest."""
        going, now = self._twin(seat)

        def rank(m: Member) -> tuple[float, ...]:
            kin = self._staying[seat.family, m.id]
            return m.id == going, m.id == now, kin, (m.load + 1) / m.capacity, -m.id

        best = min(self._able(seat) if among is None else among, key=rank, default=None)
        return best.id if best else None

    def _correct(self, seat: Seat, leaving: bool) -> None:
        if self._over(seat, seat.owner):
            self._send(seat, self._best(seat) or NOWHERE)
        elif leaving or seat.owner == self._twin(seat)[0]:
            self._send(seat, self._best(seat))

    def _even(self, seat: Seat, owner: Member, shares: dict[int, int]) -> None:
        def helps(member: Member) -> bool:
            gap = self._staying[seat.family, owner.id] - self._staying[seat.family, member.id]
            lighter = owner.load > shares[owner.id] and member.load < shares[member.id]
            return member.id not in self._twin(seat) and (gap > 1 or (gap == 1 and lighter))

        self._send(seat, self._best(seat, filter(helps, self._able(seat))))

    def _send(self, seat: Seat, target: int | None) -> bool:
        if target is None:
            return False
        self._staying[seat.family, seat.place] -= 1
        self._going[seat.family, seat.owner] += 1
        seat.target = self._found.targets[seat.id] = target
        self._staying[seat.family, seat.place] += 1
        for service, change in ((seat.owner, -1), (target, 1)):
            if service in self._members:
                self._members[service].load += change
        return True
