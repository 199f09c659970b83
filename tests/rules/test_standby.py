"""Two copies' `Lead`s on a virtual clock, with a feed, a broker and faults in generated orders."""

import heapq
import itertools
import random
from collections import Counter

import pytest

from everwatch.observer_service.api.standby import lead
from everwatch.observer_service.api.standby.gaps import shared_gap
from everwatch.observer_service.api.standby.lead import Lead, Run
from everwatch.observer_service.api.standby.notes import Note, Sight, keys_of

FAULTS = ("kill", "freeze", "drop")


class Copy:
    """What it reads from the feed, and from the broker, each comes in order after some delay."""

    def __init__(self, world, second):
        self.world, self.second = world, second
        self.lead, self.connected, self.frozen_until = Lead(second=second), False, 0
        self.last = Counter()

    def later(self, line, delay, action):
        """Unless it has been killed by then."""
        mine = self.lead
        self.last[line] = at = max(self.last[line], self.world.now + delay)

        def act():
            if self.lead is not mine:
                return
            if self.world.now < self.frozen_until or self.last[line, "waiting"]:
                self.last[line, "waiting"] += 1
                self.world.at(max(self.frozen_until, self.world.now), resume)
            else:
                action()

        def resume():
            self.last[line, "waiting"] -= 1
            if self.lead is mine:
                action()

        self.world.at(at, act)

    def read(self, ids):
        def emit():
            self.send(self.lead.emit(Run("t", [b"0"] * len(ids), ids), self.world.now))

        if self.connected:
            self.later("feed", self.world.lag(), emit)

    def hear(self, note):
        self.later("notes", self.world.lag(), lambda: self.send(self.lead.hear(note, self.now)))

    @property
    def now(self):
        return self.world.now

    def send(self, sends):
        if sends:
            self.later("broker", self.world.lag(), lambda: self.world.commit(self, sends))
        if (due := self.lead.due) is not None and due != self.last["due"]:
            self.last["due"] = due
            self.last["timer"] = 0
            self.later("timer", max(0, due - self.now) + 0.001, self.wake)

    def wake(self):
        self.last["due"] = None
        self.send(self.lead.wake(self.now))

    def connect(self):
        self.connected = True

    def suffer(self, fault, seconds):
        if fault == "freeze":
            self.frozen_until = self.now + seconds
            return
        self.connected = False
        if fault == "kill":
            self.lead = Lead(second=self.second)
        else:
            self.later("feed", 0, lambda: self.send(self.lead.disconnect()))
        self.world.at(self.now + seconds, self.connect)


class World:
    def __init__(self, seed):
        self.rng, self.now, self.agenda, self.order = random.Random(seed), 0, [], itertools.count()
        self.copies = [Copy(self, False), Copy(self, True)]
        self.sent, self.published, self.notes_lost = {}, [], 0

    def lag(self):
        return self.rng.uniform(0.0005, 0.02)

    def at(self, time, action):
        heapq.heappush(self.agenda, (time, next(self.order), action))

    def commit(self, sender, sends):
        for each in sends:
            if isinstance(each, Run):
                self.published += [(int(id), self.now) for id in each.ids]
            elif self.rng.random() >= self.notes_lost:
                self.copies[not sender.second].hear(each)

    def trade(self):
        numbers = range(len(self.sent), len(self.sent) + self.rng.randint(1, 3))
        if any(copy.connected for copy in self.copies):
            self.sent |= dict.fromkeys(numbers, self.now)
            for copy in self.copies:
                copy.read([*map(str, numbers)])

    def run(self, seconds, faults):
        for copy in self.copies:
            self.at(self.rng.choice([0.002, 0.2, 1]) * self.rng.random(), copy.connect)
        at, rate = 0, self.rng.choice([1, 5, 40])
        while (at := at + self.rng.expovariate(rate)) < seconds:
            self.at(at, self.trade)
        for at, fault, length in faults:
            copy = self.rng.choice(self.copies)
            self.at(at, lambda c=copy, f=fault, n=length: c.suffer(f, n))
        while self.agenda:
            self.now, _, action = heapq.heappop(self.agenda)
            action()
        first = {}
        for number, at in self.published:
            first.setdefault(number, at)
        return first


