"""Dealing, spreading and turns, for any sizes and any order of events."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from everwatch.common.model import spreading, turns
from everwatch.common.model.offers import Need
from everwatch.common.model.placement import Member
from everwatch.common.model.spreading import Seat
from everwatch.manager.planning import dealing, summary
from everwatch.manager.planning.summary import Told


@given(st.integers(1, 6), st.lists(st.integers(0, 6), max_size=6), st.integers(0, 30))
def test_new_items_fill_free_room_first(per, had, count):
    sizes = {n: min(size, per) for n, size in enumerate(had, 1)}
    items = [str(n) for n in range(count)]
    dealt = dealing.deal(items, sizes, per, len(sizes))
    after = Counter(sizes) + Counter({n: len(share) for n, share in dealt.items()})
    assert sorted(item for share in dealt.values() for item in share) == sorted(items)
    assert all(dealt.values())
    assert max(after.values(), default=0) <= per
    if opened := sorted(dealt.keys() - sizes.keys()):
        assert opened == [*range(len(sizes) + 1, opened[-1] + 1)]
        assert all(after[n] == per for n in range(1, opened[-1]))


def test_the_names_that_a_group_keeps():
    names = ["a.1", "a.b.20", "a.0", "a.01", "a1", "a.1x"]
    assert [*map(dealing.group_of, names)] == ["a", "a.b", None, None, None, None]


class Able(Member):
    def can_run(self, need):
        return True


class Floor:
    """One group on some services. Each round carries out the moves that `done` picks."""

    def __init__(self, capacities, observers, standby, most):
        self.capacities, self.leaving, self.most = dict(enumerate(capacities, 1)), set(), most
        ids = range(2, 2 * observers + 2, 1 if standby else 2)
        self.seats = [
            Seat(id, Need("k"), "g", most, id ^ 1 if standby else None, bool(id % 2)) for id in ids
        ]

    def members(self):
        load = Counter(seat.place for seat in self.seats)
        open = {id: room for id, room in self.capacities.items() if id not in self.leaving}
        return [Able(id, str(id), "default", {}, room, load[id]) for id, room in open.items()]

    def round(self, done=lambda seat: True, even=False):
        found = spreading.arrange(self.seats, self.members(), self.leaving, even)
        for seat in self.seats:
            seat.target = found.targets.get(seat.id, seat.target)
        for seat in self.seats:
            if seat.target is not None and done(seat):
                seat.owner, seat.target = seat.target or None, None
                held = Counter(each.owner for each in self.seats)
                assert seat.owner is None or held[seat.owner] <= (self.most or len(self.seats))
        return found

    def lose(self, service):
        self.capacities.pop(service, None)
        for seat in self.seats:
            if service in (seat.owner, seat.target):
                seat.owner, seat.target = None if seat.owner == service else seat.owner, None

    def rest(self):
        for _ in range(10):
            moving = any(seat.target is not None for seat in self.seats)
            if not (self.round().targets or moving):
                return
        raise AssertionError("it never comes to rest")


floors = st.builds(
    Floor,
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(1, 8),
    st.booleans(),
    st.none() | st.integers(1, 4),
)
STEPS = ("lose", "drain", "join", "lower", "even")


@given(floors, st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 6))), st.randoms())
def test_limits_hold_and_nothing_waits_or_shares_beside_room(floor, steps, rng):
    for step, n in steps:
        floor.round(lambda seat: rng.random() < 0.6, even=step == "even")
        if step == "lose":
            floor.lose(n)
        elif step == "drain":
            floor.leaving.add(n)
        elif step == "join":
            floor.capacities.setdefault(n, 8)
        elif step == "lower":
            floor.rest()
            floor.most = min(n, floor.most or n)
            for seat in floor.seats:
                seat.most = floor.most
    floor.rest()
    held, at = Counter(s.owner for s in floor.seats), {s.id: s.owner for s in floor.seats}
    most = floor.most or 99
    roomy = {m.id for m in floor.members() if held[m.id] < min(m.capacity, most)}
    assert all(held[id] <= min(room, most) for id, room in floor.capacities.items())
    for seat in floor.seats:
        if seat.owner is None or seat.owner in floor.leaving or seat.owner == at.get(seat.twin):
            assert roomy <= {seat.owner}


@given(st.integers(1, 4), st.integers(1, 12), st.booleans())
def test_a_group_spreads_evenly_and_a_rebalance_uses_a_newcomer(services, observers, standby):
    floor = Floor([50] * services, observers, standby, None)

    def gap():
        held = [sum(seat.owner == id for seat in floor.seats) for id in floor.capacities]
        return max(held) - min(held)

    floor.rest()
    assert gap() <= 1
    floor.capacities[9] = 50
    floor.rest()
    floor.round(even=True)
    assert gap() <= 1
    assert not floor.round(even=True).targets


@given(st.integers(1, 3), st.integers(1, 8), st.integers(1, 3))
def test_none_gets_a_second_copy_before_each_has_a_first(services, observers, most):
    floor = Floor([50] * services, observers, True, most)
    floor.rest()
    assert len({s.id // 2 for s in floor.seats if s.owner}) == min(observers, services * most)


@given(st.integers(1, 3), st.integers(1, 8), st.integers(1, 4))
def test_a_lower_limit_ends_second_copies_before_only_ones(services, observers, most):
    floor = Floor([50] * services, observers, True, None)
    floor.rest()
    for seat in floor.seats:
        seat.most = most
    floor.rest()
    assert len({s.id // 2 for s in floor.seats if s.owner}) == min(observers, services * most)


def test_a_lower_limit_never_ends_both_copies_while_another_pair_keeps_both():
    floor = Floor([50, 50], 4, True, None)
    floor.rest()
    for seat in floor.seats:
        seat.most = 2
    floor.round()
    assert len({s.id // 2 for s in floor.seats if s.owner}) == 4


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 8), st.integers(1, 4), st.booleans())
def test_a_new_observer_gets_the_room_of_a_second_copy(services, early, late, most, by_capacity):
    limits = ([most] * services, None) if by_capacity else ([50] * services, most)
    floor = Floor(limits[0], early + late, True, limits[1])
    floor.seats, later = floor.seats[: 2 * early], floor.seats[2 * early :]
    floor.rest()
    floor.seats += later
    floor.round(lambda seat: False)
    assert spreading.NOWHERE not in floor.round(lambda seat: False).targets.values()
    floor.rest()
    assert len({s.id // 2 for s in floor.seats if s.owner}) == min(early + late, services * most)


@given(st.integers(2, 4), st.integers(2, 4), st.randoms())
def test_pairs_part_though_every_service_has_its_most(services, most, rng):
    floor = Floor([50] * services, services * most // 2, True, most)
    places = rng.sample([*floor.capacities] * most, len(floor.seats))
    for seat, place in zip(floor.seats, places, strict=True):
        seat.owner = place
    for _ in range(60):
        floor.round(lambda seat: rng.random() < 0.6)
        assert len({s.id // 2 for s in floor.seats if s.owner}) == len(floor.seats) // 2
    floor.rest()
    assert len({(s.id // 2, s.owner) for s in floor.seats if s.owner}) == len(floor.seats)


def test_a_waiting_copy_starts_one_swap_however_long_that_takes():
    floor = Floor([50] * 3, 6, True, 4)
    places = [1, None, 2, 3, 2, 3, 2, 3, 2, 3]
    floor.seats = floor.seats[: len(places)]
    for seat, place in zip(floor.seats, places, strict=True):
        seat.owner = place
    assert [len(floor.round(lambda seat: False).targets) for _ in range(3)] == [1, 0, 0]


ago = st.none() | st.floats(0, 100)
states = st.tuples(ago, st.booleans(), ago, ago)


@given(states, states)
def test_a_copy_goes_only_when_covered_or_after_its_patience(first, second):
    pair = [turns.Copy(1, 2, False, *first), turns.Copy(2, 1, True, *second)]
    due = turns.due(pair, term=5)
    for copy, other in (pair, pair[::-1]):
        if copy.id not in due:
            assert copy.waited is None or copy.waited <= 2 * turns.PATIENCE or other.id in due
        elif copy.running is not None:
            assert other.id not in due
            if copy.waited <= turns.PATIENCE:
                assert other.running and not other.going
                assert copy.last_data is None or other.last_data < other.running


def test_the_standby_goes_first_and_a_stalled_twin_is_no_cover():
    first, second = (turns.Copy(id, 3 - id, id == 2, 90, False, 1, 0) for id in (1, 2))
    assert turns.due([first, second], term=5) == [2]
    assert turns.due([first, second._replace(last_data=20, waited=None)], term=5) == []


def test_a_pair_is_as_well_as_its_better_copy_and_a_group_as_its_worst_observer():
    up, down = Told("g.1", "processing", "running", "a"), Told("g.1", "retrying", "cut", "b")
    alone = summary.of_pair(down, up)
    assert alone[1:3] == ("processing", "down to one copy; the other is retrying: cut")
    assert summary.of_pair(up, up._replace(service="b")).reason == "running"
    assert "down to one copy" in summary.of_group("g", 9, [up, alone], paused=False).reason
    assert summary.of_group("g", 9, [alone, down], paused=False).status == "retrying"
