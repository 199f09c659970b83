"""A slot under any order of messages, claims, orders and endings, and a runner's phases."""

from itertools import accumulate
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from everwatch.observer_service.supervisor.ownership import slots
from everwatch.observer_service.supervisor.ownership.slots import Miss, Slot
from everwatch.observer_service.supervisor.runners import handle

ME, LIVE, BURIED = 1, 2, 3
TICKET = 10
COPY = ("running", "ending")
STEPS = {
    "claiming": {"running", "releasing", "parked", "voiding", "gone"},
    "parked": {"claiming", "voiding", "gone"},
    "voiding": {"gone"},
    "running": {"ending", "releasing"},
    "ending": {"releasing"},
    "releasing": {"claiming", "gone"},
    "gone": set(),
}


def during(*phases):
    return precondition(lambda self: self.slot.phase in phases)


class Slots(RuleBasedStateMachine):
    """Its rules are what may happen to a slot. Each phase that follows is the product's choice."""

    def __init__(self):
        super().__init__()
        self.epoch = 0
        self.arrive()

    def arrive(self):
        self.slot, self.phase = Slot(1, TICKET, "message"), "claiming"
        self.owned, self.orders = False, [-1]

    @initialize(running=st.booleans())
    def begin(self, running):
        """By chance alone, few slots would get as far as a copy."""
        if running:
            self.the_claim_wins()
            self.phase = self.slot.phase

    @during("gone")
    @rule()
    def it_comes_back(self):
        self.arrive()

    @during("claiming")
    @rule()
    def the_claim_wins(self):
        self.epoch, self.owned, self.slot.reports = self.epoch + 1, True, 5
        slots.win(self.slot, self.epoch)
        wanted = max(self.orders) < self.epoch and not self.slot.leaving
        assert (self.slot.phase == "running") == wanted
        assert self.slot.reports == 0

    @during("claiming")
    @rule(owner=st.sampled_from(["stale", None, ME, LIVE, BURIED]), fits=st.booleans(),
          patient=st.booleans())  # fmt: skip
    def the_claim_misses(self, owner, fits, patient):
        row = None if owner == "stale" else Miss(owner, self.epoch, fits)
        slots.miss(self.slot, row, ME, {BURIED}, patient=patient)
        self.owned = owner == ME
        assert (self.slot.phase == "releasing") == self.owned
        if row and not self.owned and self.slot.delivery:
            assert self.slot.phase != "gone", "a good ticket is voided before its message goes"
            assert (self.slot.phase == "parked") == (owner == LIVE)
        if self.slot.phase == "claiming":
            assert patient
            assert owner == BURIED or fits

    @during("parked")
    @rule(buried=st.booleans())
    def the_other_owner_is_judged(self, buried):
        slots.unpark(self.slot, buried=buried)
        assert self.slot.phase == ("claiming" if buried else "voiding")

    @rule(ahead=st.integers(-2, 1))
    def an_order_arrives(self, ahead):
        self.orders.append(self.epoch + ahead)
        told = slots.order(self.slot, self.epoch + ahead) and slots.cancel(self.slot)
        assert told == (self.phase == "running" and ahead >= 0), "once, and never a later copy"

    @during("claiming", "running", "releasing")
    @rule()
    def it_is_handed_on(self):
        self.slot.leaving = True
        slots.cancel(self.slot)

    @during(*COPY)
    @rule()
    def the_copy_ends(self):
        slots.end(self.slot)

    @during("releasing", "voiding")
    @rule(staying=st.booleans())
    def the_row_is_given_up(self, staying):
        self.owned = self.owned and staying
        slots.give_up(self.slot, staying=self.owned)

    @rule()
    def the_broker_takes_its_message_back(self):
        slots.lose_message(self.slot)

    @rule(ticket=st.sampled_from([TICKET, TICKET + 1]))
    def another_message_arrives(self, ticket):
        verdict = slots.sort_message(self.slot, ticket)
        assert (verdict == "hold") == (ticket == TICKET and self.slot.delivery is None)
        if verdict == "hold":
            self.slot.delivery = "message"
        elif verdict == "drop":
            assert ticket == TICKET or self.phase in COPY, "it may be the row's next ticket"

    @invariant()
    def holds(self):
        slot = self.slot
        assert slot.phase == self.phase or slot.phase in STEPS[self.phase]
        self.phase = slot.phase
        if slot.phase in (*COPY, "releasing"):
            assert self.owned
            assert slot.epoch == self.epoch
        assert slot.phase != "running" or (max(self.orders) < self.epoch and not slot.leaving)
        assert slot.phase != "gone" or not self.owned, "a row that we own is released first"
        assert slot.phase != "parked" or slot.delivery


TestSlots = Slots.TestCase
TestSlots.settings = settings(max_examples=100, stateful_step_count=30)


@given(st.lists(st.sampled_from(get_args(handle.Phase)[1:])))
def test_no_late_news_revives_a_runner(news):
    *_, phase = accumulate(news, handle.advance, initial="booting")
    assert (phase == "retired") == ("retired" in news)
    assert (phase == "up") == ("up" in news and not {"broken", "retired"} & set(news))