@pytest.mark.parametrize("seeds", [range(at, at + 100) for at in (0, 100, 200)])
def test_one_fault_at_a_time_loses_nothing_keeps_the_order_and_repeats_only_round_it(seeds):
    for seed in seeds:
        world = World(seed)
        rng = world.rng
        faults = [
            (at + rng.random(), rng.choice(FAULTS), rng.choice([0.005, 0.3, 3]) * rng.random())
            for at in (4, 12, 20)
        ]
        first = world.run(28, faults)
        assert list(first) == list(world.sent), seed
        assert max(first[n] - at for n, at in world.sent.items()) < 1.5, seed
        for number, count in Counter(number for number, _ in world.published).items():
            near = (at - 1.5 < world.sent[number] < at + length + 1.5 for at, _, length in faults)
            assert count == 1 or (count == 2 and any(near)), (seed, number)
        assert not any(copy.lead.size for copy in world.copies), seed


def test_nothing_is_lost_with_lost_notes_and_faults_of_both_at_once():
    for seed in range(100):
        world = World(seed)
        world.notes_lost, rng = world.rng.choice([0.1, 0.5, 1]), world.rng
        # A kill takes what the copy holds with it, so that copy has missed those.
        faults = [(rng.uniform(0, 10), rng.choice(FAULTS[1:]), rng.random()) for _ in range(8)]
        assert world.run(12, faults).keys() == world.sent.keys(), seed


def test_one_id_on_two_topics_is_two_events():
    holder = Lead(second=True)
    holder.hear(Note(keys_of("a", ["1"]), leads=True), 0)
    holder.emit(Run("a", [b"0"], ["1"]), 0)
    holder.emit(missed := Run("b", [b"0"], ["1"]), 0)
    assert [each for each in holder.wake(0.7) + holder.wake(1.1) if type(each) is Run] == [missed]


def test_an_event_without_an_id_is_published_only_by_the_leader():
    holder, alone, run = Lead(second=True), Lead(second=True), Run("t", [b"0"], None)
    assert holder.emit(run, 0) == alone.emit(run, 0) == []
    holder.hear(Note(leads=True), 0.01)
    assert holder.due is None
    assert run in alone.wake(0.7) + alone.wake(1.1)
    assert alone.emit(run, 2)[0] == run


def test_notes_for_a_copy_without_data_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(lead, "EARLY_KEYS", 100)
    holder = Lead(second=True)
    for n in range(1000):
        holder.hear(Note(keys_of("t", [str(n)]), leads=True), 0)
    holder.emit(Run("t", [b"0"], ["999"]), 0)
    assert holder.due is None
    holder.emit(Run("t", [b"0"], ["700"]), 0)
    assert holder.due is not None


@pytest.mark.parametrize(
    ("other", "exact", "gap"),
    [
        (Sight(), True, (10, 20)),
        (Sight(15), True, (15, 20)),
        (Sight(None, 1), True, None),
        (Sight(2, 5), True, None),
        (Sight(12, 18, reported=True), True, None),
        (Sight(12, 18, asking=True), True, None),
        (Sight(12, 20.1, asking=True), False, (12, 20)),
        # It took our word that we saw, but our connection was dead.
        (Sight(12, 18), True, (12, 18)),
        # The same after a deploy, where 10 is only the last beat that was stored.
        (Sight(12, 18), False, None),
    ],
)
def test_a_gap_is_what_both_missed_and_one_reports_it(other, exact, gap):
    assert shared_gap((10, 20), other, exact=exact) == gap


@pytest.mark.parametrize("second", [False, True])
def test_a_newcomer_that_has_only_some_items_loses_a_tie(second):
    old, new = Lead(second=not second), Lead(second=second)
    old.emit(Run("t", [b"0"], ["a0"]), 0)
    old.hear(Note(keys_of("t", ["a0"]), leads=True), 0)
    old.emit(Run("t", [b"0"] * 2, ["a1", "b1"]), 5)
    new.emit(Run("t", [b"0"], ["a1"]), 5)
    [claim] = old.wake(5.5)
    assert new.hear(claim, 5.5) == new.wake(6.01) == []
    assert old.wake(6.01)[0].ids == ["a1", "b1"]
