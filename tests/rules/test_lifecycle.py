"""The lifecycle under any order of orders, claims, reports, releases and burials."""

import random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from everwatch.common.model import lifecycle
from everwatch.common.model.lifecycle import Row
from everwatch.common.model.messages import Report

TERM = 5.0
NEW = Row(
    1, "x", "p", "created", "", "run", 1, False, None, None, None, 0, 0, 1, 0, None, 0, False, None
)


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.row, self.now = replace(NEW), 0.0
        self.log, self.sent, self.last_order = ["created"], [], "run"
        # Whether a restart or an update is still to be obeyed, and how it last ended by itself.
        self.rerun, self.ended = False, None

    def apply(self, decide, *arguments):
        before = replace(self.row)
        event = decide(self.row, *arguments)
        if event is None:
            assert self.row == before
        else:
            self.log.append(self.row.status)
        if lifecycle.needs_ticket(self.row):
            self.row.ticket = len(self.log)
        assert before.status != "deleted" or self.row == before
        assert self.row.generation >= before.generation
        return event

    @rule(seconds=st.floats(0, 2 * TERM))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(verb=st.sampled_from(["pause", "resume", "restart", "update"] * 3 + ["stop"]))
    def order(self, verb):
        self.apply(lifecycle.order, verb)
        if self.last_order != "stop":
            wanted = {"stop": "stop", "pause": "pause", "resume": "run"}
            self.last_order = wanted.get(verb, self.last_order)
        if verb in ("restart", "update"):
            self.rerun, self.ended = True, None

    @precondition(lambda self: self.row.owner is None and self.row.ticket is not None)
    @rule()
    def claim(self):
        row = self.row
        assert row.wanted == "run", "only a wanted observer has a ticket"
        assert self.ended is None, "only a restart or an update runs it again"
        self.rerun = False
        row.owner, row.service, row.status, row.claimed_at = 7, "s", "processing", self.now
        row.epoch, row.seq, row.ordered = row.epoch + 1, 0, False
        self.log.append(row.status)

    @precondition(lambda self: self.row.owner is not None)
    @rule(status=st.sampled_from(["processing", "retrying"]))
    def tell(self, status):
        seq = len(self.sent) + 1
        self.sent.append(Report(1, self.row.epoch, seq, "told", status, f"report {seq}"))

    @precondition(lambda self: self.sent)
    @rule(data=st.data())
    def a_report_arrives_late_or_again(self, data):
        told = data.draw(st.sampled_from(self.sent))
        newer = (told.epoch, told.seq) > (self.row.epoch, self.row.seq)
        assert self.apply(lifecycle.report, told) is None or newer
        assert self.apply(lifecycle.report, told) is None

    @precondition(lambda self: self.row.owner is not None)
    @rule(outcome=st.sampled_from(["cancelled", "failed", "completed"]), stay=st.booleans())
    def release(self, outcome, stay):
        if outcome != "cancelled" and not self.rerun:
            self.ended = outcome
        if self.apply(lifecycle.release, outcome, "why", "p" if stay else None) is None:
            self.claim()

    @precondition(lambda self: self.row.owner is not None)
    @rule()
    def bury(self):
        attempt = self.row.attempt
        self.apply(lifecycle.bury, self.now, self.now, TERM, random.Random(0))
        assert self.row.attempt == attempt
        assert (self.row.due_at or 0) <= self.now + 60

    @invariant()
    def the_last_order_wins(self):
        row = self.row
        assert row.wanted == self.last_order
        if row.owner is not None:
            assert row.wanted == "run" or row.ordered
            assert (row.status == "on_deleting") == (row.wanted == "stop")
        else:
            rests = {"stop": ["deleted"], "pause": ["paused"]}
            assert row.status in rests.get(row.wanted, [self.ended or "created"])

    @invariant()
    def none_is_lost(self):
        waits = self.row.status == "created" and self.row.owner is None
        assert self.row.owner is not None or waits == (self.row.ticket is not None)

    @invariant()
    def the_log_gives_the_status(self):
        assert self.log[-1] == self.row.status


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=150, stateful_step_count=30)


def test_only_services_that_die_soon_after_the_start_back_an_observer_off():
    row, rng = replace(NEW), random.Random(0)
    for lived, backs_off in [(1, False)] * 3 + [(1, True), (TERM + 1, False)]:
        row.owner, row.claimed_at, row.due_at = 7, 100, None
        lifecycle.bury(row, 100 + lived, 200, TERM, rng)
        assert (row.due_at is not None) == backs_off
