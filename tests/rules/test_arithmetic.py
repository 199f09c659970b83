"""Budgets, placement, credit and topics, against their plain definitions."""

import re

from hypothesis import given
from hypothesis import strategies as st

from everwatch.common.fleet.inbox_router import binding_keys
from everwatch.common.model import placement, topics
from everwatch.common.model.offers import Need, Offer
from everwatch.common.model.placement import Member
from everwatch.common.model.spec import KindInfo
from everwatch.observer_service.supervisor.budgets.rate_window import TRANSIT, Window
from everwatch.observer_service.supervisor.ownership.start_queue import (
    MAX_PREFETCH,
    must_resubscribe,
)

VALID_FOR = 0.1

OFFER = Offer(KindInfo(name="k", description="", params_schema={}, finite=True, options={}))


@given(st.integers(1, 200), st.sampled_from([0.5, 1.0, 60.0]), st.randoms(use_true_random=False))
def test_no_period_holds_more_than_the_rate(count, period, rng):
    window, now, uses = Window(count, period, 0, 0, []), 1000.0, []
    for _ in range(60):
        costs = [rng.choice([1, 1, 1, min(3, count), count])] * 50
        now += window.wait(costs[0], now) + 1e-6
        granted = window.grant(costs, now, VALID_FOR)
        assert granted, "it grants when it said that it would"
        uses += [(now + rng.choice([0, VALID_FOR + TRANSIT]), costs[0] * granted)]
    for start, _ in uses:
        assert sum(cost for at, cost in uses if start <= at < start + period) <= count


def test_a_budget_gives_most_of_its_rate():
    window, now, granted = Window(100, 1.0, 0, 0, []), 1000.0, 0
    while now < 1020:
        granted += window.grant([1] * 100, now, VALID_FOR)
        now += window.wait(1, now) + 0.002
    assert 0.8 * 2000 < granted <= 2000


@given(st.lists(st.tuples(st.integers(1, 40), st.floats(0, 1)), min_size=1, max_size=6))
def test_a_rebalance_evens_the_load_and_a_second_moves_nothing(shapes):
    members = [
        Member(n, "", "p", {"k": OFFER}, size, int(size * full))
        for n, (size, full) in enumerate(shapes)
    ]

    def plan():
        placed = [(0, Need("k"), member.id) for member in members for _ in range(member.load)]
        return placement.rebalance(members, placed)

    moves = plan()
    assert not {source for _, source, _ in moves} & {target for *_, target in moves}
    for _, source, target in moves:
        members[source].load -= 1
        members[target].load += 1
    fill = sum(member.load for member in members) / sum(member.capacity for member in members)
    assert all(abs(m.load - fill * m.capacity) <= 1 and m.load <= m.capacity for m in members)
    assert not plan()


@given(st.integers(0, 200_000))
def test_a_fresh_consumer_is_left_alone(room):
    assert not must_resubscribe(min(room, MAX_PREFETCH), room, wanted=True)
    assert must_resubscribe(None, room, wanted=True) == (room > 0)
    assert must_resubscribe(0, room, wanted=False)


def dotted(*words):
    return st.lists(st.sampled_from(words), min_size=1, max_size=5).map(".".join)


@given(dotted("a", "b", "*", "#"), dotted("a", "b"))
def test_a_pattern_matches_as_in_amqp_and_is_found_by_its_stem(pattern, topic):
    parts = {"*": r"\.\w", "#": r"(\.\w)*"}
    expected = re.fullmatch(
        "".join(parts.get(w, rf"\.{w}") for w in pattern.split(".")), f".{topic}"
    )
    assert topics.matches(pattern, topic) == bool(expected)
    assert not expected or topics.stem(pattern) in topics.stems(topic)


def test_many_patterns_share_one_binding():
    assert binding_keys([f"chat.{n}" for n in range(500)] + ["trade.*"]) == {"chat.#", "trade.*"}
