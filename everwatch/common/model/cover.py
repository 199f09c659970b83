"""Whether the rest of a pool could run a service's observers, as plain functions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from everwatch.common.model.placement import Member


class Lot(NamedTuple):
    """What some observers of one service have in common, as far as their placing goes."""

    owner: int
    kind: str
    # The other members whose code can run them.
    able: frozenset[int]
    # Each needs a runner of its own.
    alone: bool
    # With `max_per_service`: their group or pair, and that limit.
    family: int | None
    most: int | None


class Stranded(NamedTuple):
    """How many would have nowhere to go, and why the first of them."""

    number: int = 0
    why: str = ""


def stranded(
    lots: Mapping[Lot, int], members: Sequence[Member], spare_runners: Mapping[int, int]
) -> dict[int, Stranded]:
    """By owner, were it alone to go. `lots` has the numbers of all observers in one pool."""
    by_owner: dict[int, list[Lot]] = {}
    kin: Counter[tuple[int | None, int]] = Counter()
    for lot, number in lots.items():
        by_owner.setdefault(lot.owner, []).append(lot)
        kin[lot.family, lot.owner] += number
    found = {}
    for owner, own in by_owner.items():
        room = _Room([m for m in members if m.id != owner], spare_runners, kin)
        # Those with the least choice go first.
        own.sort(key=lambda lot: (len(lot.able), lot.most is None, not lot.alone))
        short = [(left, room.lack(lot)) for lot in own if (left := room.take(lot, lots[lot]))]
        found[owner] = Stranded(sum(left for left, _ in short), short[0][1] if short else "")
    return found


class _Room:
    def __init__(
        self,
        members: Iterable[Member],
        spare_runners: Mapping[int, int],
        kin: Counter[tuple[int | None, int]],
    ) -> None:
        self._slots = {member.id: max(0, member.capacity - member.load) for member in members}
        self._runners = {id: spare_runners[id] for id in self._slots}
        self._kin = kin
        self._added: Counter[tuple[int | None, int]] = Counter()

    def take(self, lot: Lot, number: int) -> int:
        """Returns how many are left."""
        for id in sorted(lot.able, key=self._slots.__getitem__, reverse=True):
            fit = min(number, self._slots[id], self._runners[id] if lot.alone else number)
            if lot.most is not None:
                key = lot.family, id
                fit = min(fit, max(0, lot.most - self._kin[key] - self._added[key]))
                self._added[key] += fit
            self._slots[id] -= fit
            self._runners[id] -= fit * lot.alone
            if not (number := number - fit):
                break
        return number

    def lack(self, lot: Lot) -> str:
        roomy = [id for id in lot.able if self._slots[id]]
        if not self._slots:
            return "no other service of its pool takes work"
        if not lot.able:
            return f"no other service has the code for its observers of kind {lot.kind}"
        if not roomy:
            return f"the other services that can run kind {lot.kind} have too few free slots"
        if lot.alone and not any(self._runners[id] for id in roomy):
            return "the other services have too little `isolated_capacity`"
        return f"the other services would pass a `max_per_service` of {lot.most}"
